"""Times scoring on each back end and precision, beside eager PyTorch and the bare runtime.

The contenders take turns, and each figure is the median of the rounds.
"""

import argparse
import statistics
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from time import perf_counter

import onnxruntime
import timm
import torch
from PIL import Image

import cogo_runtime as cogo
from cogo_engine import backends
from cogo_engine.devices import describe_device, resolve_device
from cogo_engine.parity import probe_images
from cogo_runtime.models.spec import resolve_spec
from cogo_runtime.models.targets import open_target

PRECISIONS = ("fp32", "fp16", "int8")


def stand_ins(name: str, folder: Path) -> tuple[str, Path]:
    """Random weights and images, which take as long as real ones."""
    (folder / "images").mkdir()
    for index, image in enumerate(probe_images(4, (224, 224))):
        Image.fromarray(image.permute(1, 2, 0).numpy()).save(folder / "images" / f"{index}.png")
    timm.models.save_for_hf(timm.create_model(name), folder, safe_serialization=True)
    return str(folder), folder / "images"


def bare_session(path: Path) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    return onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])


def seconds(call: Callable[[], object]) -> float:
    """Of one call, after another one has let the last contender's threads come to rest."""
    start = perf_counter()
    call()
    first = perf_counter() - start
    repeats = int(0.5 / first)
    start = perf_counter()
    for _ in range(repeats):
        call()
    return (perf_counter() - start) / repeats if repeats else first


def compare(name: str, arguments: argparse.Namespace, folder: Path) -> None:
    device = resolve_device(arguments.device)
    model, data = stand_ins(name, folder) if arguments.data is None else (name, arguments.data)
    eager = open_target(resolve_spec(model), "torch", arguments.device)
    targets, bare = {"torch fp32": eager}, {}
    available = backends.compiled_backends(device)
    for precision in arguments.precision or PRECISIONS if available else ():
        path = cogo.export_target(model, folder / f"{precision}.onnx", precision, data=data)
        for backend in available:
            targets[f"{backend} {precision}"] = open_target(
                resolve_spec(path), backend, str(device)
            )
        if device.type == "cpu":
            bare[f"onnxruntime {precision}"] = bare_session(path)

    for batch in (1, 32):
        pixels = probe_images(batch, eager.preprocessing.size)
        feeds = {"inputs": eager.preprocessing(pixels, torch.device("cpu")).numpy()}
        calls = {label: partial(target, pixels) for label, target in targets.items()}
        calls |= {f"bare {label}": partial(each.run, None, feeds) for label, each in bare.items()}
        rounds = [{k: seconds(call) for k, call in calls.items()} for _ in range(arguments.rounds)]
        for label in targets:
            speed = batch / statistics.median(each[label] for each in rounds)
            gain = statistics.median(each["torch fp32"] / each[label] for each in rounds)
            line = f"{name}, batch {batch}, {label}: {speed:.1f} images/s, {gain:.2f}x eager"
            if label in bare:
                extra = statistics.median(x[label] / x[f"bare {label}"] for x in rounds) - 1
                line += f", {extra:+.1%} over the bare runtime"
            print(line, flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", action="append", help="default: ResNet-50 and ViT-B/16")
    parser.add_argument("--precision", action="append", choices=PRECISIONS)
    parser.add_argument("--data", type=Path, help="without it, weights and images are random")
    parser.add_argument("--device", default="auto")
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    print(describe_device(resolve_device(arguments.device)), onnxruntime.__version__)
    for name in arguments.model or ("resnet50", "vit_base_patch16_224"):
        with tempfile.TemporaryDirectory() as scratch:
            compare(name, arguments, Path(scratch))


if __name__ == "__main__":
    main()
