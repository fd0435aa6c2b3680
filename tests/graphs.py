"""One linear classifier as ONNX, under any of the conventions that other people's files follow."""

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from support import CLASSES, make_images

PIXELS = make_images(7)
WEIGHTS = np.random.default_rng(0).normal(size=(3, 32, 32, CLASSES)).astype(np.float32) / 50
MEAN, STD = np.float32([0.4, 0.5, 0.3]), np.float32([0.2, 0.3, 0.25])
STATISTICS = "mean = [0.4, 0.5, 0.3]\nstd = [0.2, 0.3, 0.25]\n"


def normalised(pixels):
    return (pixels.numpy() / np.float32(255) - MEAN[:, None, None]) / STD[:, None, None]


def linear_scores(pixels):
    return np.einsum("nchw,chwk->nk", normalised(pixels), WEIGHTS)


def write_toml(folder, text):
    (folder / "target.toml").write_text(text)
    return folder / "target.toml"


def write_linear_onnx(
    folder,
    nhwc=False,
    bgr=False,
    raw=False,
    half=False,
    batch="n",
    free_size=False,
    background=False,
    outputs=1,
    ending="logits",
    **saving,
):
    weights, bias = WEIGHTS, np.zeros(CLASSES, np.float32)
    if raw:
        bias = -np.einsum("c,chwk->k", MEAN / STD, weights)
        weights = weights / (255 * STD[:, None, None, None])
    weights = weights[::-1] if bgr else weights
    weights = weights.transpose(1, 2, 0, 3) if nhwc else weights
    shape = [
        batch,
        *(f"axis{n}" if free_size and x == 32 else x for n, x in enumerate(weights.shape[:3])),
    ]
    weights = weights.reshape(-1, CLASSES)
    if background:
        weights, bias = np.pad(weights, ((0, 0), (1, 0))), np.pad(bias, (1, 0))
    last, output_type = {
        "logits": (helper.make_node("Identity", ["logits"], ["scores"]), TensorProto.FLOAT),
        "softmax": (helper.make_node("Softmax", ["logits"], ["scores"]), TensorProto.FLOAT),
        "class": (helper.make_node("ArgMax", ["logits"], ["scores"], axis=1), TensorProto.INT64),
        "quantised": (
            helper.make_node("QuantizeLinear", ["logits", "step", "zero"], ["scores"]),
            TensorProto.UINT8,
        ),
    }[ending]
    constants = {"weights": weights, "bias": bias}
    if ending == "quantised":
        constants |= {"step": np.array(0.05, np.float32), "zero": np.array(128, np.uint8)}
    input_type = TensorProto.UINT8 if raw else TensorProto.FLOAT16 if half else TensorProto.FLOAT
    graph = helper.make_graph(
        [
            helper.make_node("Cast", ["image"], ["floats"], to=TensorProto.FLOAT),
            helper.make_node("Flatten", ["floats"], ["flat"]),
            helper.make_node("Gemm", ["flat", "weights", "bias"], ["logits"]),
            last,
        ],
        "linear",
        [helper.make_tensor_value_info("image", input_type, shape)],
        [
            helper.make_tensor_value_info("flat", TensorProto.FLOAT, None),
            helper.make_tensor_value_info("scores", output_type, None),
        ][-outputs:],
        [numpy_helper.from_array(array, name) for name, array in constants.items()],
    )
    model = helper.make_model(graph, ir_version=9, opset_imports=[helper.make_opsetid("", 18)])
    onnx.save(model, folder / "linear.onnx", **saving)
    return folder / "linear.onnx"
