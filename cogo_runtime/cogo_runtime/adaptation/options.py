"""The options of `cogo adapt`."""

from pathlib import Path
from typing import Annotated, Self

from pydantic import Field, model_validator

from cogo_runtime.data.options import DataOptions
from cogo_runtime.settings import OneOrMore

MAX_CLASSES = 100_000


class AdaptOptions(DataOptions):
    backbone: str | Path
    out: Path
    classes: Annotated[int, Field(ge=2, le=MAX_CLASSES)] | None = None
    max_images: Annotated[int, Field(ge=1)] | None = None
    size: OneOrMore[int] | None = None

    @model_validator(mode="after")
    def _check_class_count(self) -> Self:
        if self.classes and self.class_names:
            raise ValueError("--class-names already says how many classes. Remove --classes")
        return self
