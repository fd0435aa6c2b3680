"""The options that say which images to take, and where their labels are."""

import os
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import Field, field_validator, model_validator

from cogo_runtime.settings import Settings


class DataOptions(Settings):
    data: Any
    """A `Path`, or from Python a map-style data set."""
    labels: Path | None = None
    label_base: Annotated[int, Field(ge=0, le=1)] | None = None
    class_names: Path | None = None
    no_labels: bool = False
    skip: Annotated[int, Field(ge=0)] = 0
    limit: Annotated[int, Field(ge=1)] | None = None
    skip_unreadable: bool = False

    @field_validator("data")
    @classmethod
    def _read_data(cls, value: object) -> object:
        if isinstance(value, str | os.PathLike):
            return Path(value)
        if not (hasattr(value, "__len__") and hasattr(value, "__getitem__")):
            raise ValueError(
                "should be a path, or a Dataset with __len__ and __getitem__, such as a "
                "DataLoader's .dataset"
            )
        return value

    @model_validator(mode="after")
    def _check_no_labels(self) -> Self:
        if self.no_labels and (self.labels or self.class_names or self.label_base is not None):
            raise ValueError(
                "--no-labels contradicts --labels, --label-base and --class-names. Remove one"
            )
        return self
