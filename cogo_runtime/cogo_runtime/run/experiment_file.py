"""Reads a run's options from a TOML file."""

from pathlib import Path
from typing import Any

from cogo_engine.errors import CogoError
from cogo_runtime.models.spec import relative_to_file
from cogo_runtime.run.participants import split_ensemble
from cogo_runtime.settings import read_toml

_PLURALS = {
    "surrogates": "surrogate",
    "attacks": "attack",
    "targets": "target",
    "skip_models": "skip_model",
}


def read_experiment(path: Path) -> dict[str, Any]:
    """The file's options, with its paths taken from its own folder."""
    written = read_toml(path)
    values = {_PLURALS.get(key, key): value for key, value in written.items()}
    if len(values) != len(written):
        raise CogoError(f"{path}: an option appears as both singular and plural. Remove one.")
    for key in ("data", "labels", "class_names", "out"):
        if values.get(key) == "":
            raise CogoError(f"{path}: `{key}` is empty. Give a path; '.' is the file's own folder.")
        if isinstance(values.get(key), str):
            values[key] = path.parent / Path(values[key]).expanduser()
    for key in values.keys() & {"surrogate", "target"}:
        models = values[key] if isinstance(values[key], list) else [values[key]]
        values[key] = [_locate(model, path) for model in models]
    if "replace" in values:
        if not isinstance(values["replace"], dict):
            raise CogoError(f"{path}: write `replace` as a table: replace = {{ Inc-v3 = 'MODEL' }}")
        values["replace"] = {name: _locate(m, path) for name, m in values["replace"].items()}
    return values


def _locate(model: object, file: Path) -> object:
    if not isinstance(model, str):
        return model
    if (file.parent / model).exists():  # a `+` in its name does not make it an ensemble
        return relative_to_file(model, file)
    return "+".join(relative_to_file(member, file) for member in split_ensemble(model))
