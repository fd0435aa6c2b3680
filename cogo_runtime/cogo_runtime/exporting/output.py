"""Writes an export so that only a checked, whole file ever has its name."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import onnx_ir as ir
from pydantic import BaseModel

from cogo_engine.engine_file import read_engine
from cogo_engine.errors import CogoError
from cogo_engine.onnx_graph import METADATA_KEY, OnnxGraph, read_onnx
from cogo_export.exporter import save_onnx


def check_output(out: Path, suffixes: tuple[str, ...]) -> None:
    """An earlier export of ours may be replaced, and nothing else."""
    if out.suffix.lower() not in suffixes:
        raise CogoError(f"{out}: the name should end in {suffixes[0]}. Change --out.")
    if out.exists() and not _is_ours(out):
        raise CogoError(f"{out} exists, and is not our export. Remove it, or change --out.")
    out.parent.mkdir(parents=True, exist_ok=True)


def _is_ours(path: Path) -> bool:
    try:
        if path.suffix.lower() == ".onnx":
            return read_onnx(path).metadata is not None
        return read_engine(path).header is not None
    except (CogoError, IsADirectoryError):
        return False


@contextmanager
def staged_onnx(model: ir.Model, metadata: BaseModel, out: Path) -> Iterator[OnnxGraph]:
    """Gives the saved graph to check, and moves it to `out` if that raises nothing."""
    model.metadata_props[METADATA_KEY] = metadata.model_dump_json()
    with tempfile.TemporaryDirectory(prefix=".", dir=out.parent) as scratch:
        save_onnx(model, path := Path(scratch, out.name))
        yield read_onnx(path)
        for file in sorted(Path(scratch).iterdir(), reverse=True):  # the weights first
            file.replace(out.with_name(file.name))
