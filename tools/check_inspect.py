"""Wraps one network in many input conventions, and checks that `cogo inspect` recovers each.

The network is an ONNX file from float32 NCHW RGB, with ImageNet's statistics, to logits.
"""

import argparse
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path
from time import perf_counter

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

import cogo_runtime as cogo

MEAN, STD = (123.675, 116.28, 103.53), (58.395, 57.12, 57.375)
CAFFE = 123.68, 116.779, 103.939


@dataclass(frozen=True)
class Wrapping:
    """Statistics are for pixels in 0 to 255, in the order of `channels`."""

    mean: tuple[float, ...] = (0,)
    std: tuple[float, ...] = (1,)
    channels: str = "rgb"
    layout: str = "nchw"
    input_type: int = TensorProto.FLOAT
    softmax: bool = False
    class_offset: int = 0


WRAPPINGS = {
    "imagenet": Wrapping(MEAN, STD),
    "imagenet-bgr": Wrapping(MEAN[::-1], STD[::-1], "bgr"),
    "unit": Wrapping(std=(255,)),
    "unit-bgr-fp16": Wrapping(std=(255,), channels="bgr", input_type=TensorProto.FLOAT16),
    "signed-nhwc-1001": Wrapping((127.5,), (127.5,), layout="nhwc", softmax=True, class_offset=1),
    "signed-128": Wrapping((128,), (128,)),
    "raw": Wrapping(),
    "uint8-bgr-nhwc": Wrapping(channels="bgr", layout="nhwc", input_type=TensorProto.UINT8),
    "caffe": Wrapping(CAFFE[::-1], channels="bgr", softmax=True),
    "caffe-rgb": Wrapping(CAFFE),
    "caffe-0.017": Wrapping(CAFFE[::-1], (1 / 0.017,), "bgr"),
    "clip": Wrapping((122.771, 116.746, 104.094), (68.501, 66.632, 70.323)),
}


def wrap(source: Path, wrapping: Wrapping, size: int, out: Path) -> None:
    model = onnx.load(source)
    graph = model.graph
    weights = {tensor.name for tensor in graph.initializer}
    (inner,) = (each for each in graph.input if each.name not in weights)

    def constant(name: str, values: object, dtype: type = np.float32) -> str:
        graph.initializer.append(numpy_helper.from_array(np.asarray(values, dtype), name))
        return name

    def chain(start: str, end: str, steps: list[tuple[str, list[str], dict]]) -> list:
        names = [start, *(f"{end}_{n}" for n in range(1, len(steps))), end]
        return [
            helper.make_node(kind, [names[n], *more], [names[n + 1]], **attributes)
            for n, (kind, more, attributes) in enumerate(steps)
        ]

    def planes(name: str, values: tuple[float, ...]) -> list[str]:
        return [constant(f"wrap_{name}", np.reshape(values, (-1, 1, 1)))]

    is_nhwc = wrapping.layout == "nhwc"
    order = [2, 1, 0] if wrapping.channels == "bgr" else [0, 1, 2]
    before = [
        ("Cast", [], {"to": TensorProto.FLOAT}),
        ("Transpose", [], {"perm": [0, 3, 1, 2] if is_nhwc else [0, 1, 2, 3]}),
        ("Mul", planes("outer_std", wrapping.std), {}),
        ("Add", planes("outer_mean", wrapping.mean), {}),
        ("Gather", [constant("wrap_order", order, np.int64)], {"axis": 1}),
        ("Sub", planes("mean", MEAN), {}),
        ("Div", planes("std", STD), {}),
    ]
    after = [
        ("Softmax" if wrapping.softmax else "Identity", [], {}),
        ("Pad", [constant("wrap_pads", [0, wrapping.class_offset, 0, 0], np.int64)], {}),
    ]
    nodes = [
        *chain("pixels", inner.name, before),
        *graph.node,
        *chain(graph.output[0].name, "scores", after),
    ]
    shape = ["n", size, size, 3] if is_nhwc else ["n", 3, size, size]
    wrapped = helper.make_graph(
        nodes,
        "wrapped",
        [helper.make_tensor_value_info("pixels", wrapping.input_type, shape)],
        [helper.make_tensor_value_info("scores", TensorProto.FLOAT, ["n", "classes"])],
        graph.initializer,
    )
    onnx.save(helper.make_model(wrapped, ir_version=10, opset_imports=model.opset_import), out)


def matches(settings: dict, wrapping: Wrapping) -> bool:
    """To within 2% of the input's range."""
    pixels, scale = np.array([[0], [255]]), settings.get("pixel_range", 255) / 255
    found = (pixels * scale - np.array(settings.get("mean", 0))) / np.array(settings.get("std", 1))
    true = (pixels - np.array(wrapping.mean)) / np.array(wrapping.std)
    keys = "channels", "layout", "class_offset"
    return (
        bool((abs(found - true) <= 0.02 * (true[1] - true[0])).all())
        and all(settings[key] == getattr(wrapping, key) for key in keys)
        and settings["crop"] == 1
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("--data", required=True)
    parser.add_argument("--skip", type=int, default=0)
    parser.add_argument("--limit", type=int)
    parser.add_argument("--size", type=int, default=224)
    parser.add_argument("--only", nargs="+", choices=WRAPPINGS, default=list(WRAPPINGS))
    options = parser.parse_args()
    missed = 0
    with tempfile.TemporaryDirectory() as folder:
        for name in options.only:
            wrapping, file = WRAPPINGS[name], Path(folder, "model.onnx")
            wrap(options.model, wrapping, options.size, file)
            start = perf_counter()
            found = cogo.inspect(
                file, options.data, skip=options.skip, limit=options.limit, progress=False
            )
            chosen, *others = found.ranking
            rivals = [row for row in others if row.verdict == "not ruled out"]
            result = "recovered"
            if not matches(chosen.settings, wrapping):
                is_named = any(matches(row.settings, wrapping) for row in rivals)
                result, missed = (
                    ("named as a rival", missed) if is_named else ("MISSED", missed + 1)
                )
            print(
                f"{name}: {result}; chose {chosen.name}; {chosen.right}/{chosen.images} right; "
                f"{found.passes} passes in {perf_counter() - start:.0f} s; not ruled out: "
                + "; ".join(f"{row.name} ({row.behind:.1f})" for row in rivals),
                flush=True,
            )
    sys.exit(1 if missed else 0)


if __name__ == "__main__":
    main()
