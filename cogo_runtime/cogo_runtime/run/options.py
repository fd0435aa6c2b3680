"""A run's options, from the command line, Python or an experiment file."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import Field

from cogo_engine.errors import CogoError
from cogo_runtime.models.spec import Backend, relative_to_file
from cogo_runtime.settings import AnyCase, OneOrMore, Settings, read_toml

_PLURALS = {"surrogates": "surrogate", "attacks": "attack", "targets": "target"}


class Execution(Settings):
    device: AnyCase[str] = "auto"
    precision: AnyCase[str] = "auto"
    backend: AnyCase[Backend] = "auto"
    batch_size: Annotated[int, Field(ge=1)] | None = None
    seed: int = 0

    @classmethod
    def from_options(cls, options: Mapping[str, Any], source: str = "Options") -> Self:
        """Leaves out what was not given, and `batch_size=auto`."""
        return cls.parse(
            {
                key: str(value) if key == "device" else value
                for key, value in options.items()
                if value is not None and (key, str(value).lower()) != ("batch_size", "auto")
            },
            source,
        )


class RunOptions(Execution):
    data: Path
    out: Path
    labels: Path | None = None
    attack: OneOrMore[str] = ("cogo",)
    eps: OneOrMore[float | str] = ("8/255",)
    skip: Annotated[int, Field(ge=0)] = 0
    limit: Annotated[int, Field(ge=1)] | None = None


class CommandOptions(RunOptions):
    """From Python, models may be objects, so only here are they part of the options."""

    surrogate: OneOrMore[str]
    target: OneOrMore[str]


def read_experiment(path: Path) -> dict[str, Any]:
    """The file's options, with its paths taken from its own folder."""
    written = read_toml(path)
    values = {_PLURALS.get(key, key): value for key, value in written.items()}
    if len(values) != len(written):
        raise CogoError(f"{path}: an option appears as both singular and plural. Remove one.")
    for key in ("data", "labels", "out"):
        if isinstance(values.get(key), str):
            values[key] = path.parent / Path(values[key]).expanduser()
    for key in values.keys() & {"surrogate", "target"}:
        models = values[key] if isinstance(values[key], list) else [values[key]]
        values[key] = [relative_to_file(m, path) if isinstance(m, str) else m for m in models]
    return values
