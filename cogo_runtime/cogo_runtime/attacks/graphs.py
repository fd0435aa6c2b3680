"""Turns a function of tensors, backward pass included, into a compiled graph and a CUDA graph."""

import gc
import os
import shutil
import threading
import warnings
from collections.abc import Callable, Sequence
from importlib.util import find_spec
from typing import Any

import torch
from torch import Tensor
from torch.fx import GraphModule
from torch.fx.experimental.proxy_tensor import make_fx

Flat = Callable[..., Sequence[Tensor]]

_one_capture_at_a_time = threading.Lock()


def traced(function: Flat, example: Sequence[Tensor]) -> GraphModule:
    """On tensors without values, so it fails if the host reads one or a shape depends on one."""
    trace = make_fx(lambda *x: function(*x), tracing_mode="fake", _allow_non_fake_inputs=True)
    return trace(*example)


def has_compiler(device: torch.device) -> bool:
    """Triton builds its launchers with the system's C compiler."""
    has_c = any(map(shutil.which, (os.environ.get("CC", "gcc"), "clang")))
    return has_c and bool(find_spec("triton")) and torch.cuda.get_device_capability(device)[0] >= 7


def compiled(function: Flat, example: Sequence[Tensor]) -> Flat:
    """Traced first, as torch.compile cannot follow autograd.grad into a rule."""
    return torch.compile(traced(function, example), fullgraph=True, dynamic=False)


def captured(function: Flat, inputs: Sequence[Tensor]) -> Flat | None:
    """Takes over `inputs`. None if the function waits for the GPU, which a capture cannot hold."""
    device = inputs[0].device
    with _one_capture_at_a_time, torch.cuda.device(device):
        if _synchronises(lambda: function(*inputs)):
            return None
        graph, recording = torch.cuda.CUDAGraph(), torch.cuda.Stream()
        # A collection during the capture might destroy an older graph, which CUDA forbids.
        was_collecting = gc.isenabled()
        gc.disable()
        try:
            with torch.cuda.graph(graph, stream=recording, capture_error_mode="thread_local"):
                outputs = function(*inputs)
        finally:
            if was_collecting:
                gc.enable()

    def replay(*arguments: Any) -> Sequence[Tensor]:
        for static, argument in zip(inputs, arguments, strict=True):
            (static.copy_ if isinstance(argument, Tensor) else static.fill_)(argument)
        graph.replay()
        return [each.clone() for each in outputs]

    return replay


def _synchronises(call: Callable[[], object]) -> bool:
    """The call also warms up the libraries, as a capture needs."""
    mode = torch.cuda.get_sync_debug_mode()
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        torch.cuda.set_sync_debug_mode("warn")
        try:
            call()
        finally:
            torch.cuda.set_sync_debug_mode(mode)
    return any("synchronizing CUDA operation" in str(each.message) for each in caught)
