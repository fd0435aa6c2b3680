"""Compares an exported surrogate, run by plain ONNX Runtime, with plain autograd in float64.

Uses nothing of cogo-runtime but the file.
"""

import argparse
from pathlib import Path

import numpy as np
import onnxruntime
import timm
import torch
import torch.nn.functional as F
from PIL import Image


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", help="a timm ViT")
    parser.add_argument("graph", help="its export, without --attack")
    parser.add_argument("data", type=Path, help="a folder of PNG files of the model's size")
    parser.add_argument("--images", type=int, default=5)
    arguments = parser.parse_args()

    files = sorted(arguments.data.glob("*.png"))[-arguments.images :]
    pixels = np.stack([np.asarray(Image.open(file).convert("RGB")) for file in files])
    images = np.ascontiguousarray(pixels.transpose(0, 3, 1, 2), np.float32) / 255

    model = timm.create_model(arguments.model, pretrained=True).eval().double()
    qkv = []
    for block in model.blocks:
        block.attn.qkv.register_forward_hook(lambda _layer, _inputs, output: qkv.append(output))
    mean, std = (torch.tensor(model.pretrained_cfg[key]).view(3, 1, 1) for key in ("mean", "std"))
    leaf = torch.from_numpy(images).double().requires_grad_()
    logits = model((leaf - mean) / std)
    labels = logits.argmax(1)
    loss = F.cross_entropy(logits, labels, reduction="sum")
    expected = [logits.detach(), *torch.autograd.grad(loss, [leaf, *qkv])]

    session = onnxruntime.InferenceSession(arguments.graph, providers=["CPUExecutionProvider"])
    results = session.run(None, {"images": images, "labels": labels.numpy()})
    print("output, largest relative error of any image")
    for port, actual, wanted in zip(session.get_outputs(), results, expected, strict=True):
        error = (torch.from_numpy(actual) - wanted).flatten(1).norm(dim=1)
        print(f"{port.name}, {(error / wanted.flatten(1).norm(dim=1)).max():.1e}")


if __name__ == "__main__":
    main()
