"""The named attacks and their parameters."""

from abc import abstractmethod
from collections.abc import Sequence
from itertools import product
from typing import Annotated, ClassVar, Literal

from pydantic import Field

from cogo_engine.errors import CogoError, suggestion
from cogo_runtime.attacks.method import Attack, Rule
from cogo_runtime.attacks.randomness import random_signs
from cogo_runtime.attacks.spectrum import (
    CommonalityEnhancement,
    DctScaling,
    Energy,
    InputRange,
    MaskDomain,
)
from cogo_runtime.attacks.suppression import (
    AttentionDamping,
    DistillationSuppression,
    MlpDamping,
    RedundancySuppression,
)
from cogo_runtime.settings import Number, Settings
from cogo_runtime.surrogate.model import Surrogate

NonNegative = Annotated[Number, Field(ge=0, le=1000)]
Share = Annotated[Number, Field(ge=0, le=1)]
StepScale = Annotated[Number, Field(gt=0, le=1000)]


class Preset(Settings):
    """A subclass's fields are the attack's parameters, and its docstring is shown to users."""

    method: ClassVar[str]

    @property
    def name(self) -> str:
        """The method with the parameters that differ from its defaults, in one fixed spelling."""
        changed = sorted(self.model_dump(exclude_defaults=True).items())
        settings = ",".join(f"{key}={str(value).removesuffix('.0')}" for key, value in changed)
        return f"{self.method}:{settings}" if settings else self.method

    def check_applies(self, surrogates: Sequence[Surrogate]) -> None:
        for rule, surrogate in product(self.build().rules, surrogates):
            surrogate.require_sites(rule.kind, self.name)

    @abstractmethod
    def build(self) -> Attack: ...


class RandomNoise(Preset):
    """Random signs at the full budget: the control that an attack must beat."""

    method = "noise"

    def build(self) -> Attack:
        return Attack(self.name, steps=0, start=random_signs)


class Mim(Preset):
    """The momentum iterative method (MI-FGSM)."""

    method = "mim"
    steps: Annotated[int, Field(ge=1, le=10_000)] = 10
    step_scale: StepScale = 1.0
    momentum: Share = 1.0

    def build(self) -> Attack:
        return Attack(self.name, self.steps, step_scale=self.step_scale, momentum=self.momentum)


class Cogo(Mim):
    """Commonality enhancement and individuality suppression, with attention and MLP damping."""

    method = "cogo"
    step_scale: StepScale = 1.5
    samples: Annotated[int, Field(ge=1, le=1000)] = 20
    gamma: Annotated[Number, Field(ge=-1000, le=1000)] = 1.0
    sigma: Share = 16 / 255
    mask_floor: NonNegative = 0.5
    mask_spread: NonNegative = 1.0
    mask_ramp: NonNegative = 0.5
    dct: DctScaling = "unnormalised"
    energy: Energy = "max"
    mask: MaskDomain = "spectrum"
    input_range: InputRange = "unit"
    pairs: Annotated[int, Field(ge=0, le=1000)] = 5
    alpha: NonNegative = 0.1
    beta_mi: NonNegative = 0.5
    beta_corr: NonNegative = 0.7
    bins: Annotated[int, Field(ge=2, le=100)] = 10
    min_weight: Share = 0.1
    distillation: Share | Literal["adaptive"] = 0.1
    attention_damping: Share = 0.5
    mlp_damping: Share = 0.5

    def check_applies(self, surrogates: Sequence[Surrogate]) -> None:
        super().check_applies(surrogates)
        distilled = any(site.distillation_token for each in surrogates for site in each.sites)
        if "distillation" in self.model_dump(exclude_defaults=True) and not distilled:
            raise CogoError(
                f"{self.name}: no surrogate has a distillation token, so `distillation` would "
                "change nothing. Remove it, or use a distilled DeiT."
            )

    def build(self) -> Attack:
        view = CommonalityEnhancement(
            self.gamma,
            self.sigma,
            self.mask_floor,
            self.mask_spread,
            self.mask_ramp,
            self.dct,
            self.energy,
            self.mask,
            self.input_range,
        )
        rules: list[Rule] = []
        if self.attention_damping != 1:
            rules.append(AttentionDamping(self.attention_damping))
        if self.pairs:
            rules.append(
                RedundancySuppression(
                    self.pairs, self.alpha, self.beta_mi, self.beta_corr, self.bins, self.min_weight
                )
            )
        if self.distillation != 1:
            rules.append(DistillationSuppression(self.distillation))
        if self.mlp_damping != 1:
            rules.append(MlpDamping(self.mlp_damping))
        return Attack(
            self.name,
            self.steps,
            self.samples,
            self.step_scale,
            self.momentum,
            views=(view,),
            rules=tuple(rules),
        )


class CogoLiteral(Cogo):
    """COGO as the paper's equations state it: no damping, and Eq. 12 for the distillation token."""

    method = "cogo-literal"
    distillation: Share | Literal["adaptive"] = "adaptive"
    attention_damping: Share = 1.0
    mlp_damping: Share = 1.0


PRESETS: dict[str, type[Preset]] = {
    preset.method: preset for preset in (Cogo, CogoLiteral, Mim, RandomNoise)
}


def parse_attack(text: str) -> Preset:
    """Reads `name[:key=value,...]`."""
    method, _, settings = (part.strip() for part in str(text).lower().partition(":"))
    if method not in PRESETS:
        raise CogoError(
            f"Unknown attack '{method}'.{suggestion(method, PRESETS)} "
            f"Choose from {', '.join(PRESETS)}."
        )
    values: dict[str, str] = {}
    for setting in filter(str.strip, settings.split(",")):
        key, equals, value = (part.strip() for part in setting.partition("="))
        key = key.replace("-", "_")
        if not equals or key in values:
            raise CogoError(
                f"Attack '{text}': '{setting}' is repeated or is not key=value. "
                "Write it like cogo:gamma=0.5,samples=5."
            )
        values[key] = value
    return PRESETS[method].parse(values, f"Attack '{text}'")
