"""Running a graph with ONNX Runtime, on the memory of PyTorch's tensors."""

import os
from collections.abc import Sequence
from types import ModuleType
from typing import Any

import torch
from onnx_ir.tensor_adapters import from_torch_dtype
from torch import Tensor
from torch.utils.dlpack import from_dlpack

from cogo_engine import tensorrt_library
from cogo_engine.cache import cache_directory
from cogo_engine.errors import CogoError, brief
from cogo_engine.onnx_graph import OnnxGraph
from cogo_engine.session import Profile, Session

_PROVIDERS = {"cpu": "CPUExecutionProvider", "cuda": "CUDAExecutionProvider"}
_TENSORRT_PROVIDER = "TensorrtExecutionProvider"
_FATAL_ONLY = 4  # failures reach us as exceptions; the log would only repeat them


def install_advice(device: torch.device) -> str:
    package = "onnxruntime-gpu" if device.type == "cuda" else "onnxruntime"
    return f"run 'pip uninstall -y onnxruntime onnxruntime-gpu && pip install {package}'"


def require(device: torch.device, with_tensorrt: bool = False) -> ModuleType:
    try:
        import onnxruntime
    except ImportError as error:
        raise CogoError(
            f"ONNX Runtime cannot be imported ({brief(error)}). To mend it, "
            f"{install_advice(device)}."
        ) from error
    provider = _TENSORRT_PROVIDER if with_tensorrt else _PROVIDERS[device.type]
    is_listed = provider in onnxruntime.get_available_providers()
    if not is_listed or (with_tensorrt and device.type != "cuda"):
        raise _no_provider(provider, device)
    return onnxruntime


def _no_provider(provider: str, device: torch.device) -> CogoError:
    remedy = f"Use --device cpu, or {install_advice(device)}."
    if provider == _TENSORRT_PROVIDER:
        remedy = (
            "It needs a CUDA device, onnxruntime-gpu and TensorRT 10: install the ort-tensorrt "
            "extra, or choose another --backend."
        )
    return CogoError(f"ONNX Runtime cannot start its {provider}. {remedy}")


class OnnxSession(Session):
    """On the device's own provider, or with a `tensorrt_profile` on the TensorRT provider."""

    def __init__(
        self, graph: OnnxGraph, device: torch.device, tensorrt_profile: Profile | None = None
    ) -> None:
        self.backend = "onnxruntime-tensorrt" if tensorrt_profile else "onnxruntime"
        self.device, self.path = device, graph.path
        self.inputs, self.outputs = graph.inputs, graph.outputs
        fixed = next((port.shape[0] for port in graph.inputs if port.shape), None)
        # The TensorRT provider would rebuild its engine for a batch outside the profile.
        largest = tensorrt_profile.max_batch if tensorrt_profile else None
        self.batch_range = fixed or 1, fixed or largest
        self._session = _open(graph, device, tensorrt_profile)

    def _run_bound(self, inputs: Sequence[Tensor], outputs: Sequence[str]) -> list[Tensor]:
        place = self.device.type, self.device.index or 0
        if self.device.type == "cuda":
            # ONNX Runtime works on a stream of its own, and waits for it before it returns.
            torch.cuda.current_stream(self.device).synchronize()
        binding = self._session.io_binding()
        try:
            for port, x in zip(self.inputs, inputs, strict=True):
                element_type = int(from_torch_dtype(x.dtype))
                binding.bind_input(port.name, *place, element_type, x.shape, x.data_ptr())
            for name in outputs:
                binding.bind_output(name, *place)
            self._session.run_with_iobinding(binding)
            # Copied on the device: this memory is the binding's, or even an input's.
            return [from_dlpack(value).clone() for value in binding.get_outputs()]
        except Exception as error:
            raise CogoError(
                f"{self.path}: the model failed on an input of shape {list(inputs[0].shape)}: "
                f"{brief(error)}. Check `size` and `layout` in its .toml, or try --batch-size 1."
            ) from error


def _open(graph: OnnxGraph, device: torch.device, tensorrt_profile: Profile | None) -> Any:
    onnxruntime = require(device, with_tensorrt=tensorrt_profile is not None)
    options = onnxruntime.SessionOptions()
    options.log_severity_level = _FATAL_ONLY
    options.intra_op_num_threads = torch.get_num_threads()
    # Threads that spin after a run would take the cores from PyTorch.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    settings = {"device_id": device.index or 0, "use_tf32": 0} if device.type == "cuda" else {}
    providers: list[tuple[str, Any]] = [(_PROVIDERS[device.type], settings)]
    if tensorrt_profile:
        providers.insert(
            0, (_TENSORRT_PROVIDER, _tensorrt_settings(graph, device, tensorrt_profile))
        )
    try:
        session = onnxruntime.InferenceSession(
            graph.path, options, providers=providers, enable_fallback=False
        )
    except Exception as error:
        raise CogoError(
            f"{graph.path}: ONNX Runtime cannot load it: {brief(error)}. "
            "Check that the file is whole, or export the model again with a current opset."
        ) from error
    # When CUDA fails to start, ONNX Runtime runs on the CPU and only logs it.
    if session.get_providers()[0] != providers[0][0]:
        raise _no_provider(providers[0][0], device)
    return session


def _tensorrt_settings(graph: OnnxGraph, device: torch.device, profile: Profile) -> dict[str, Any]:
    # Importing TensorRT loads the libraries that the provider links to.
    tensorrt = tensorrt_library.require(device)
    if tensorrt.__name__ != "tensorrt" or not tensorrt.__version__.startswith("10."):
        raise _no_provider(_TENSORRT_PROVIDER, device)
    os.environ["NVIDIA_TF32_OVERRIDE"] = "0"  # the provider has no option for it
    # The provider never checks whether its cache is stale, so each build gets its own folder.
    key = tensorrt_library.engine_key(tensorrt, graph, device, profile)
    folder = cache_directory() / "onnxruntime-tensorrt" / require(device).__version__ / key
    folder.mkdir(parents=True, exist_ok=True)
    settings = {
        "device_id": device.index or 0,
        # Only what the graph itself holds: the provider's network is not strongly typed.
        "trt_fp16_enable": graph.precision == "fp16",
        "trt_int8_enable": graph.precision == "int8",
        "trt_layer_norm_fp32_fallback": True,
        "trt_engine_cache_enable": True,
        "trt_engine_cache_path": str(folder),
    }
    ranges = profile.ranges(graph.inputs).items()
    for option, end in (("min", 0), ("opt", 1), ("max", 1)) if ranges else ():
        shapes = (f"{name}:{'x'.join(map(str, ends[end]))}" for name, ends in ranges)
        settings[f"trt_profile_{option}_shapes"] = ",".join(shapes)
    return settings
