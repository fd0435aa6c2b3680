"""Running a TensorRT engine on the memory of PyTorch's CUDA tensors."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from types import ModuleType

import torch
from filelock import FileLock
from torch import Tensor

from cogo_engine.cache import cache_directory
from cogo_engine.devices import made_current
from cogo_engine.engine_file import (
    EngineFile,
    EngineHeader,
    UnloadableError,
    read_engine,
    write_engine,
)
from cogo_engine.errors import CogoError, brief
from cogo_engine.onnx_graph import OnnxGraph
from cogo_engine.session import Port, Profile, Session
from cogo_engine.tensorrt_library import (
    build_plan,
    describe_platform,
    engine_key,
    logger,
    take_errors,
)

log = logging.getLogger("cogo")

_DTYPES = {
    "FLOAT": torch.float32,
    "HALF": torch.float16,
    "BF16": torch.bfloat16,
    "UINT8": torch.uint8,
    "INT8": torch.int8,
    "INT32": torch.int32,
    "INT64": torch.int64,
    "BOOL": torch.bool,
}


class TensorRtSession(Session):
    backend = "tensorrt"

    def __init__(self, tensorrt: ModuleType, file: EngineFile, device: torch.device) -> None:
        self.device, self.path, self._tensorrt = device, file.path, tensorrt
        take_errors(tensorrt)
        with made_current(device):
            try:
                # Kept, since the engine must not outlive it.
                self._runtime = tensorrt.Runtime(logger(tensorrt))
            except TypeError as error:  # how its bindings report a null runtime
                raise self._unloadable(file) from error
            self._engine = self._runtime.deserialize_cuda_engine(file.plan)
            if self._engine is None:
                raise self._unloadable(file)
            self._context = self._engine.create_execution_context()
            if self._context is None:
                raise self._failure(
                    "has no room to run", "Lower --batch-size, or for a file --max-batch"
                )
            # On the default stream TensorRT would synchronise the whole device in each call.
            self._stream = torch.get_device_module(device).Stream()

        names = map(self._engine.get_tensor_name, range(self._engine.num_io_tensors))
        ports = [self._port(name) for name in names]
        is_input = tensorrt.TensorIOMode.INPUT
        self.inputs = [p for p in ports if self._engine.get_tensor_mode(p.name) == is_input]
        self.outputs = [p for p in ports if p not in self.inputs]
        first = self.inputs[0]
        self.batch_range = (first.shape[0] or 1), first.shape[0]
        if None in first.shape:
            low, _, high = map(tuple, self._engine.get_tensor_profile_shape(first.name, 0))
            self.batch_range = low[0], high[0]
            pinned = (a if a == b else None for a, b in zip(low, high, strict=True))
            self.inputs = [replace(first, shape=tuple(pinned)), *self.inputs[1:]]

    def _run_bound(self, inputs: Sequence[Tensor], outputs: Sequence[str]) -> list[Tensor]:
        bound = {port.name: x for port, x in zip(self.inputs, inputs, strict=True)}
        with made_current(self.device):
            for name, tensor in bound.items():
                if not self._context.set_input_shape(name, tuple(tensor.shape)):
                    raise self._failure(
                        f"does not take shape {list(tensor.shape)}", "Check `size` in its .toml"
                    )
            for port in self.outputs:  # TensorRT writes every output, wanted or not
                shape = tuple(self._context.get_tensor_shape(port.name))
                if min(shape, default=0) < 0:
                    raise CogoError(
                        f"{self.path}: the size of its output '{port.name}' depends on the data. "
                        "Build the engine without that output."
                    )
                bound[port.name] = torch.empty(shape, dtype=port.dtype, device=self.device)
            for name, tensor in bound.items():
                if not self._context.set_tensor_address(name, tensor.data_ptr()):
                    raise self._failure(f"cannot bind '{name}'", "Use the ONNX file")
            # Each stream waits for the other, so PyTorch reuses no memory too early.
            callers = torch.get_device_module(self.device).current_stream()
            self._stream.wait_stream(callers)
            started = self._context.execute_async_v3(self._stream.cuda_stream)
            callers.wait_stream(self._stream)
        if not started:
            raise self._failure("failed", "Try a smaller --batch-size, or the ONNX file")
        return [bound[name] for name in outputs]

    def _port(self, name: str) -> Port:
        engine, tensorrt = self._engine, self._tensorrt
        dtype = _DTYPES.get(engine.get_tensor_dtype(name).name)
        is_plain = engine.get_tensor_format(name) == tensorrt.TensorFormat.LINEAR
        is_on_device = engine.get_tensor_location(name) == tensorrt.TensorLocation.DEVICE
        if not (dtype and is_plain and is_on_device):
            raise CogoError(
                f"{self.path}: its tensor '{name}' is not a plain array in GPU memory. Build the "
                "engine with TensorRT's default input and output formats."
            )
        return Port(
            name, dtype, tuple(n if n >= 0 else None for n in engine.get_tensor_shape(name))
        )

    def _failure(self, what: str, remedy: str) -> CogoError:
        return CogoError(
            f"{self.path}: the engine {what}: {take_errors(self._tensorrt)}. {remedy}."
        )

    def _unloadable(self, file: EngineFile) -> CogoError:
        here = describe_platform(self._tensorrt, self.device)
        there = file.header.built_with if file.header else {}
        cause = f"This machine has {', '.join(here.values())}"
        if changed := [key for key in here if there.get(key, here[key]) != here[key]]:
            then, now = (" and ".join(side[key] for key in changed) for side in (there, here))
            cause = f"It was built with {then}, and this machine has {now}"
        return UnloadableError(
            f"{self.path}: TensorRT cannot load it: {take_errors(self._tensorrt)}. {cause}. An "
            "engine runs only on the TensorRT version and kind of GPU that built it: run "
            "'cogo compile' on its ONNX file here."
        )


def build_engine(
    tensorrt: ModuleType, graph: OnnxGraph, device: torch.device, profile: Profile, path: Path
) -> EngineFile:
    """In memory; `write_engine` saves it."""
    header = EngineHeader(
        built_with=describe_platform(tensorrt, device),
        source=graph.path.name,
        source_hash=graph.content_hash,
        precision=graph.precision,
        metadata=graph.metadata,
    )
    return EngineFile(path, build_plan(tensorrt, graph, device, profile), header)


def cached_session(
    tensorrt: ModuleType, graph: OnnxGraph, device: torch.device, profile: Profile
) -> Session:
    """Builds the graph's engine once for this machine."""
    path = cache_directory() / "tensorrt" / f"{engine_key(tensorrt, graph, device, profile)}.engine"
    path.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(path.with_suffix(".lock")):
        if path.exists():
            try:
                return TensorRtSession(tensorrt, read_engine(path), device)
            except UnloadableError as error:
                log.warning("A cached engine is built again: %s", brief(error))
        log.info("Building a TensorRT engine (once; later runs use the cached one)")
        engine = build_engine(tensorrt, graph, device, profile, path)
        write_engine(engine)
        return TensorRtSession(tensorrt, engine, device)
