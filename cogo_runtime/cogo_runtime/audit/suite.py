"""The attacks of an audit, and how each surrogate meets the target's classes."""

import logging
from dataclasses import dataclass, replace

from cogo_engine.errors import CogoError
from cogo_engine.target import ModelTarget, Target
from cogo_runtime.attacks.preset import LoopPreset
from cogo_runtime.attacks.presets import Preset, parse_attack
from cogo_runtime.audit.options import GateOptions
from cogo_runtime.audit.result import ClassMode, Role
from cogo_runtime.data.classes import Classes, read_class_names
from cogo_runtime.models.spec import ModelSpec
from cogo_runtime.run.loaded import Loaded
from cogo_runtime.run.manifest import AdversarialSet
from cogo_runtime.run.participants import EnsembleSpec, Model, identify, members_of
from cogo_runtime.run.request import Request, read_request
from cogo_runtime.run.survey import classes_of
from cogo_runtime.surrogate.loading import DEFAULT_SURROGATE

log = logging.getLogger("cogo")

WHITE_BOX = "pgd:step_scale=2.5,steps=20"


@dataclass
class Suite:
    request: Request
    float_model: Model | EnsembleSpec | None
    options: GateOptions
    classes: Classes | None = None
    """The target's, once it has been opened."""

    def fit_to_target(self, loaded: Loaded, size: tuple[int, int]) -> Request:
        """A surrogate with other classes than the target's attacks its own features instead."""
        target, noise = loaded.target(self.request.targets[0]), parse_attack("noise")
        owner = classes_of(target, size)
        models = [_with(each, **_view_of(target)) for each in self.request.surrogates]
        self.float_model = self.float_model and models[-1]
        request, own_attacks = replace(self.request, surrogates=models), {}
        for place, model in enumerate(request.surrogates):
            if model is self.float_model:
                own_attacks[place] = [parse_attack(WHITE_BOX)]
                continue
            surrogate = loaded.surrogate(model)
            attacks = [each for each in request.attacks_on(place) if each != noise]
            if not surrogate.headless and surrogate.classes == owner.classes:
                owner = replace(owner, names=owner.class_names() or surrogate.class_names())
            elif _is_mapped(model):
                raise CogoError(
                    f"The class map of {model.name} has {surrogate.classes} classes, and "
                    f"{owner.name} has {owner.classes}. Map each of the target's classes."
                )
            else:
                log.info("%s lacks the target's classes, so it uses the feature loss", model.name)
                attacks = list(map(_on_features, attacks))
            own_attacks[place] = [noise] * (place == 0) + attacks
            del surrogate
        listed = self.options.class_names
        self.classes = Classes(owner, read_class_names(listed) if listed else None)
        self.request = replace(request, own_attacks=own_attacks)
        return self.request

    def planned(self) -> list[tuple[Role, str]]:
        """Each attack's role and name."""
        request = self.request
        return [("query", attack.name) for attack in request.query_attacks()] + [
            (_role(model is self.float_model, attack.build().steps), attack.name)
            for place, model in enumerate(request.surrogates)
            for attack in request.attacks_on(place)
        ]

    def role_of(self, images: AdversarialSet, model: Model | EnsembleSpec | None) -> Role:
        return role_of_set(images, images.attack == WHITE_BOX and model is self.float_model)


def role_of_set(images: AdversarialSet, is_white_box: bool = False) -> Role:
    return "query" if images.queries else _role(is_white_box, images.gradient_passes)


def _role(is_white_box: bool, work: int) -> Role:
    return "white-box" if is_white_box else "transfer" if work else "noise"


def plan_suite(
    options: GateOptions, surrogates: object, target: object, float_model: object
) -> Suite:
    request = read_request(options, DEFAULT_SURROGATE if surrogates is None else surrogates, target)
    if len(request.targets) > 1:
        raise CogoError("A gate judges one target. Run it for each, with the first as --baseline.")
    if not request.budgets[0]:
        raise CogoError("At eps 0 nothing is attacked, so a gate would show nothing. Raise --eps.")
    models = request.surrogates
    if options.class_map:
        if not all(isinstance(each, ModelSpec) and not each.is_graph for each in models):
            raise CogoError(
                "--class-map needs surrogates given by name or checkpoint. For an ensemble, set "
                "class_map in each member's .toml."
            )
        if any(map(_is_mapped, models)):
            raise CogoError("A surrogate's .toml has a class_map too. Remove it, or --class-map.")
        models = [_with(each, class_map=str(options.class_map)) for each in models]
    white_box = [] if float_model is None else identify([float_model], "surrogate")
    models = [*models, *white_box]
    request = replace(request, surrogates=models, is_gate=True, has_white_box=bool(white_box))
    return Suite(request, models[-1] if white_box else None, options)


def how_classes_meet(model: Model | EnsembleSpec, on_features: bool) -> ClassMode:
    return "features" if on_features else "map" if _is_mapped(model) else "shared"


def _is_mapped(model: Model | EnsembleSpec) -> bool:
    return any(isinstance(each, ModelSpec) and each.class_map for each in members_of(model))


def _on_features(preset: Preset) -> Preset:
    """A loss that the user named is theirs to keep."""
    is_open = isinstance(preset, LoopPreset) and "loss" not in preset.model_fields_set
    return preset.model_copy(update={"loss": "features"}) if is_open else preset


def _view_of(target: Target) -> dict[str, object]:
    """An attack that ignored the target's crop or colour blindness would be far weaker."""
    if not isinstance(target, ModelTarget):
        return {}
    settings = target.preprocessing.settings()
    return {
        key: settings[key]
        for key in ("crop", "resize", "channels")
        if settings.get(key, 1) not in (1, "rgb", "bgr")
    }


def _with(model: Model | EnsembleSpec, **settings: object) -> Model | EnsembleSpec:
    """Only a name or a checkpoint takes settings, and its own come first."""
    if isinstance(model, EnsembleSpec):
        members = [_with(member, **settings) for member in model.members]
        return replace(model, members=tuple(m for m in members if not isinstance(m, EnsembleSpec)))
    if not isinstance(model, ModelSpec) or model.is_graph:
        return model
    return model.model_copy(update=settings | model.stated())
