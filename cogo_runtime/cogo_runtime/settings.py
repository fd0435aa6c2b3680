"""Settings that users write, in TOML files or as options, checked with clear errors."""

import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Self, TypeVar

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from cogo_engine.errors import CogoError, brief, suggestion

MAX_TOML_BYTES = 1 << 20

T = TypeVar("T")


def _as_list(value: object) -> object:
    return value if isinstance(value, list | tuple) else [value]


def _lower_case(value: object) -> object:
    return value.strip().lower() if isinstance(value, str) else value


def _divide(value: object) -> object:
    if not isinstance(value, str) or "/" not in value:
        return value
    try:
        numerator, denominator = value.split("/")
        return float(numerator) / float(denominator)
    except (ValueError, ZeroDivisionError):
        raise ValueError("should be a number such as 0.03 or 8/255") from None


OneOrMore = Annotated[tuple[T, ...], Field(min_length=1), BeforeValidator(_as_list)]
AnyCase = Annotated[T, BeforeValidator(_lower_case)]
Number = Annotated[float, Field(allow_inf_nan=False), BeforeValidator(_divide)]


class Settings(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    @classmethod
    def parse(cls, values: Mapping[str, Any], source: str) -> Self:
        """`source` says where the values came from, for the error message."""
        try:
            return cls.model_validate(values)
        except ValidationError as error:
            # A misspelt key also makes a required one missing; the misspelling is the cause.
            problem = min(error.errors(), key=lambda each: each["type"] != "extra_forbidden")
            raise CogoError(f"{source}: {cls._explain(problem)}") from None

    @classmethod
    def _explain(cls, problem: Mapping[str, Any]) -> str:
        reason = problem["msg"].removeprefix("Value error, ").removeprefix("Input ").rstrip(".")
        if not problem["loc"]:
            return f"{reason}."
        key = str(problem["loc"][0])
        if problem["type"] == "extra_forbidden":
            known = ", ".join(cls.model_fields) or "none"
            return f"unknown setting '{key}'.{suggestion(key, cls.model_fields)} Known: {known}."
        if problem["type"] == "missing":
            return f"'{key}' is missing. Add it."
        return f"{key} = {problem['input']!r}: {reason}."


def split_settings(text: str, role: str, example: str) -> tuple[str, dict[str, str]]:
    """Reads `name[:key=value,...]`."""
    name, _, settings = (part.strip() for part in text.lower().partition(":"))
    values: dict[str, str] = {}
    for setting in filter(str.strip, settings.split(",")):
        key, equals, value = (part.strip() for part in setting.partition("="))
        key = key.replace("-", "_")
        if not equals or key in values:
            raise CogoError(
                f"{role} '{text}': '{setting}' is repeated or is not key=value. "
                f"Write it like {example}."
            )
        values[key] = value
    return name, values


def read_toml(path: Path) -> dict[str, Any]:
    """The file's top-level settings, with lower-case keys and `_` for `-`."""
    if not path.is_file():
        raise CogoError(f"{path}: no such file. Check the path.")
    if path.stat().st_size > MAX_TOML_BYTES:
        raise CogoError(f"{path}: over 1 MiB, so not a settings file. Check the path.")
    try:
        table = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except (UnicodeDecodeError, tomllib.TOMLDecodeError) as error:
        raise CogoError(
            f"{path}: not valid TOML: {brief(error)}. "
            "Save it as UTF-8, with text, paths and fractions in 'single quotes'."
        ) from error
    values = {key.lower().replace("-", "_"): value for key, value in table.items()}
    if len(values) != len(table):
        raise CogoError(f"{path}: a setting appears twice, in two spellings. Remove one.")
    return values
