"""Adds predictions that were made elsewhere to a run, as a target."""

import logging
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from cogo_engine.errors import CogoError
from cogo_engine.hashing import hash_values
from cogo_runtime.data.predictions import read_predictions
from cogo_runtime.run import import_checks, plan
from cogo_runtime.run.image_paths import distinct, image_folders, png_names
from cogo_runtime.run.manifest import Manifest
from cogo_runtime.run.prediction_files import PredictionFile
from cogo_runtime.run.replay_record import BundledTarget, ReplayRuntime
from cogo_runtime.run.store import RunStore

log = logging.getLogger("cogo")


@dataclass(frozen=True)
class Import:
    """All that a run records of a `Target`, with its answers in place of a model."""

    file: PredictionFile
    classes: dict[str, np.ndarray]
    """By the key of the images."""
    model: BundledTarget | None
    runtime: ReplayRuntime | None

    @property
    def name(self) -> str:
        return self.file.name or self.file.model

    @property
    def fingerprint(self) -> str:
        """Nothing shows which model another system ran, so its new file may replace its old."""
        return self.model.fingerprint if self.model else "imported"

    def describe(self) -> dict[str, Any]:
        unknown: dict[str, Any] = {"weights_hash": None, "family": "other"}
        if self.file.class_offset:
            unknown["preprocessing"] = {"class_offset": self.file.class_offset}
        model = self.model.description if self.model else unknown
        answers = {key: classes.tolist() for key, classes in self.classes.items()}
        return model | {
            "backend": "cogo-replay" if self.runtime else "imported",
            "device": self.runtime.provider if self.runtime else "unknown",
            "family": self.file.family or model["family"],
            # Stored scores are keyed by this. With the name in it, two devices that agree on
            # every image stay two targets, and one file under two paths is one.
            "answers": hash_values(self.file.name or Path(self.file.model).name, answers),
        }


def read_import(store: RunStore, manifest: Manifest, file: PredictionFile) -> Import:
    """Reads and checks the file, and changes nothing."""
    path = Path(file.model)
    if not path.is_file():
        raise CogoError(f"{path}: no such file of predictions. Check the path.")
    folders = image_folders(store, manifest)
    keys = {each.path: each.key for each in folders}
    keys |= {each.lasting_path: each.key for each in folders if each.lasting_path not in keys}
    predictions = read_predictions(path, keys, png_names(store.read_index(manifest)[0]))

    folders = distinct(folders)
    model = runtime = None
    if predictions.is_replay:
        if file.class_offset:
            raise CogoError(
                f"{path}: cogo-replay has applied the model's class_offset already. Remove it "
                "from this file's .toml."
            )
        model, runtime = import_checks.replay_source(path, predictions)
        import_checks.check_pixels(path, predictions, model, manifest, folders)
    import_checks.check_not_labels(path, predictions, store.finished_sets(manifest), manifest)
    import_checks.check_numbering(file, predictions, store, manifest, folders)
    import_checks.check_range(file, predictions, model, manifest)
    offset = file.class_offset or 0
    classes = {key: answers.classes - offset for key, answers in predictions.answers.items()}
    return Import(file, classes, model, runtime)


def add_imports(
    store: RunStore, manifest: Manifest, imports: list[Import], scored: list[str]
) -> list[str]:
    """Returns their names in the run. `scored` names the same command's other targets."""
    image_names, _ = store.read_index(manifest)
    keys = {name: manifest.targets[name].scores_key for name in scored}
    names = []
    for each in imports:
        name = plan.add_target(manifest, each, batch_size=1)
        record = manifest.targets[name]
        if keys.setdefault(name, record.scores_key) != record.scores_key:
            raise CogoError(f"Two different targets are called '{name}'. Rename one.")
        record.batch_size = each.runtime.batch_size if each.runtime else 0
        for key, classes in each.classes.items():
            for shard, part in enumerate(manifest.data.shards()):
                if not store.has_predictions(record.scores_key, key, shard):
                    files = image_names[part]
                    store.write_predictions(record.scores_key, key, shard, files, classes[part])
        if each.runtime:
            _note_replay(manifest, name, each.runtime)
        names.append(name)
    return names


def _note_replay(manifest: Manifest, name: str, runtime: ReplayRuntime) -> None:
    manifest.add_environment({"cogo-replay": runtime.provider, "onnxruntime": runtime.onnxruntime})
    for other, record in manifest.targets.items():
        if other != name and record.fingerprint == manifest.targets[name].fingerprint:
            log.warning("%s is the same model as %s, and means count both", name, other)
