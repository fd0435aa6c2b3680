"""An ONNX file or a TensorRT engine, read but not yet running."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import torch

from cogo_engine import tensorrt_library
from cogo_engine.backends import Backend, open_on_backend, open_session
from cogo_engine.devices import resolve_device
from cogo_engine.engine_file import EngineFile, read_engine
from cogo_engine.errors import CogoError
from cogo_engine.hashing import hash_file
from cogo_engine.onnx_graph import OnnxGraph, Precision, read_onnx
from cogo_engine.session import Profile, Session
from cogo_engine.tensorrt_session import TensorRtSession
from cogo_runtime.models.metadata import SurrogateMetadata, TargetMetadata, read_metadata
from cogo_runtime.models.spec import ModelSpec


@dataclass(frozen=True)
class GraphFile:
    content: OnnxGraph | EngineFile
    content_hash: str
    precision: Precision | None
    metadata: TargetMetadata | SurrogateMetadata | None

    @cached_property
    def source(self) -> OnnxGraph | None:
        """The ONNX graph. For an engine, only while the one that it was built from is beside it."""
        if isinstance(self.content, OnnxGraph):
            return self.content
        header = self.content.header
        if header is None or not (path := self.content.path.parent / header.source).is_file():
            return None
        try:
            graph = read_onnx(path)
        except CogoError:
            return None
        return graph if graph.content_hash == header.source_hash else None

    def open[T](
        self,
        name: str,
        backend: Backend,
        device_name: str,
        profile: Callable[[OnnxGraph], Profile],
        adopt: Callable[[Session], T],
    ) -> T:
        """`adopt` may check the session; if it fails, `auto` goes on to the next back end."""
        content = self.content
        if isinstance(content, OnnxGraph):
            shapes = profile(content)

            def open_on(chosen: Backend, device: torch.device) -> T:
                return adopt(open_session(content, chosen, device, shapes))

            return open_on_backend(name, backend, device_name, open_on, is_module=False)
        if backend not in ("auto", "tensorrt"):
            raise CogoError(
                f"{name} is a TensorRT engine, which {backend} cannot run. Use --backend auto."
            )
        device = resolve_device(device_name)
        try:
            tensorrt = tensorrt_library.require(device)
        except CogoError as error:
            raise CogoError(f"{name}: {error}") from error
        return adopt(TensorRtSession(tensorrt, content, device))


def read_graph_file(spec: ModelSpec) -> GraphFile:
    path = Path(spec.model)
    if not spec.is_engine:
        graph = read_onnx(path)
        metadata = read_metadata(graph.metadata, path)
        return GraphFile(graph, graph.content_hash, graph.precision, metadata)
    engine = read_engine(path)
    if engine.header is None:
        return GraphFile(engine, hash_file(path), None, None)
    metadata = read_metadata(engine.header.metadata, path)
    return GraphFile(engine, hash_file(path), engine.header.precision, metadata)
