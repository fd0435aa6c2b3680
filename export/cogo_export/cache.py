"""Exports each model once and keeps the graph."""

import logging
import shutil
import tempfile
from importlib.metadata import version
from pathlib import Path

from filelock import FileLock
from torch import nn

from cogo_engine.cache import cache_directory
from cogo_engine.errors import CogoError, brief
from cogo_engine.hashing import hash_values
from cogo_engine.onnx_graph import OnnxGraph, read_onnx
from cogo_export.exporter import OPSET, save_onnx
from cogo_export.forward import export_forward

log = logging.getLogger("cogo")


def cached_graph(
    name: str, module: nn.Module, model_hash: str, input_shape: tuple[int, ...]
) -> OnnxGraph:
    key = hash_values(model_hash, input_shape, OPSET, version("torch"), version("onnxscript"))
    folder = cache_directory() / "onnx" / key[:32]
    folder.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(folder.with_suffix(".lock")):
        if folder.exists():
            try:
                return _read_whole(folder)
            except (CogoError, FileNotFoundError) as error:
                log.warning("The cached graph of %s is damaged: %s", name, brief(error))
                shutil.rmtree(folder)
        log.info("Exporting %s to ONNX (once; later runs use the cached graph)", name)
        try:
            model = export_forward(module.cpu(), input_shape)
        except Exception as error:
            raise CogoError(f"its ONNX export failed: {brief(error)}") from error
        with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
            staged = Path(scratch, "graph")
            staged.mkdir()
            save_onnx(model, staged / "model.onnx", weights_apart=True)
            (staged / "sha256").write_text(read_onnx(staged / "model.onnx").content_hash)
            staged.rename(folder)
        return _read_whole(folder)


def _read_whole(folder: Path) -> OnnxGraph:
    graph = read_onnx(folder / "model.onnx")
    if graph.content_hash.encode() != (folder / "sha256").read_bytes():
        raise CogoError("its hash has changed")
    return graph
