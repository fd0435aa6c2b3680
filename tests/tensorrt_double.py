"""Stands in for TensorRT: reads the bound pointers, and computes with ONNX Runtime on the CPU.

Like TensorRT, it reports a failure by logging it and returning None or False.
"""

import ctypes
import json
import math
from enum import IntEnum
from types import ModuleType, SimpleNamespace

import numpy as np
import onnx
import onnxruntime
import torch

DataType = IntEnum("DataType", "FLOAT HALF UINT8 INT64")
TensorIOMode = IntEnum("TensorIOMode", "INPUT OUTPUT")
TensorFormat = IntEnum("TensorFormat", "LINEAR CHW4")
TensorLocation = IntEnum("TensorLocation", "DEVICE HOST")
BuilderFlag = IntEnum("BuilderFlag", "TF32")
NetworkDefinitionCreationFlag = IntEnum("NetworkDefinitionCreationFlag", "STRONGLY_TYPED")

_TYPES = {
    "tensor(float)": (DataType.FLOAT, np.float32),
    "tensor(float16)": (DataType.HALF, np.float16),
    "tensor(uint8)": (DataType.UINT8, np.uint8),
    "tensor(int64)": (DataType.INT64, np.int64),
}


class ILogger:
    Severity = IntEnum("Severity", "INTERNAL_ERROR ERROR WARNING", start=0)


class IOptimizationProfile:
    def __init__(self):
        self._shapes = {}

    def set_shape(self, name, smallest, usual, largest):
        self._shapes[name] = smallest, usual, largest


class IBuilderConfig:
    def __init__(self):
        self._flags, self._shapes = {BuilderFlag.TF32}, {}

    def clear_flag(self, flag):
        self._flags.discard(flag)

    def add_optimization_profile(self, profile):
        self._shapes = profile._shapes


class OnnxParser:
    def __init__(self, network, logger):
        self._network = network

    def parse_from_file(self, path):
        self._network.model = onnx.load(path)
        return True


class Builder:
    def __init__(self, library, logger):
        self._library = library

    def create_network(self, flags):
        assert flags == 1 << NetworkDefinitionCreationFlag.STRONGLY_TYPED
        return SimpleNamespace()

    def create_builder_config(self):
        return IBuilderConfig()

    def create_optimization_profile(self):
        return IOptimizationProfile()

    def build_serialized_network(self, network, config):
        assert not config._flags
        self._library.builds += 1
        model = network.model.SerializeToString().hex()
        return b"ftrt" + json.dumps([self._library.__version__, config._shapes, model]).encode()


class Runtime:
    def __init__(self, library, logger):
        self._library, self._logger = library, logger

    def deserialize_cuda_engine(self, plan):
        try:
            version, shapes, model = json.loads(bytes(plan[4:]))
        except ValueError:
            version = None
        if version != self._library.__version__:
            return self._logger.log(ILogger.Severity.ERROR, "Version tag does not match")
        return ICudaEngine(self._library, bytes.fromhex(model), shapes)


class ICudaEngine:
    def __init__(self, library, model, shapes):
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = 1, 3
        self._library, self._shapes = library, shapes
        self._session = onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])
        self._inputs = [node.name for node in self._session.get_inputs()]
        nodes = *self._session.get_outputs(), *self._session.get_inputs()
        self._nodes = {node.name: node for node in nodes}

    @property
    def num_io_tensors(self):
        return len(self._nodes)

    def get_tensor_name(self, index):
        return list(self._nodes)[index]

    def get_tensor_mode(self, name):
        return TensorIOMode.INPUT if name in self._inputs else TensorIOMode.OUTPUT

    def get_tensor_dtype(self, name):
        return _TYPES[self._nodes[name].type][0]

    def get_tensor_format(self, name):
        return self._library.tensor_format

    def get_tensor_location(self, name):
        return TensorLocation.DEVICE

    def get_tensor_shape(self, name):
        return [n if isinstance(n, int) else -1 for n in self._nodes[name].shape]

    def get_tensor_profile_shape(self, name, profile):
        return self._shapes[name]

    def create_execution_context(self):
        return IExecutionContext(self)


class IExecutionContext:
    def __init__(self, engine):
        self._engine, self._shapes, self._addresses, self._output_shapes = engine, {}, {}, {}

    def set_input_shape(self, name, shape):
        fixed = [self._engine.get_tensor_shape(name)] * 3
        low, _, high = self._engine._shapes.get(name, fixed)
        self._shapes[name] = shape
        return all(a <= n <= b for a, n, b in zip(low, shape, high, strict=True))

    def get_tensor_shape(self, name):
        key = str(self._shapes)
        if key not in self._output_shapes:
            blank = {n: np.zeros(shape, self._dtype(n)) for n, shape in self._shapes.items()}
            self._output_shapes[key] = {n: x.shape for n, x in self._compute(blank).items()}
        return self._output_shapes[key][name]

    def set_tensor_address(self, name, address):
        self._addresses[name] = address
        return True

    def execute_async_v3(self, stream):
        library = self._engine._library
        on_gpu = library.device.type == "cuda"
        assert stream or not on_gpu, "the default stream would synchronise the device"
        with torch.cuda.stream(torch.cuda.ExternalStream(stream) if on_gpu else None):
            feeds = {name: self._memory(name, s).cpu().numpy() for name, s in self._shapes.items()}
            results = {
                name: torch.from_numpy(library.distort(result)).to(library.device)
                for name, result in self._compute(feeds).items()
            }
            if on_gpu:  # so that a caller which does not wait reads too early
                torch.cuda._sleep(20_000_000)
            for name, result in results.items():
                self._memory(name, result.shape).copy_(result)
        self._addresses.clear()
        return True

    def _dtype(self, name):
        return np.dtype(_TYPES[self._engine._nodes[name].type][1])

    def _compute(self, feeds):
        names = [name for name in self._engine._nodes if name not in feeds]
        return dict(zip(names, self._engine._session.run(names, feeds), strict=True))

    def _memory(self, name, shape):
        """A tensor over the bound address."""
        dtype, address = self._dtype(name), self._addresses[name]
        if self._engine._library.device.type == "cuda":
            layout = {"shape": tuple(shape), "typestr": dtype.str, "data": (address, False)}
            pointer = SimpleNamespace(__cuda_array_interface__=layout | {"version": 2})
            return torch.as_tensor(pointer, device="cuda")
        raw = (ctypes.c_char * (math.prod(shape) * dtype.itemsize)).from_address(address)
        return torch.from_numpy(np.frombuffer(raw, dtype).reshape(shape))


ENUMS = (DataType, TensorIOMode, TensorFormat, TensorLocation, BuilderFlag)
ENUMS += (NetworkDefinitionCreationFlag,)
CLASSES = (ILogger, IOptimizationProfile, IBuilderConfig, OnnxParser, Builder, Runtime)
CLASSES += (ICudaEngine, IExecutionContext)


def make_library(device):
    """Tests may set `distort`, `tensor_format` and `__version__`, and read `builds`."""
    library = ModuleType("tensorrt")
    vars(library).update({each.__name__: each for each in (*ENUMS, *CLASSES)})
    library.Builder = lambda logger: Builder(library, logger)
    library.Runtime = lambda logger: Runtime(library, logger)
    library.__version__, library.device, library.builds = "11.0.0", device, 0
    library.tensor_format, library.distort = TensorFormat.LINEAR, lambda result: result
    return library
