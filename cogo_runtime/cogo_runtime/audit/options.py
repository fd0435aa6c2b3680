"""A gate's options."""

from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Field, model_validator

from cogo_runtime.data.batches import OWN_SIZE
from cogo_runtime.run.options import RunOptions
from cogo_runtime.settings import OneOrMore


def _read_share(value: Any) -> Any:
    text = str(value).strip()
    share = float(text[:-1]) / 100 if text.endswith("%") else float(text)
    if not 0 < share < 1:
        raise ValueError("should lie between 0 and 1, like 0.6 or 60%")
    return share


Share = Annotated[float, BeforeValidator(_read_share)]


class GateOptions(RunOptions):
    # What a deployed system receives. At another size, its resize would wash the attack out.
    resolution: tuple[int, int] | None = OWN_SIZE
    attack: OneOrMore[Any] | None = ("cogo-plus",)
    class_map: Path | None = None
    min_robust: Share | None = None
    baseline: Path | None = None
    max_drop: Share | None = None
    confidence: Annotated[Share, Field(ge=0.8, le=0.999)] = 0.95

    @model_validator(mode="after")
    def _check_criteria(self) -> Self:
        if (self.baseline is None) != (self.max_drop is None):
            raise ValueError("--baseline and --max-drop go together. Give both")
        if self.min_robust is None and self.baseline is None:
            raise ValueError("a gate needs --min-robust, or --baseline with --max-drop. Add one")
        if self.baseline and self.baseline.resolve() == self.out.resolve():
            raise ValueError("this gate would replace its own baseline. Choose another --out")
        if self.eps and len(self.eps) > 1:
            raise ValueError("a gate has one budget. Give --eps once")
        return self
