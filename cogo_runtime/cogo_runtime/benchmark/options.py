"""A benchmark's options."""

from typing import Annotated, Any, Literal

from pydantic import Field

from cogo_engine.backends import Backend
from cogo_engine.onnx_graph import Precision
from cogo_runtime.settings import AnyCase, OneOrMore, Settings

Part = Literal["attack", "scoring", "pipeline"]


class BenchOptions(Settings):
    only: OneOrMore[AnyCase[Part]] = ("attack", "scoring", "pipeline")
    attack: OneOrMore[Any] = ("cogo",)
    precision: OneOrMore[AnyCase[str]] = ("auto",)
    backend: OneOrMore[AnyCase[Backend]] | None = None
    """None is each that is installed."""
    target_precision: OneOrMore[AnyCase[Precision]] | None = None
    batch_size: OneOrMore[Annotated[int, Field(ge=1, le=4096)]] = (1, 32)
    images: Annotated[int, Field(ge=1, le=100_000)] | None = None
    repeats: Annotated[int, Field(ge=1, le=100)] = 3
    seconds: Annotated[float, Field(ge=0, le=3600)] = 2
    compile: bool | None = None
    device: AnyCase[str] = "auto"
    random_weights: bool = False
