"""The methods that COGO is compared with. docs/attacks.md gives each one's formula and source."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Annotated, Literal, get_args

from pydantic import AfterValidator, Field

from cogo_runtime.attacks.method import Attack, Rule, View
from cogo_runtime.attacks.neighbours import GuidedNeighbours, NoisyNeighbours, RandomOperators
from cogo_runtime.attacks.parts import tgr_rules
from cogo_runtime.attacks.patches import ImportantPatches, PatchOut
from cogo_runtime.attacks.preset import (
    GradientPreset,
    NonNegative,
    Preset,
    Samples,
    Share,
    Steps,
    StepScale,
)
from cogo_runtime.attacks.randomness import random_signs, random_uniform
from cogo_runtime.attacks.regularisation import AdaptiveRegularisation, ChannelScaling
from cogo_runtime.attacks.shuffle import ShuffleAndRotate
from cogo_runtime.attacks.spectrum import CommonalityEnhancement
from cogo_runtime.attacks.suppression import AttentionDamping, MlpDamping
from cogo_runtime.attacks.views import GradientBlur, Halving, Lookahead, Resampling, ResizeAndPad
from cogo_runtime.settings import Number
from cogo_runtime.surrogate.sites import Family

PatchSize = Annotated[int, Field(ge=1, le=1024)]


def _odd(size: int) -> int:
    if size % 2 == 0:
        raise ValueError("should be odd")
    return size


class RandomNoise(Preset):
    """Random signs at the full budget: the control that an attack must beat."""

    method = "noise"

    def build(self) -> Attack:
        return Attack(self.name, steps=0, start=random_signs)


class Mim(GradientPreset):
    """The momentum iterative method (MI-FGSM)."""

    method = "mim"


class Pgd(GradientPreset):
    """Projected gradient descent: a random start, and no momentum."""

    method = "pgd"
    momentum: Share = 0.0

    def build(self) -> Attack:
        return replace(super().build(), start=random_uniform)


class Dim(GradientPreset):
    """Diverse inputs: a random resize and padding."""

    method = "dim"
    ratio: Annotated[Number, Field(ge=0.1, le=4)] = 1.1
    probability: Share = 0.5
    resampling: Resampling = "bilinear"

    def views(self) -> Sequence[View]:
        return [ResizeAndPad(self.ratio, self.probability, self.resampling)]


class Tim(GradientPreset):
    """Translation invariance: the gradient is blurred."""

    method = "tim"
    kernel_size: Annotated[int, Field(ge=3, le=255), AfterValidator(_odd)] = 15

    def views(self) -> Sequence[View]:
        return [GradientBlur(self.kernel_size)]


class Sini(GradientPreset):
    """SI-NI-FGSM: Nesterov's lookahead, on copies of the image that are halved again and again."""

    method = "sini"
    samples: Annotated[int, Field(ge=1, le=50)] = 5

    def views(self) -> Sequence[View]:
        return [Lookahead(), Halving()]


class Bsr(GradientPreset):
    """Block shuffle and rotation."""

    method = "bsr"
    samples: Samples = 20
    blocks: Annotated[int, Field(ge=1, le=16)] = 3
    degrees: Annotated[Number, Field(ge=0, le=180)] = 24.0

    def views(self) -> Sequence[View]:
        return [ShuffleAndRotate(self.blocks, self.degrees)]


class Mef(GradientPreset):
    """Maximin expected flatness: gradients from guided random points around the image."""

    method = "mef"
    steps: Steps = 20
    samples: Samples = 20
    step_scale: StepScale = 2.0
    momentum: Share = 0.5
    radius: NonNegative = 2.0
    guidance: NonNegative = 0.15
    memory_decay: Share = 0.9

    def views(self) -> Sequence[View]:
        return [GuidedNeighbours(self.radius, self.guidance, self.memory_decay)]


class Ops(GradientPreset):
    """Operator-perturbation sampling: noisy copies of the image, under rows of random operators."""

    method = "ops"
    samples: Annotated[int, Field(ge=2, le=1000)] = 901
    neighbours: Samples = 30

    def views(self) -> Sequence[View]:
        return [NoisyNeighbours(self.neighbours), RandomOperators()]


class Ssa(GradientPreset):
    """Spectrum simulation: noise, and a random gain on each frequency."""

    method = "ssa"
    samples: Samples = 20
    momentum: Share = 0.0
    sigma: Share = 16 / 255
    rho: Share = 0.5
    gradient: Literal["at-view", "through-view"] = "at-view"

    def views(self) -> Sequence[View]:
        mask = 1 - self.rho, 2 * self.rho, 1
        through = self.gradient == "through-view"
        return [CommonalityEnhancement(0, self.sigma, *mask, differentiated=through)]


class Pna(GradientPreset):
    """Pay no attention, with PatchOut: no gradient passes through the attention maps."""

    method = "pna"
    momentum: Share = 0.0
    patch_share: Annotated[Number, Field(gt=0, le=1)] = PatchOut.share
    patch_size: PatchSize = 16
    norm_weight: NonNegative = 0.1

    def views(self) -> Sequence[View]:
        return [PatchOut(patch_size=self.patch_size, share=self.patch_share)]

    def rules(self) -> Sequence[Rule]:
        return [AttentionDamping(0)]

    def build(self) -> Attack:
        return replace(super().build(), norm_weight=self.norm_weight)


class Tgr(GradientPreset):
    """Token gradient regularisation: damping, and no gradient at the extreme tokens."""

    method = "tgr"
    attention_damping: Share = 0.25
    qkv_damping: Share = 0.75
    mlp_damping: Share = 0.5

    def rules(self) -> Sequence[Rule]:
        return tgr_rules(self.attention_damping, self.qkv_damping, self.mlp_damping)


class GnsHfa(GradientPreset):
    """Gradient normalisation scaling, with high-frequency adaptation."""

    method = "gns-hfa"
    samples: Samples = 20
    sigma: Share = 16 / 255
    threshold: Annotated[Number, Field(ge=-1000, le=1000)] = 0.6
    attention_damping: Share = 0.5
    mlp_damping: Share = 0.5

    def views(self) -> Sequence[View]:
        return [CommonalityEnhancement(gamma=0, sigma=self.sigma)]

    def rules(self) -> Sequence[Rule]:
        return [
            AttentionDamping(self.attention_damping),
            ChannelScaling(self.threshold),
            MlpDamping(self.mlp_damping),
        ]


# For ViT, PiT, CaiT and Visformer.
_ATT_CONSTANTS = {
    "attention_damping": (0.45, 0.25, 0.3, 0.4),
    "qkv_damping": (0.7, 0.6, 1.0, 0.8),
    "mlp_damping": (0.65, 0.65, 0.6, 0.3),
    "attention_depth": (10 / 12, 9 / 13, 4 / 26, 1.0),
    "patch_spread": (0.4, 0.3, 0.35, 0.15),
    "patch_floor": (0.4, 0.45, 0.4, 0.25),
}


class Att(GradientPreset):
    """Adaptive token tuning. Each `auto` is its authors' value for the surrogate's family."""

    method = "att"
    attention_damping: Share | Literal["auto"] = "auto"
    qkv_damping: Share | Literal["auto"] = "auto"
    mlp_damping: Share | Literal["auto"] = "auto"
    attention_depth: Share | Literal["auto"] = "auto"
    patch_spread: Share | Literal["auto"] = "auto"
    patch_floor: Share | Literal["auto"] = "auto"
    patch_size: PatchSize = 16

    def views(self) -> Sequence[View]:
        spread, floor = self._by_family("patch_spread"), self._by_family("patch_floor")
        return [ImportantPatches(patch_size=self.patch_size, spread=spread, floor=floor)]

    def rules(self) -> Sequence[Rule]:
        depth = self._by_family("attention_depth")
        return [
            AdaptiveRegularisation(self._by_family("attention_damping"), "attention", depth),
            AdaptiveRegularisation(self._by_family("qkv_damping"), "qkv"),
            AdaptiveRegularisation(self._by_family("mlp_damping"), "mlp"),
        ]

    def _by_family(self, parameter: str) -> dict[Family, float]:
        given = getattr(self, parameter)
        constants = zip(get_args(Family), _ATT_CONSTANTS[parameter], strict=True)
        return {family: constant if given == "auto" else given for family, constant in constants}
