"""Finds TensorRT and builds plans. Versions 10, 11 and RTX all take this one path."""

import platform
from collections import deque
from functools import cache
from types import ModuleType
from typing import Any

import torch

from cogo_engine.devices import describe_device, made_current
from cogo_engine.errors import CogoError, brief
from cogo_engine.hashing import hash_values
from cogo_engine.onnx_graph import OnnxGraph
from cogo_engine.session import Profile

_OLDEST = 10
# TF32 is on by default, and would round an fp32 graph's products to 10 bits.
_CLEARED_FLAGS = ("TF32",)


def load() -> ModuleType:
    try:
        try:
            import tensorrt
        except ModuleNotFoundError:
            import tensorrt_rtx as tensorrt
    except (ImportError, OSError) as error:
        raise CogoError(
            f"TensorRT cannot be imported ({brief(error)}). Run 'pip install tensorrt-cu13', or "
            "for a GeForce or RTX card 'pip install tensorrt-rtx'."
        ) from error
    if int(tensorrt.__version__.partition(".")[0]) < _OLDEST and not is_rtx(tensorrt):
        raise CogoError(f"TensorRT {tensorrt.__version__} is too old. Install {_OLDEST} or later.")
    return tensorrt


def is_rtx(tensorrt: ModuleType) -> bool:
    return tensorrt.__name__ == "tensorrt_rtx"


def require(device: torch.device) -> ModuleType:
    """TensorRT, ready to run engines on this device."""
    if device.type != "cuda":
        raise CogoError(
            "TensorRT runs only on a CUDA device, and this is the CPU. Use a GPU, or the ONNX "
            "file with --backend onnxruntime."
        )
    return load()


def describe_platform(tensorrt: ModuleType, device: torch.device) -> dict[str, str]:
    """All that a plan is tied to."""
    gpu = "no GPU"
    if device.type == "cuda":
        major, minor = torch.cuda.get_device_capability(device)
        gpu = f"{describe_device(device)} (compute capability {major}.{minor})"
    return {
        "tensorrt": f"{tensorrt.__name__} {tensorrt.__version__}",
        "gpu": gpu,
        "system": f"{platform.system()} {platform.machine()}",
        "cuda": f"CUDA {(torch.version.cuda or 'none').partition('.')[0]}",
    }


def engine_key(
    tensorrt: ModuleType, graph: OnnxGraph, device: torch.device, profile: Profile
) -> str:
    """The optimisation level and workspace are TensorRT's defaults, which its version fixes."""
    made_for = describe_platform(tensorrt, device)
    shapes = profile.ranges(graph.inputs)
    return hash_values(graph.content_hash, made_for, shapes, _CLEARED_FLAGS)[:32]


@cache
def logger(tensorrt: ModuleType) -> Any:
    """TensorRT reports a failure by returning None, and gives the cause only to its one logger."""

    class Logger(tensorrt.ILogger):  # type: ignore[misc, name-defined]
        def __init__(self) -> None:
            tensorrt.ILogger.__init__(self)
            self.errors: deque[str] = deque(maxlen=20)

        def log(self, severity: Any, message: str) -> None:
            if int(severity) <= int(tensorrt.ILogger.Severity.ERROR):
                self.errors.append(message)

    return Logger()


def take_errors(tensorrt: ModuleType) -> str:
    """What TensorRT logged since the last call."""
    errors = logger(tensorrt).errors
    text = "; ".join(errors)
    errors.clear()
    return brief(RuntimeError(text or "it gave no cause"))


def build_plan(
    tensorrt: ModuleType, graph: OnnxGraph, device: torch.device, profile: Profile
) -> memoryview:
    """The graph's own types set the precision, as TensorRT 11 has no other way."""
    take_errors(tensorrt)

    def failure(step: str, cause: str) -> CogoError:
        advice = "Use it with --backend onnxruntime"
        if graph.precision == "int8":
            advice += ", or make symmetric Q/DQ with 'cogo export target --precision int8'"
        return CogoError(f"{graph.path}: TensorRT cannot {step}: {cause}. {advice}.")

    with made_current(device):
        try:
            builder = tensorrt.Builder(logger(tensorrt))
        except TypeError as error:  # how its bindings report a null builder
            raise failure("start", take_errors(tensorrt)) from error
        flags = 1 << int(tensorrt.NetworkDefinitionCreationFlag.STRONGLY_TYPED)
        network = builder.create_network(flags)
        parser = tensorrt.OnnxParser(network, logger(tensorrt))
        # From the file, so that it finds external weights.
        if not parser.parse_from_file(str(graph.path)):
            logged = take_errors(tensorrt)
            cause = brief(RuntimeError(parser.get_error(0).desc())) if parser.num_errors else logged
            raise failure("read it", cause)
        config = builder.create_builder_config()
        for flag in _CLEARED_FLAGS:
            config.clear_flag(getattr(tensorrt.BuilderFlag, flag))
        if ranges := profile.ranges(graph.inputs):
            shapes = builder.create_optimization_profile()
            for name, (smallest, largest) in ranges.items():
                shapes.set_shape(name, smallest, largest, largest)
            config.add_optimization_profile(shapes)
        plan = builder.build_serialized_network(network, config)
    if plan is None:
        raise failure("build it", take_errors(tensorrt))
    return memoryview(plan)
