"""An .engine file: a TensorRT plan, bare or behind a 4-byte length and a JSON header."""

import json
from dataclasses import dataclass
from pathlib import Path

from pydantic import BaseModel, ValidationError

from cogo_engine.errors import CogoError, brief
from cogo_engine.files import atomic_write
from cogo_engine.onnx_graph import METADATA_KEY, Precision

_MAX_HEADER_BYTES = 16 << 20


class UnloadableError(CogoError):
    """The engine itself is at fault, so building it again may help."""


class EngineHeader(BaseModel):
    built_with: dict[str, str]
    source: str
    """The ONNX file's name."""
    source_hash: str
    precision: Precision
    metadata: str | None = None


@dataclass(frozen=True)
class EngineFile:
    path: Path
    plan: memoryview
    header: EngineHeader | None
    """None unless we compiled it."""


def write_engine(engine: EngineFile) -> None:
    with atomic_write(engine.path) as file:
        if engine.header:
            text = json.dumps({METADATA_KEY: engine.header.model_dump()}).encode()
            file.write(len(text).to_bytes(4, "little") + text)
        file.write(engine.plan)


def read_engine(path: Path) -> EngineFile:
    content = memoryview(path.read_bytes())
    length = int.from_bytes(content[:4], "little")
    # A plan's own first four bytes, read as a length, are far past the bound.
    if length > _MAX_HEADER_BYTES:
        return EngineFile(path, content, None)
    try:
        ours = dict(json.loads(bytes(content[4 : 4 + length]))).get(METADATA_KEY)
        header = None if ours is None else EngineHeader.model_validate(ours)
    except (ValueError, TypeError, ValidationError) as error:
        raise UnloadableError(
            f"{path}: neither a TensorRT plan nor one with a JSON header: {brief(error)}. "
            "Build it again with 'cogo compile'."
        ) from error
    return EngineFile(path, content[4 + length :], header)
