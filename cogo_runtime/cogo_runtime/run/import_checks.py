"""Refuses imported predictions that would give a plausible wrong table."""

from pathlib import Path

import numpy as np
from pydantic import ValidationError

from cogo_engine.errors import CogoError
from cogo_runtime.data.predictions import Predictions
from cogo_runtime.data.sampling import chance_of_at_most
from cogo_runtime.run.image_paths import StoredFolder
from cogo_runtime.run.manifest import AdversarialSet, Manifest
from cogo_runtime.run.prediction_files import PredictionFile
from cogo_runtime.run.replay_record import BundledTarget, ReplayRuntime
from cogo_runtime.run.store import RunStore

_CHANCE = 0.01


def replay_source(path: Path, predictions: Predictions) -> tuple[BundledTarget, ReplayRuntime]:
    if len(predictions.targets) > 1 or len(predictions.runtimes) > 1:
        raise CogoError(
            f"{path} joins the output of several models or devices. Import each file on its own."
        )
    try:
        return (
            BundledTarget.model_validate_json("".join(predictions.targets)),
            ReplayRuntime.model_validate_json("".join(predictions.runtimes)),
        )
    except ValidationError as error:
        raise CogoError(
            f"{path}: what cogo-replay wrote under cogo_target or cogo_runtime is missing or "
            "damaged. Import its file unchanged."
        ) from error


def check_pixels(
    path: Path,
    predictions: Predictions,
    model: BundledTarget,
    manifest: Manifest,
    folders: list[StoredFolder],
) -> None:
    """That each row was made from the very image that the run holds."""
    for folder in folders:
        answers = predictions.answers[folder.key]
        for shard, part in enumerate(manifest.data.shards()):
            for image, check in enumerate(model.checks(folder.read(shard)), part.start):
                if answers.checks.get(image) != check:
                    raise CogoError(
                        f"{path}, line {answers.lines[image]}: its cogo_check does not fit this "
                        f"run's image in '{folder.path}', so the row is from another run's bundle "
                        "or was edited. Run 'cogo bundle' on this run, and replay that."
                    )


def check_not_labels(
    path: Path, predictions: Predictions, sets: list[AdversarialSet], manifest: Manifest
) -> None:
    """The ground truth, read as predictions, would show a perfectly robust model."""
    answers = predictions.answers
    if predictions.doubtful_column and all(
        np.array_equal(answers[s.key].classes, answers[manifest.clean_key_of(s)].classes)
        for s in sets
    ):
        raise CogoError(
            f"{path}: no attack changes the column '{predictions.doubtful_column}', so it may hold "
            "the true labels. Call the column with the model's answers 'prediction'."
        )


def check_numbering(
    file: PredictionFile,
    predictions: Predictions,
    store: RunStore,
    manifest: Manifest,
    folders: list[StoredFolder],
) -> None:
    """That the clean answers do not fit much better when they are shifted by one."""
    if file.class_offset == 0:  # the user vouches for them
        return
    offset = file.class_offset or 0
    for folder in (each for each in folders if each.is_clean):
        answers = predictions.answers[folder.key].classes
        for source, reference in _references(store, manifest, folder.key).items():
            right = int(np.sum(answers - offset == reference))
            for other in (offset + 1, offset - 1):
                shifted = int(np.sum(answers - other == reference))
                # A sign test, as a weak model has few right however it is numbered.
                is_no_accident = chance_of_at_most(right, right + shifted, 0.5) < _CHANCE
                if shifted > right and (is_no_accident or shifted > len(answers) / 2):
                    raise CogoError(
                        f"{file.model}: {right} of {len(answers)} clean answers match {source}, "
                        f"but {shifted} do if its classes count from {other}. "
                        + _renumbering(file, other)
                    )


def check_range(
    file: PredictionFile, predictions: Predictions, model: BundledTarget | None, manifest: Manifest
) -> None:
    first = file.class_offset or 0
    # Without labels or goals, a target is compared only with itself, so any classes will do.
    counts = [model.classes] if model else []
    if manifest.data.has_classes:
        counts += [surrogate.classes for surrogate in manifest.surrogates.values()]
    last = first + min(counts) - 1 if counts else None
    for answers in predictions.answers.values():
        outside = (answers.classes < first) | (last is not None and answers.classes > last)
        if outside.any():
            value, line = answers.classes[outside][0], answers.lines[outside][0]
            remedy = "The model must choose among the run's classes."
            if first == 0 and value - 1 == last:
                remedy = _renumbering(file, 1)
            raise CogoError(
                f"{file.model}, line {line}: there is no class {value}; they run from {first}"
                f"{'' if last is None else f' to {last}'}. {remedy}"
            )


def _references(store: RunStore, manifest: Manifest, clean_key: str) -> dict[str, np.ndarray]:
    _, labels = store.read_index(manifest)
    if labels is not None:
        return {"the labels": labels}
    if manifest.data.goals is None:  # then only changed answers count, whatever their numbers
        return {}
    return {
        f"those of {name}": classes
        for name, target in manifest.targets.items()
        if (classes := store.read_predictions(manifest, target.scores_key, clean_key)) is not None
    }


def _renumbering(file: PredictionFile, first: int) -> str:
    if first < 0:
        return "Check that the run's labels count from 0, and that 1 was not subtracted twice."
    path = Path(file.model)
    return (
        f"If they count from {first}, say so in {path.with_suffix('.toml')}:\n"
        f"  model = '{path.name}'\n"
        f"  class_offset = {first}"
    )
