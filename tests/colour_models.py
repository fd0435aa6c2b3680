"""A classifier of colours, which is right only under the convention that it was built for."""

from itertools import product

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

# 18 classes. Mid greys make the scale matter, and the uneven levels the channel order.
COLOURS = np.array(list(product((60, 130, 200), (70, 120, 170), (80, 150))), np.float32)
GREYS = np.repeat(np.float32([[20], [70], [120], [170], [220]]), 3, axis=1)
IMAGENET = {"mean": (123.675, 116.28, 103.53), "std": (58.395, 57.12, 57.375)}
SIDE = 68  # just too large for the conventions of small images


def colour_images(count=108, colours=COLOURS, side=SIDE):
    labels = np.arange(count) % len(colours)
    tints = colours[labels] + np.random.default_rng(0).normal(0, 8, (count, 1))
    pixels = tints.clip(0, 255).astype(np.uint8)[:, None, None]
    return np.broadcast_to(pixels, (count, side, side, 3)).copy(), labels


def write_data(folder, pixels=None, labels=None):
    if pixels is None:
        pixels, labels = colour_images()
    np.savez(folder / "data.npz", images=pixels, labels=labels)
    return folder / "data.npz"


def write_model(
    path,
    mean=(0,),
    std=(1,),
    channels="rgb",
    layout="nchw",
    input_type=TensorProto.FLOAT,
    shape=None,
    ending="logits",
    outputs=("scores",),
    colours=COLOURS,
    background=False,
    sharpness=1 / 500,
    centre=None,
    metadata=None,
):
    """Scores the nearest of `colours`. Statistics are for 0 to 255, in the order of `channels`.

    With a `centre`, it looks only at that range of rows and columns.
    """
    colours = {"rgb": colours, "bgr": colours[:, ::-1], "grey": colours[:, :1]}[channels]
    weights = 2 * sharpness * colours * std
    bias = sharpness * (2 * colours * mean - colours**2).sum(1)
    if background:
        weights, bias = np.pad(weights, ((1, 0), (0, 0))), np.pad(bias, (1, 0))
    start, end = centre or (0, 10_000)
    constants = {
        "weights": np.float32(weights.T),
        "bias": np.float32(bias),
        "step": np.float32(1 / 256),
        "zero": np.uint8(0),
        "starts": np.int64([start, start]),
        "ends": np.int64([end, end]),
        "axes": np.int64([2, 3]),
    }
    node = helper.make_node
    order = [0, 3, 1, 2] if layout == "nhwc" else [0, 1, 2, 3]
    nodes = [
        node("Cast", ["image"], ["floats"], to=TensorProto.FLOAT),
        node("Transpose", ["floats"], ["planes"], perm=order),
        node("Slice", ["planes", "starts", "ends", "axes"], ["part"]),
        node("ReduceMean", ["part", "axes"], ["features"], keepdims=0),
        node("Gemm", ["features", "weights", "bias"], ["logits"]),
        node("Softmax", ["logits"], ["softmax"]),
        node("QuantizeLinear", ["softmax", "step", "zero"], ["quantised"]),
        node("ArgMax", ["logits"], ["class"], axis=1),
        node("Identity", [ending], ["scores"]),
    ]
    types = {"quantised": TensorProto.UINT8, "class": TensorProto.INT64}
    types["scores"] = types.get(ending, TensorProto.FLOAT)
    depth = colours.shape[1]
    shape = shape or ((SIDE, SIDE, depth) if layout == "nhwc" else (depth, SIDE, SIDE))
    graph = helper.make_graph(
        nodes,
        "colours",
        [helper.make_tensor_value_info("image", input_type, ["n", *shape])],
        [helper.make_tensor_value_info(x, types.get(x, TensorProto.FLOAT), None) for x in outputs],
        [numpy_helper.from_array(np.asarray(array), name) for name, array in constants.items()],
    )
    model = helper.make_model(graph, ir_version=9, opset_imports=[helper.make_opsetid("", 18)])
    helper.set_model_props(model, metadata or {})
    path.parent.mkdir(parents=True, exist_ok=True)
    onnx.save(model, path)
    return path
