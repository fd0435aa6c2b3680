"""A run's options, from the command line, Python or an experiment file."""

import os
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import Field, field_validator

from cogo_engine.backends import Backend
from cogo_runtime.data.batches import OWN_SIZE
from cogo_runtime.data.options import DataOptions
from cogo_runtime.settings import AnyCase, OneOrMore, Settings


@dataclass(frozen=True)
class Share:
    """One job's part of a run: every `count`-th shard."""

    index: int
    count: int

    def __contains__(self, shard: int) -> bool:
        return shard % self.count == self.index


WHOLE = Share(0, 1)
MAX_ATTACKED_PIXELS = 2048 * 2048


class Execution(Settings):
    device: AnyCase[str] = "auto"
    precision: AnyCase[str] = "auto"
    backend: AnyCase[Backend] = "auto"
    batch_size: Annotated[int, Field(ge=1)] | None = None
    compile: bool | None = None
    """None compiles the attack's step where the job is large enough to repay it."""
    seed: int = 0
    workers: Annotated[int, Field(ge=1, le=4096)] | None = None
    ray_address: Annotated[str, Field(min_length=1)] | None = None
    preflight: bool = True

    @property
    def uses_ray(self) -> bool:
        return bool(self.workers or self.ray_address)

    @classmethod
    def from_options(cls, options: Mapping[str, Any], source: str = "Options") -> Self:
        """Leaves out what was not given, and `batch_size=auto`."""
        return cls.parse(
            {
                key: str(value) if key == "device" else value
                for key, value in options.items()
                if value is not None and not (key == "batch_size" and str(value).lower() == "auto")
            },
            source,
        )


class RunOptions(Execution, DataOptions):
    out: Path
    attack: OneOrMore[Any] | None = None
    """Anything that `parse_attack` takes."""
    eps: OneOrMore[float | str] | None = None
    sweep: dict[str, tuple[Any, ...]] = Field(default_factory=dict)
    targeted: bool = False
    target_class: Annotated[int, Field(ge=0)] | None = None
    preset: AnyCase[str] | None = None
    skip_model: tuple[str, ...] = ()
    replace: dict[str, str] = Field(default_factory=dict)
    shard: Share = WHOLE
    resolution: tuple[int, int] | None = None
    """Of the attacked images. None is each surrogate's own."""

    @property
    def is_targeted(self) -> bool:
        return self.targeted or self.target_class is not None

    @property
    def takes_listed_goals(self) -> bool:
        return self.targeted and self.target_class is None

    @field_validator("shard", mode="before")
    @classmethod
    def _read_share(cls, value: object) -> Share:
        numbers = re.fullmatch(r"\s*([0-9]{1,6})\s*/\s*([0-9]{1,6})\s*", str(value))
        if not numbers or int(numbers[1]) >= int(numbers[2]):
            raise ValueError("should be I/N, with I from 0 to N - 1, like 0/8")
        return Share(int(numbers[1]), int(numbers[2]))

    @field_validator("resolution", mode="before")
    @classmethod
    def _read_resolution(cls, value: object) -> tuple[int, int] | None:
        text = "x".join(map(str, _listed(value))).lower().replace(" ", "")
        if text in ("model", "own"):
            return OWN_SIZE if text == "own" else None
        sides = re.fullmatch(r"([1-9][0-9]{0,3})(?:x([1-9][0-9]{0,3}))?", text)
        if not sides or int(sides[1]) * int(sides[2] or sides[1]) > MAX_ATTACKED_PIXELS:
            raise ValueError("should be model, own, or HEIGHTxWIDTH up to 2048x2048")
        return int(sides[1]), int(sides[2] or sides[1])

    @field_validator("skip_model", mode="before")
    @classmethod
    def _read_skips(cls, value: object) -> list[Any]:
        return _listed(value)

    @field_validator("replace", mode="before")
    @classmethod
    def _read_replacements(cls, value: object) -> dict[str, Any]:
        pairs = _pairs(value, "ViT-B/16=vit_small_patch16_224")
        return _once((k, os.fspath(v) if isinstance(v, os.PathLike) else v) for k, v in pairs)

    @field_validator("sweep", mode="before")
    @classmethod
    def _read_sweep(cls, value: object) -> dict[str, list[Any]]:
        pairs = _pairs(value, "gamma=0,0.5,1")
        return _once((key.lower().replace("-", "_"), _swept(values)) for key, values in pairs)


def _listed(value: Any) -> list[Any]:
    if hasattr(value, "tolist"):  # NumPy and PyTorch
        value = value.tolist()
    return list(value) if isinstance(value, Iterable) and not isinstance(value, str) else [value]


def _pairs(value: object, example: str) -> list[tuple[str, Any]]:
    """From a table, or from the `KEY=VALUE` texts of the command line."""
    if isinstance(value, Mapping):
        return [(str(key), each) for key, each in value.items()]
    pairs = [tuple(map(str.strip, str(text).partition("=")[::2])) for text in _listed(value)]
    if not all(map(all, pairs)):
        raise ValueError(f"write it like {example}")
    return [(key, each) for key, each in pairs]


def _once(pairs: Iterable[tuple[str, Any]]) -> dict[str, Any]:
    table = {}
    for key, value in pairs:
        if key in table:
            raise ValueError(f"'{key}' is given twice. Give it once")
        table[key] = value
    return table


def _swept(values: object) -> list[Any]:
    listed = values.split(",") if isinstance(values, str) else _listed(values)
    listed = [each.strip().lower() if isinstance(each, str) else each for each in listed]
    if not listed or "" in listed:
        raise ValueError("a value is missing. Write it like gamma=0,0.5,1")
    return listed


class CommandOptions(RunOptions):
    """From Python, models may be objects, so only here are they part of the options."""

    data: Path
    surrogate: OneOrMore[str] | None = None
    target: OneOrMore[str] | None = None
