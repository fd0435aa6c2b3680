"""The text of `cogo doctor`."""

import torch

from cogo_engine import backends, onnx_session, tensorrt_library
from cogo_engine.cache import cache_directory
from cogo_engine.devices import describe_device, resolve_device
from cogo_engine.errors import CogoError
from cogo_runtime.run.environment import installed_versions
from cogo_runtime.surrogate.precision import int8_weights, resolve_precision


def diagnose() -> str:
    versions = installed_versions()
    devices = [torch.device("cpu")]
    devices += [torch.device("cuda", index) for index in range(torch.cuda.device_count())]
    chosen = resolve_device("auto")
    sections = {
        "Versions": [f"{name} {version}" for name, version in versions.items()],
        "Devices": [f"{device}: {describe_device(device)}" for device in devices],
        "What auto means here": [
            f"--device {chosen}",
            f"--precision {_precisions(chosen)}",
            f"--backend {backends.automatic(chosen)}",
        ],
        "Exported graphs and engines (set COGO_CACHE to move them; safe to delete)": [
            str(cache_directory())
        ],
        "Gaps": _gaps(versions, chosen) or ["none"],
    }
    return "\n".join(
        f"{title}\n" + "\n".join(f"  {line}" for line in lines) for title, lines in sections.items()
    )


def _precisions(device: torch.device) -> str:
    usual, models = resolve_precision("auto", device), int8_weights(device).values()
    return f"{usual}, or int8 for {' and '.join(models)}" if models else usual


def _gaps(versions: dict[str, str], device: torch.device) -> list[str]:
    gaps = []
    if device.type != "cuda":
        remedy = (
            "check its driver with nvidia-smi"
            if torch.version.cuda
            else "install a CUDA build of PyTorch from pytorch.org"
        )
        gaps.append(f"No CUDA device, so attacks run on the CPU. If there is a GPU, {remedy}.")
    if "onnxruntime" in versions and "onnxruntime-gpu" in versions:
        gaps.append(
            "onnxruntime and onnxruntime-gpu overwrite each other's files, and both are installed. "
            f"To mend it, {onnx_session.install_advice(device)}."
        )
    for library in (onnx_session, tensorrt_library) if device.type == "cuda" else (onnx_session,):
        try:
            library.require(device)
        except CogoError as error:
            gaps.append(str(error))
    return gaps
