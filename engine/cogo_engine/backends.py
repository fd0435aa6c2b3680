"""Which back end runs a graph, and what `auto` means."""

import logging
from collections.abc import Callable
from typing import Literal

import torch

from cogo_engine import onnx_session, tensorrt_library
from cogo_engine.devices import CPU, resolve_device
from cogo_engine.errors import CogoError
from cogo_engine.onnx_graph import OnnxGraph
from cogo_engine.onnx_session import OnnxSession
from cogo_engine.session import Profile, Session
from cogo_engine.tensorrt_session import cached_session

log = logging.getLogger("cogo")

Backend = Literal["auto", "tensorrt", "onnxruntime", "onnxruntime-tensorrt", "torch"]

LARGEST_BATCH = 64
"""Of the engines that we build unasked. A larger batch is split."""


def require(backend: Backend, device: torch.device) -> None:
    if backend == "tensorrt":
        tensorrt_library.require(device)
    elif backend != "torch":
        onnx_session.require(device, with_tensorrt=backend == "onnxruntime-tensorrt")


def is_available(backend: Backend, device: torch.device) -> bool:
    try:
        require(backend, device)
    except CogoError:
        return False
    return True


def compiled_backends(device: torch.device) -> list[Backend]:
    """Those that are installed and run ONNX graphs."""
    compiled: tuple[Backend, ...] = ("onnxruntime", "onnxruntime-tensorrt", "tensorrt")
    return [backend for backend in compiled if is_available(backend, device)]


def automatic(device: torch.device) -> Backend:
    """The fastest that is installed. None of them changes a model's precision."""
    compiled: tuple[Backend, ...] = ("tensorrt", "onnxruntime")
    return next((backend for backend in compiled if is_available(backend, device)), "torch")


def open_on_backend[T](
    name: str,
    backend: Backend,
    device_name: str,
    open_on: Callable[[Backend, torch.device], T],
    is_module: bool,
) -> T:
    """A back end that is named is used or refused. `auto` logs each one that it passes over."""
    device = resolve_device(device_name)
    if backend == "torch" and not is_module:
        raise CogoError(f"{name}: PyTorch cannot run an ONNX file. Use --backend auto.")
    if backend == "auto" and automatic(device) == "tensorrt":
        try:
            return open_on("tensorrt", device)
        except CogoError as error:
            log.warning("%s does not run on TensorRT, so another back end is used. %s", name, error)
    if backend == "auto":
        backend = "onnxruntime"
        if is_module and not is_available(backend, device):
            backend, advice = "torch", onnx_session.install_advice(device)
            log.warning("%s is scored by PyTorch. For ONNX Runtime, %s", name, advice)
    may_leave_gpu = (backend, device_name, device.type) == ("onnxruntime", "auto", "cuda")
    if may_leave_gpu and not is_module and not is_available(backend, device):
        log.warning("ONNX Runtime has no CUDA provider here, so %s runs on the CPU", name)
        device = CPU
    require(backend, device)
    return open_on(backend, device)


def open_session(
    graph: OnnxGraph, backend: Backend, device: torch.device, profile: Profile
) -> Session:
    if backend == "tensorrt":
        return cached_session(tensorrt_library.require(device), graph, device, profile)
    return OnnxSession(graph, device, profile if backend == "onnxruntime-tensorrt" else None)
