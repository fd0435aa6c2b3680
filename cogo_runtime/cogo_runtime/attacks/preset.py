"""A preset turns an attack's parameters into an attack."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import Annotated, Any, ClassVar, Self

from pydantic import AfterValidator, Field, model_validator

from cogo_runtime.attacks.graph_rules import check_graph_fits
from cogo_runtime.attacks.identity import foreign_code_hash
from cogo_runtime.attacks.method import Attack, Rule, View
from cogo_runtime.attacks.parts import find_loss, find_rules, find_views
from cogo_runtime.settings import Number, Settings
from cogo_runtime.surrogate.exported import AnySurrogate, ExportedSurrogate
from cogo_runtime.surrogate.model import Loss
from cogo_runtime.surrogate.sites import Site

NonNegative = Annotated[Number, Field(ge=0, le=1000)]
Share = Annotated[Number, Field(ge=0, le=1)]
StepScale = Annotated[Number, Field(gt=0, le=1000)]
Steps = Annotated[int, Field(ge=1, le=10_000)]
Samples = Annotated[int, Field(ge=1, le=1000)]
Names = Annotated[str, AfterValidator(lambda text: "".join(text.lower().split()))]


class Preset(Settings):
    """A subclass's fields are the attack's parameters, and its docstring is shown to users."""

    method: ClassVar[str]

    @property
    def name(self) -> str:
        """The method with the parameters that differ from its defaults, in one fixed spelling."""
        changed = sorted(self.model_dump(exclude_defaults=True).items())
        settings = ",".join(f"{key}={str(value).removesuffix('.0')}" for key, value in changed)
        return f"{self.method}:{settings}" if settings else self.method

    def parameters(self) -> dict[str, Any]:
        """All that decides what the attack does, for a run's record."""
        code = foreign_code_hash(self.build(), type(self))
        return self.model_dump(mode="json") | ({"code": code} if code else {})

    def takes(self, parameter: str) -> bool:
        return parameter in type(self).model_fields

    def check_applies(self, surrogates: Sequence[AnySurrogate]) -> None:
        for surrogate in surrogates:
            self.check_runs_on(surrogate)
        self.check_matters([site for surrogate in surrogates for site in surrogate.sites])

    def check_runs_on(self, surrogate: AnySurrogate) -> None:
        attack = self.build()
        if isinstance(surrogate, ExportedSurrogate):
            check_graph_fits(attack, surrogate)
        else:
            if attack.steps:
                surrogate.require_outputs(attack.on_features, self.name)
            for kind in attack.site_kinds:
                surrogate.require_sites(kind, self.name)

    def check_matters(self, sites: Sequence[Site]) -> None:
        """Refuses a parameter that would change nothing at any site of a run's surrogates."""

    @abstractmethod
    def build(self) -> Attack: ...


class LoopPreset(Preset):
    """An attack by gradients. A subclass names its views and rules, and a user may add more."""

    view: Names = "none"
    rule: Names = "none"
    loss: Names = "cross-entropy"

    def views(self) -> Sequence[View]:
        return ()

    def rules(self) -> Sequence[Rule]:
        return ()

    def _parts(self) -> tuple[tuple[View, ...], tuple[Rule, ...], Loss]:
        views = (*self.views(), *find_views(self.view))
        return views, (*self.rules(), *find_rules(self.rule)), find_loss(self.loss)

    @model_validator(mode="after")
    def _check_halving(self) -> Self:
        if self.build().samples == 1 and "sini" in self.view.split("+"):
            remedy = "Add samples=5" if "samples" in type(self).model_fields else "Remove it"
            raise ValueError(f"view=sini makes each sample a halved copy. {remedy}")
        return self


class GradientPreset(LoopPreset):
    """The loop's own parameters."""

    steps: Steps = 10
    samples: Samples = 1
    step_scale: StepScale = 1.0
    momentum: Share = 1.0

    def build(self) -> Attack:
        loop = self.steps, self.samples, self.step_scale, self.momentum
        return Attack(self.name, *loop, *self._parts())

    def takes(self, parameter: str) -> bool:
        return self._is_random() if parameter == "samples" else super().takes(parameter)

    def _is_random(self) -> bool:
        attack = self.build()
        drawing_views = (type(view).draw is not View.draw for view in attack.views)
        return any(drawing_views) or any(rule.draws for rule in attack.rules)

    @model_validator(mode="after")
    def _check_samples(self) -> Self:
        if min(self.steps, self.samples) < 1:  # a subclass may declare them without their range
            raise ValueError("steps and samples should be at least 1")
        if not self._is_random() and self.samples > 1:
            raise ValueError(
                f"nothing in it is random, so its {self.samples} samples would all be the same. "
                "Set samples=1, or add a view"
            )
        return self
