"""What a run would do and how long it would take. Writes nothing and downloads no weights."""

from dataclasses import dataclass, replace
from functools import cache, partial
from itertools import product

import timm
import torch

from cogo_engine.devices import resolve_device
from cogo_engine.errors import CogoError
from cogo_engine.target import Target
from cogo_runtime.attacks.presets import Preset, parse_attack
from cogo_runtime.data.image_set import ImageSet
from cogo_runtime.models.spec import ModelSpec
from cogo_runtime.run import plan, probe
from cogo_runtime.run.checks import check_target
from cogo_runtime.run.data import find_images, usual_size
from cogo_runtime.run.index import start_run
from cogo_runtime.run.loaded import Loaded
from cogo_runtime.run.manifest import AdversarialSet, Manifest, SurrogateRecord
from cogo_runtime.run.options import WHOLE, RunOptions
from cogo_runtime.run.participants import (
    EnsembleSpec,
    Model,
    PythonModel,
    members_of,
    open_targets,
)
from cogo_runtime.run.request import Request, read_request, settle_options
from cogo_runtime.run.store import RunStore
from cogo_runtime.run.survey import label_images, survey_surrogates
from cogo_runtime.run.weights import needs_download, offline
from cogo_runtime.surrogate.exported import AnySurrogate


@dataclass(frozen=True)
class PlannedCell:
    surrogate: str
    attack: str
    eps_levels: int
    target: str
    gradient_passes: int
    images_to_attack: int
    """Shared by the cells that differ only in their target."""
    images_to_score: int
    queries: int = 0


@dataclass(frozen=True)
class DryRun:
    images: int
    cells: list[PlannedCell]
    to_download: list[str]
    without_file: list[str]
    """A preset's models that must be replaced or skipped before it can run. They have no cells."""
    attack_seconds: float
    scoring_seconds: float


def rehearse_run(options: RunOptions, surrogate_models: object, target_models: object) -> DryRun:
    request = read_request(options, surrogate_models, target_models)
    if options.uses_ray or options.shard != WHOLE:
        raise CogoError(
            "A dry run estimates the whole run in one process. Remove --workers, --ray-address "
            "and --shard."
        )
    store = RunStore(options.out)
    store.check_usable()
    found = find_images(options, store, show_progress=True)
    options = settle_options(options, request, found)
    size = usual_size(found, request.surrogates)
    with offline():
        loaded = Loaded(options, size)
        models = [_surrogate_at_hand(model) for model in request.surrogates]
        surrogates = list(survey_surrogates(loaded, models, request, options))
        first_target = partial(_open_target, request.targets[0], options)
        data, goals = label_images(found, surrogates, first_target, options)
        device = resolve_device(options.device).type
        manifest = start_run(store, data, goals, options, device).manifest
        rehearsal = _Rehearsal(store, manifest, data, options)
        for place, surveyed in enumerate(surrogates):
            rehearsal.add_attacks(request, place, loaded.surrogate(surveyed.model), surveyed.record)
        for target in request.targets:
            rehearsal.add_target(target, request, surrogates[0].record)

    named = (each for m in (*request.surrogates, *request.targets) for each in members_of(m))
    missing = (m.model for m in named if isinstance(m, ModelSpec) and needs_download(m))
    return DryRun(
        len(data.names),
        rehearsal.cells(),
        list(dict.fromkeys(missing)),
        request.lineup.without_file if request.lineup else [],
        rehearsal.attack_seconds,
        rehearsal.scoring_seconds,
    )


class _Rehearsal:
    """Plans into a manifest that is never written, and times the work that is not stored yet."""

    def __init__(
        self, store: RunStore, manifest: Manifest, data: ImageSet, options: RunOptions
    ) -> None:
        self._store, self._manifest, self._options = store, manifest, options
        self._first_image = cache(lambda size: torch.from_numpy(data.load(slice(1), size)))
        self._labelled = data.labels is not None or options.is_targeted
        self._sets: dict[str, AdversarialSet] = {}
        self._to_score: dict[str, dict[str, int]] = {}
        self._queried: list[PlannedCell] = []
        self.attack_seconds = self.scoring_seconds = 0.0

    def add_attacks(
        self, request: Request, place: int, surrogate: AnySurrogate, record: SurrogateRecord
    ) -> None:
        model = request.surrogates[place]
        name, batch_size = surrogate.name, record.batch_size
        # A stand-in's weights are not those that the run knows by its name.
        if name not in self._manifest.surrogates or not any(map(needs_download, members_of(model))):
            name = plan.add_surrogate(self._manifest, name, record)
        image = self._first_image(record.size)
        # The first backward pass pays for one-off set-up.
        probe.seconds_per_pass(parse_attack("mim:steps=1").build(), surrogate, image, 1)
        for preset in request.attacks_on(place):
            passes = 0
            for levels in request.budgets:
                images = plan.add_set(self._store, self._manifest, name, preset, levels)
                if images.key not in self._sets:
                    self._sets[images.key] = images
                    passes += self._to_attack(images) * images.gradient_passes
            if passes:
                rate = probe.seconds_per_pass(preset.build(), surrogate, image, batch_size)
                self.attack_seconds += passes * rate

    def add_target(self, model: Model, request: Request, first: SurrogateRecord) -> None:
        target = _open_target(model, self._options)
        missing = needs_download(model)
        surrogates = {
            s.surrogate: self._manifest.surrogates[s.surrogate] for s in self._sets.values()
        }
        for name, surrogate in surrogates.items():
            labelled = self._labelled and not missing
            check_target(target, name, surrogate.classes, surrogate.size, labelled)

        backend = model.backend if isinstance(model, ModelSpec) else "auto"
        name, scores_key = self._stored_scores(target, missing, backend)
        if not missing:
            plan.check_unchanged(self._manifest, name, target)
        if name in self._to_score:
            return
        keys = {*self._sets, *map(self._manifest.clean_key_of, self._sets.values())}
        self._to_score[name] = counts = {key: self._unscored(scores_key, key) for key in keys}
        queries = 0
        for preset, levels in product(request.query_attacks(), request.budgets):
            self._queried.append(cell := self._query_cell(name, preset, levels))
            queries += cell.images_to_attack * cell.queries
        if waiting := sum(counts.values()) + queries:
            batch_size = plan.scoring_batch_size(target, self._options.batch_size)
            seconds = probe.seconds_per_image(target, self._first_image(first.size), batch_size)
            self.attack_seconds += queries * seconds
            self.scoring_seconds += (waiting - queries) * seconds

    def _query_cell(self, target: str, preset: Preset, levels: int) -> PlannedCell:
        identity = plan.queried_name(target), preset.name, levels
        stored = (s for s in self._manifest.sets if (s.surrogate, s.attack, s.levels) == identity)
        images = next(map(self._to_attack, stored), self._manifest.data.images)
        return PlannedCell(*identity, target, 0, images, images, preset.build().queries)

    def cells(self) -> list[PlannedCell]:
        return [
            PlannedCell(
                images.surrogate,
                images.attack,
                images.levels,
                target,
                images.gradient_passes,
                self._to_attack(images),
                self._to_score[target][images.key],
            )
            for images, target in product(self._sets.values(), self._to_score)
        ] + self._queried

    def _stored_scores(self, target: Target, missing: bool, backend: str) -> tuple[str, str | None]:
        """The target's name in the run, and the key of the scores that it would reuse."""
        asked = {self._options.backend, backend} - {"auto"}
        for name, record in self._manifest.targets.items():
            same = name == target.name if missing else record.fingerprint == target.fingerprint
            if same and asked <= {record.backend} and record.device == target.describe()["device"]:
                return name, record.scores_key
        return target.name, None

    def _to_attack(self, images: AdversarialSet) -> int:
        return self._manifest.data.count(self._store.missing_shards(self._manifest, images.key))

    def _unscored(self, scores_key: str | None, key: str) -> int:
        return self._manifest.data.count(
            shard
            for shard in range(len(self._manifest.data.shards()))
            if not (scores_key and self._store.has_predictions(scores_key, key, shard))
        )


def _at_hand(model: Model) -> Model:
    """The model, or else its architecture with random weights, which takes as long."""
    if not isinstance(model, ModelSpec) or not needs_download(model):
        return model
    if not timm.is_model(model.model):
        raise CogoError(
            f"{model.name} is not downloaded, and nothing else tells its architecture, so a dry "
            "run cannot time it. Leave it out of the dry run."
        )
    return PythonModel(model.name, timm.create_model(model.model))


def _surrogate_at_hand(model: Model | EnsembleSpec) -> Model | EnsembleSpec:
    if isinstance(model, EnsembleSpec):
        return replace(model, members=tuple(map(_at_hand, model.members)))
    return _at_hand(model)


def _open_target(model: Model, options: RunOptions) -> Target:
    """On PyTorch unless it is an ONNX file, since an export would be written to the cache."""
    model = _at_hand(model)
    if isinstance(model, ModelSpec) and model.is_graph:
        return open_targets([model], options)[0]
    if isinstance(model, ModelSpec):
        model = model.model_copy(update={"backend": "auto"})
    return open_targets([model], options.model_copy(update={"backend": "torch"}))[0]
