"""Scoring an ONNX file with ONNX Runtime."""

from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import Any, Literal

import torch
from torch import Tensor

from cogo_engine.errors import CogoError, brief

Layout = Literal["nchw", "nhwc"]

_PROVIDERS = {"cpu": "CPUExecutionProvider", "cuda": "CUDAExecutionProvider"}
_INPUT_TYPES = {
    "tensor(float)": torch.float32,
    "tensor(float16)": torch.float16,
    "tensor(uint8)": torch.uint8,
}
_FATAL_ONLY = 4  # failures reach us as exceptions; the log would only repeat them


def install_advice(device: torch.device) -> str:
    package = "onnxruntime-gpu" if device.type == "cuda" else "onnxruntime"
    return f"run 'pip uninstall -y onnxruntime onnxruntime-gpu && pip install {package}'"


def is_available(device: torch.device) -> bool:
    try:
        require(device)
    except CogoError:
        return False
    return True


def require(device: torch.device) -> ModuleType:
    try:
        import onnxruntime
    except ImportError as error:
        raise CogoError(
            f"ONNX Runtime cannot be imported ({brief(error)}). To mend it, "
            f"{install_advice(device)}."
        ) from error
    if _PROVIDERS[device.type] not in onnxruntime.get_available_providers():
        raise _no_provider(device)
    return onnxruntime


def _no_provider(device: torch.device) -> CogoError:
    return CogoError(
        f"ONNX Runtime cannot start its {_PROVIDERS[device.type]}. "
        f"Use --device cpu, or {install_advice(device)}."
    )


@dataclass(frozen=True)
class ImageInput:
    """A graph's image input. None stands for an axis of free length."""

    name: str
    dtype: torch.dtype
    layout: Layout
    batch: int | None
    channels: int | None
    size: tuple[int, int] | None


class OnnxRunner:
    backend = "onnxruntime"

    def __init__(
        self,
        path: Path,
        device: torch.device,
        layout: Layout | None = None,
        output: str | None = None,
    ) -> None:
        self.device = device
        self._path = path
        self._session = _open_session(path, device)
        self.input = _image_input(self._session, path, layout)
        self.output = _score_output(self._session, path, output)

    def __call__(self, inputs: Tensor) -> Tensor:
        if self.input.layout == "nhwc":
            inputs = inputs.permute(0, 2, 3, 1)
        inputs = inputs.to("cpu", self.input.dtype)
        batch = self.input.batch or len(inputs)
        return torch.cat([self._run_padded(part, batch) for part in inputs.split(batch)])

    def _run_padded(self, inputs: Tensor, batch: int) -> Tensor:
        padded = torch.cat([inputs, inputs.new_zeros(batch - len(inputs), *inputs.shape[1:])])
        try:
            (output,) = self._session.run([self.output], {self.input.name: padded.numpy()})
            return torch.from_numpy(output)[: len(inputs)]
        except Exception as error:
            raise CogoError(
                f"{self._path}: the model failed on an input of shape {list(padded.shape)}: "
                f"{brief(error)}. Check `size` and `layout` in its .toml, or try --batch-size 1."
            ) from error


def _open_session(path: Path, device: torch.device) -> Any:
    onnxruntime = require(device)
    provider = _PROVIDERS[device.type]
    options = onnxruntime.SessionOptions()
    options.log_severity_level = _FATAL_ONLY
    options.intra_op_num_threads = torch.get_num_threads()
    # Threads that spin after a run would take the cores from PyTorch.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    settings = {"device_id": device.index or 0, "use_tf32": 0} if device.type == "cuda" else {}
    try:
        session = onnxruntime.InferenceSession(
            path, options, providers=[(provider, settings)], enable_fallback=False
        )
    except Exception as error:
        raise CogoError(
            f"{path}: ONNX Runtime cannot load it: {brief(error)}. "
            "Check that the file is whole, or export the model again with a current opset."
        ) from error
    # When CUDA fails to start, ONNX Runtime runs on the CPU and only logs it.
    if session.get_providers()[0] != provider:
        raise _no_provider(device)
    return session


def _image_input(session: Any, path: Path, layout: Layout | None) -> ImageInput:
    inputs = session.get_inputs()
    if len(inputs) != 1 or len(inputs[0].shape) != 4 or inputs[0].type not in _INPUT_TYPES:
        found = ", ".join(f"{node.name} {node.type} {node.shape}" for node in inputs)
        raise CogoError(
            f"{path}: its inputs are {found}. "
            "Export it with one four-dimensional float32, float16 or uint8 image input."
        )
    node = inputs[0]
    batch, *axes = (n if isinstance(n, int) and n > 0 else None for n in node.shape)
    if layout is None:
        channels_first, channels_last = axes[0] in (1, 3), axes[2] in (1, 3)
        if channels_first == channels_last:
            raise CogoError(
                f"{path}: the input shape {node.shape} does not show which axis holds the "
                'channels. Set layout = "nchw" or "nhwc" in its .toml.'
            )
        layout = "nchw" if channels_first else "nhwc"
    channels, height, width = axes if layout == "nchw" else (axes[2], axes[0], axes[1])
    size = (height, width) if height and width else None
    return ImageInput(node.name, _INPUT_TYPES[node.type], layout, batch, channels, size)


def _score_output(session: Any, path: Path, wanted: str | None) -> str:
    names = [node.name for node in session.get_outputs()]
    if wanted is None and len(names) == 1:
        return names[0]
    if wanted is None or wanted not in names:
        raise CogoError(
            f"{path}: its outputs are {names}. "
            'Set output = "..." in its .toml to the one that holds the class scores.'
        )
    return wanted
