"""What a run's options ask for. No weights are loaded here, so mistakes show at once."""

from dataclasses import dataclass, field

from cogo_engine.errors import CogoError
from cogo_runtime.attacks.budget import budget_levels
from cogo_runtime.attacks.presets import Preset, parse_attack
from cogo_runtime.data.batches import OWN_SIZE
from cogo_runtime.data.image_set import FoundImages
from cogo_runtime.models.spec import ModelSpec, is_local
from cogo_runtime.paper.experiments import LEVELS, find_experiment
from cogo_runtime.paper.lineup import Lineup, choose_lineup
from cogo_runtime.paper.models import MODELS
from cogo_runtime.run.options import RunOptions
from cogo_runtime.run.participants import EnsembleSpec, Model, identify
from cogo_runtime.run.prediction_files import refuse_prediction_files
from cogo_runtime.run.store import RunStore
from cogo_runtime.run.sweep import sweep_attacks
from cogo_runtime.surrogate.precision import fastest_if_safe


@dataclass(frozen=True)
class Request:
    """A preset's models and attacks come first in each list, in the order of its lineup."""

    attacks: list[Preset]
    budgets: list[int]
    surrogates: list[Model | EnsembleSpec]
    targets: list[Model]
    lineup: Lineup | None
    own_attacks: dict[int, list[Preset]] = field(default_factory=dict)
    """By a surrogate's place in the list: what it runs in place of `attacks`."""
    is_gate: bool = False
    """A gate needs labels, names targets by their contents, and reuses images from any device."""
    has_white_box: bool = False

    def attacks_on(self, place: int) -> list[Preset]:
        attacks = self.own_attacks.get(place, self.attacks)
        return [attack for attack in attacks if not attack.build().queries]

    def query_attacks(self) -> list[Preset]:
        """These run on each target, and on no surrogate."""
        return [attack for attack in self.attacks if attack.build().queries]

    def ignores_classes(self, place: int) -> bool:
        """Whether that surrogate's classes may be other than the labels'."""
        attacks = [attack.build() for attack in self.attacks_on(place)]
        by_gradient = [attack for attack in attacks if attack.steps]
        return bool(by_gradient or self.query_attacks()) and all(a.on_features for a in by_gradient)


def read_request(options: RunOptions, surrogates: object, targets: object) -> Request:
    """`surrogates` and `targets` are None where the user gave none."""
    refuse_prediction_files(surrogates, "surrogate")
    refuse_prediction_files(targets, "target")
    refuse_prediction_files(options.replace, "target")
    sweep = dict(options.sweep)
    if options.eps and "eps" in sweep:
        raise CogoError("--eps and --sweep eps both set the budget. Remove one.")
    spellings = sweep.pop("eps", options.eps or (f"{LEVELS}/255",))
    budgets = list(dict.fromkeys(map(budget_levels, spellings)))

    lineup = _lineup(options, has_surrogates=surrogates is not None, has_sweep=bool(sweep))
    if lineup is None:
        attacks = sweep_attacks([parse_attack(each) for each in options.attack or ["cogo"]], sweep)
        return Request(
            _distinct(attacks),
            budgets,
            identify(() if surrogates is None else surrogates, "surrogate"),
            identify(() if targets is None else targets, "target"),
            None,
        )

    listed = (*lineup.experiment.attacks().values(), *(options.attack or ()))
    models = identify(list(lineup.targets.values()), "target")
    own = list(map(_with_papers_family, lineup.targets, models))
    return Request(
        _distinct([parse_attack(each) for each in listed]),
        budgets,
        identify(list(lineup.surrogates.values()), "surrogate"),
        [*own, *(() if targets is None else identify(targets, "target"))],
        lineup,
    )


def settle_options(options: RunOptions, request: Request, found: FoundImages) -> RunOptions:
    """What `own` and `auto` mean for this run."""
    precision, size = options.precision, options.resolution
    if not (request.lineup or request.has_white_box or _began_in_floats(RunStore(options.out))):
        precision = fastest_if_safe(precision, min(request.budgets), options.is_targeted)
    if size == OWN_SIZE:
        size = found.common_size() or OWN_SIZE
    return options.model_copy(update={"precision": precision, "resolution": size})


def _began_in_floats(store: RunStore) -> bool:
    records = store.read_manifest().surrogates.values() if store.has_manifest() else ()
    precisions = {each.precision for each in records if each.mean}  # a queried target has none
    return bool(precisions) and "int8" not in precisions


def _with_papers_family(name: str, model: Model) -> Model:
    """A file does not show that it was adversarially trained, nor an ONNX one what it is."""
    if not isinstance(model, ModelSpec) or model.family or not is_local(model.model):
        return model
    family = {"ViTs": "vit", "CNNs": "cnn", "Defended CNNs": "defended"}[MODELS[name].group]
    is_hidden = model.is_graph or family == "defended"
    return model.model_copy(update={"family": family}) if is_hidden else model


def _lineup(options: RunOptions, has_surrogates: bool, has_sweep: bool) -> Lineup | None:
    if options.preset is None:
        if options.skip_model or options.replace:
            raise CogoError(
                "--skip-model and --replace change a preset's models. Add --preset, or remove them."
            )
        return None
    experiment = find_experiment(options.preset)
    if has_surrogates:
        raise CogoError(
            f"{experiment.name} has its own surrogates. Remove --surrogate, and change one with "
            f"--replace {experiment.surrogates[0]}=MODEL."
        )
    if has_sweep:
        raise CogoError(
            f"{experiment.name} fixes its attacks' parameters. Remove --sweep; --attack adds rows."
        )
    if options.precision == "int8":
        raise CogoError(
            f"{experiment.name} is in floating point, like the paper. Remove --precision."
        )
    if options.is_targeted:
        raise CogoError(
            f"{experiment.name} is untargeted, like the paper. Remove --targeted and "
            "--target-class, or the preset."
        )
    return choose_lineup(experiment, options.skip_model, options.replace)


def _distinct(attacks: list[Preset]) -> list[Preset]:
    named: dict[str, Preset] = {}
    for attack in attacks:
        if named.setdefault(attack.name, attack).parameters() != attack.parameters():
            raise CogoError(f"Two different attacks are called '{attack.name}'. Rename one.")
    return list(named.values())
