"""Exports each model once and keeps the checked graph."""

import logging
import os
import shutil
import tempfile
from pathlib import Path

import platformdirs
import torch
from filelock import FileLock
from torch import nn

from cogo_engine.errors import CogoError, brief
from cogo_engine.hashing import hash_values
from cogo_engine.onnx_runner import OnnxRunner
from cogo_engine.parity import check_parity
from cogo_engine.preprocessing import Preprocessing
from cogo_engine.torch_runner import TorchRunner
from cogo_export.forward import OPSET, export_forward

log = logging.getLogger("cogo")


def cache_directory() -> Path:
    return Path(os.environ.get("COGO_CACHE") or platformdirs.user_cache_dir("cogo-runtime"))


def compiled_runner(
    name: str,
    module: nn.Module,
    model_hash: str,
    preprocessing: Preprocessing,
    device: torch.device,
) -> OnnxRunner:
    """The module on ONNX Runtime, checked against PyTorch on this machine."""
    reference = TorchRunner(module, torch.device("cpu"))
    key = hash_values(model_hash, preprocessing.size, OPSET)
    folder = cache_directory() / "onnx" / key[:32]
    folder.parent.mkdir(parents=True, exist_ok=True)

    def open_checked(graph_folder: Path, batches: tuple[int, ...]) -> OnnxRunner:
        runner = OnnxRunner(graph_folder / "model.onnx", device)
        check_parity(runner, reference, preprocessing, batches)
        return runner

    with FileLock(folder.with_suffix(".lock")):
        if folder.exists():
            try:
                return open_checked(folder, batches=(1,))
            except CogoError as error:
                log.warning("The cached graph of %s failed its check: %s", name, brief(error))
                shutil.rmtree(folder)
        log.info("Exporting %s to ONNX (once; later runs use the cached graph)", name)
        example = preprocessing(
            torch.zeros(1, 3, *preprocessing.size, dtype=torch.uint8), reference.device
        )
        with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
            staged = Path(scratch, "graph")
            staged.mkdir()
            try:
                export_forward(module, example, staged / "model.onnx")
                open_checked(staged, batches=(1, 3))
            except OSError:
                raise
            except Exception as error:
                raise CogoError(
                    f"Target '{name}' cannot run on ONNX Runtime: {brief(error)}. "
                    "Score it with --backend torch."
                ) from error
            staged.rename(folder)
        return OnnxRunner(folder / "model.onnx", device)
