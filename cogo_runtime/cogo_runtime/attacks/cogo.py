"""COGO's parameters, and how they make an attack of CE and IS."""

from collections.abc import Sequence
from dataclasses import fields
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from cogo_engine.errors import CogoError
from cogo_runtime.attacks.method import Rule, View
from cogo_runtime.attacks.preset import (
    GradientPreset,
    Names,
    NonNegative,
    Samples,
    Share,
    StepScale,
)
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
from cogo_runtime.settings import Number
from cogo_runtime.surrogate.sites import Site, SiteKind

_SITES: tuple[SiteKind, ...] = ("qkv", "attention", "proj", "mlp")
_REDUNDANCY = ("pairs", "alpha", "beta_mi", "beta_corr", "bins", "min_weight")
_PARAMETERS_OF = {
    "enhancement": [f.name for f in fields(CommonalityEnhancement) if f.name != "differentiated"],
    "suppression": [*_REDUNDANCY, "sites", "distillation", "attention_damping", "mlp_damping"],
}


def _in_order(text: str) -> str:
    named = text.split("+")
    if not set(named) <= set(_SITES):
        raise ValueError(f"should be some of {', '.join(_SITES)}, joined by +")
    return "+".join(site for site in _SITES if site in named)


class Cogo(GradientPreset):
    """Commonality enhancement and individuality suppression, with attention and MLP damping."""

    method = "cogo"
    step_scale: StepScale = 1.5
    samples: Samples = 20

    enhancement: Literal["on", "off"] = "on"
    gamma: Annotated[Number, Field(ge=-1000, le=1000)] = 1.0
    sigma: Share = 16 / 255
    mask_floor: NonNegative = 0.5
    mask_spread: NonNegative = 1.0
    mask_ramp: NonNegative = 0.5
    dct: DctScaling = "unnormalised"
    energy: Energy = "max"
    mask: MaskDomain = "spectrum"
    input_range: InputRange = "unit"

    suppression: Literal["on", "off"] = "on"
    sites: Annotated[Names, AfterValidator(_in_order)] = "qkv"
    pairs: Annotated[int, Field(ge=0, le=1000)] = 5
    alpha: NonNegative = 0.1
    beta_mi: NonNegative = 0.5
    beta_corr: NonNegative = 0.7
    bins: Annotated[int, Field(ge=2, le=100)] = 10
    min_weight: Share = 0.1
    distillation: Share | Literal["adaptive"] = 0.1
    attention_damping: Share = 0.5
    mlp_damping: Share = 0.5

    def views(self) -> Sequence[View]:
        settings = self.model_dump(include=set(_PARAMETERS_OF["enhancement"]))
        return [CommonalityEnhancement(**settings)] if self.enhancement == "on" else []

    def rules(self) -> Sequence[Rule]:
        rules: list[Rule] = []
        if self.attention_damping != 1:
            rules.append(AttentionDamping(self.attention_damping))
        if self.pairs:
            settings = self.model_dump(include=set(_REDUNDANCY))
            kinds = (kind for kind in _SITES if kind in self.sites.split("+"))
            rules += [RedundancySuppression(**settings, kind=kind) for kind in kinds]
        if self.distillation != 1:
            rules.append(DistillationSuppression(self.distillation))
        if self.mlp_damping != 1:
            rules.append(MlpDamping(self.mlp_damping))
        return rules if self.suppression == "on" else []

    def takes(self, parameter: str) -> bool:
        return super().takes(parameter) and not self._switched_off(parameter)

    def check_matters(self, sites: Sequence[Site]) -> None:
        distilled = any(site.distillation_token for site in sites)
        if "distillation" in self.model_dump(exclude_defaults=True) and not distilled:
            raise CogoError(
                f"{self.name}: no surrogate has a distillation token, so `distillation` would "
                "change nothing. Remove it, or use a distilled DeiT."
            )

    def _switched_off(self, parameter: str) -> str | None:
        owners = (part for part, names in _PARAMETERS_OF.items() if parameter in names)
        return next((part for part in owners if getattr(self, part) == "off"), None)

    @model_validator(mode="after")
    def _check_switches(self) -> Self:
        for parameter in self.model_dump(exclude_defaults=True):
            if part := self._switched_off(parameter):
                raise ValueError(f"{parameter} changes nothing with {part}=off. Remove one of them")
        return self


class CogoLiteral(Cogo):
    """COGO as the paper's equations state it: no damping, and Eq. 12 for the distillation token."""

    method = "cogo-literal"
    distillation: Share | Literal["adaptive"] = "adaptive"
    attention_damping: Share = 1.0
    mlp_damping: Share = 1.0
