"""SHA-256 identities of settings, files and weights."""

import hashlib
import json
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from torch import Tensor, nn


def hash_values(*values: object) -> str:
    return hashlib.sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()


def hash_file(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def hash_weights(module: "nn.Module") -> str:
    """Hashes tensor values but not their names, so wrapping a model keeps its hash."""
    import torch

    digest = hashlib.sha256()
    for tensor in _weights(module):
        digest.update(f"{tensor.dtype}{tuple(tensor.shape)}".encode())
        digest.update(tensor.detach().cpu().contiguous().view(-1).view(torch.uint8).numpy().data)
    return digest.hexdigest()


def hash_unordered(module: "nn.Module") -> str:
    """Ignores how the values are arranged, so that a port to another library keeps its hash."""
    import numpy as np

    total = parity = 0
    for tensor in _weights(module):
        bits = tensor.detach().cpu().float().numpy().view(np.uint32)
        total += int(bits.sum(dtype=np.uint64))
        parity ^= int(np.bitwise_xor.reduce(bits, axis=None))
    return hash_values(total, parity)


def _weights(module: "nn.Module") -> "list[Tensor]":
    statistics = (buffer for name, buffer in module.named_buffers() if "running_" in name)
    return [*module.parameters(), *statistics]


def hash_model(module: "nn.Module", weights_hash: str) -> str:
    """Adds what else shapes a model's answers: its layers, their settings and its buffers."""
    settings = [
        {key: value for key, value in vars(layer).items() if isinstance(value, int | float | str)}
        for layer in module.modules()
    ]
    layers = [type(layer).__qualname__ for layer in module.modules()]
    buffers = [
        hashlib.sha256(buffer.detach().cpu().double().numpy().tobytes()).hexdigest()
        for buffer in module.buffers()
    ]
    return hash_values(weights_hash, layers, settings, buffers)
