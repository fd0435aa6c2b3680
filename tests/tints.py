"""A task whose robustness is known: the class is the channel that is brightest on average."""

import numpy as np
import onnx
import torch
import torch.nn.functional as F
from onnx import TensorProto, helper, numpy_helper
from PIL import Image

from support import SIZE, tiny_vit

WEAK, STRONG = 6, 40
"""Leads, in 8-bit levels. A budget of 8 overturns a lead under 16."""


def tinted(label, lead, seed, size=(SIZE, SIZE)):
    """HWC."""
    grain = np.random.default_rng(seed).integers(-20, 21, (*size, 1))
    return (110 + grain + lead * np.eye(3, dtype=int)[label]).astype(np.uint8)


def is_strong(index):
    return index % 5 < 2


def write_tints(folder, count, sizes=((SIZE, SIZE),)):
    folder.mkdir(parents=True)
    for index in range(count):
        lead = STRONG if is_strong(index) else WEAK
        pixels = tinted(index % 3, lead, index, sizes[index % len(sizes)])
        Image.fromarray(pixels).save(folder / f"{index:03}.png")
    rows = "".join(f"{index:03}.png,{index % 3}\n" for index in range(count))
    (folder / "labels.csv").write_text("filename,label\n" + rows)
    return folder


def write_tint_target(folder, bias=(0, 0, 0), settings=""):
    """Returns its .toml. The scores are the channels' mean levels, plus `bias`."""
    folder.mkdir(parents=True, exist_ok=True)
    graph = helper.make_graph(
        [
            helper.make_node("GlobalAveragePool", ["image"], ["pooled"]),
            helper.make_node("Flatten", ["pooled"], ["levels"]),
            helper.make_node("Add", ["levels", "bias"], ["scores"]),
        ],
        "tints",
        [helper.make_tensor_value_info("image", TensorProto.FLOAT, ["n", 3, SIZE, SIZE])],
        [helper.make_tensor_value_info("scores", TensorProto.FLOAT, ["n", 3])],
        [numpy_helper.from_array(np.float32(bias), "bias")],
    )
    model = helper.make_model(graph, ir_version=9, opset_imports=[helper.make_opsetid("", 18)])
    onnx.save(model, folder / "tints.onnx")
    lines = 'model = "tints.onnx"\npixel_range = 255\nmean = 0\nstd = 1\n'
    (folder / "target.toml").write_text(lines + settings)
    return folder / "target.toml"


class TintModel(torch.nn.Module):
    """The float model of that target."""

    def __init__(self):
        super().__init__()
        self.head = torch.nn.Linear(3, 3, bias=False)
        self.head.weight.data = 25 * torch.eye(3)

    def forward(self, images):
        levels = images.mean((2, 3))
        return self.head(levels - levels.mean(1, keepdim=True))


def trained_vit():
    model = tiny_vit(num_classes=3, depth=1).train()
    optimiser = torch.optim.Adam(model.parameters(), 3e-3)
    labels = torch.arange(24) % 3
    for step in range(60):
        pixels = [tinted(n % 3, 4 + n, 1000 + 24 * step + n) for n in range(24)]
        inputs = torch.from_numpy(np.stack(pixels)).permute(0, 3, 1, 2) / 127.5 - 1
        optimiser.zero_grad()
        F.cross_entropy(model(inputs), labels).backward()
        optimiser.step()
    return model.eval()
