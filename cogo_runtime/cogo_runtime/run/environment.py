"""The versions and hardware that a run records."""

import platform
from importlib import metadata

import torch

from cogo_engine.devices import describe_device
from cogo_runtime.version import __version__

_PACKAGES = (
    "torch",
    "timm",
    "transformers",
    "onnx",
    "onnxscript",
    "onnxruntime",
    "onnxruntime-gpu",
    "tensorrt-cu13",
    "tensorrt-cu12",
    "tensorrt-rtx",
    "numpy",
    "pillow",
)


def installed_versions() -> dict[str, str]:
    versions = {"cogo-runtime": __version__, "python": platform.python_version()}
    for package in _PACKAGES:
        for distribution in metadata.distributions(name=package):
            versions.setdefault(package, distribution.version)
    return versions


def describe_environment(device: torch.device) -> dict[str, str]:
    return installed_versions() | {"system": platform.system(), "device": describe_device(device)}
