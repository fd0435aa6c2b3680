"""A loaded graph, whatever runs it: named tensors in, named tensors out."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import torch
from torch import Tensor

Shape = tuple[int, ...]


@dataclass(frozen=True)
class Port:
    """An input or output of a graph. None is a type that we cannot bind, or a free axis."""

    name: str
    dtype: torch.dtype | None
    shape: tuple[int | None, ...]

    def __str__(self) -> str:
        axes = ", ".join("?" if length is None else str(length) for length in self.shape)
        return f"{self.name} {str(self.dtype or 'other').removeprefix('torch.')} [{axes}]"


@dataclass(frozen=True)
class Profile:
    """The shapes that a compiler must prepare for."""

    max_batch: int
    item_shapes: Mapping[str, Shape] = field(default_factory=dict)
    """All but the batch axis, for each input that leaves more than that one free."""

    def ranges(self, inputs: Sequence[Port]) -> dict[str, tuple[Shape, Shape]]:
        """The smallest and largest shape of each input that has a free axis."""
        ranges = {}
        for port in inputs:
            if None in port.shape:
                batch, *axes = port.shape
                item = self.item_shapes.get(port.name) or tuple(n or 1 for n in axes)
                ranges[port.name] = (batch or 1, *item), (batch or self.max_batch, *item)
        return ranges


class Session(ABC):
    backend: str
    device: torch.device
    path: Path
    inputs: Sequence[Port]
    outputs: Sequence[Port]
    batch_range: tuple[int, int | None]

    def run(self, feeds: Mapping[str, Tensor], outputs: Sequence[str]) -> list[Tensor]:
        """Takes any batch size, device and memory layout. The results are on `self.device`."""
        given = [feeds[port.name].detach().to(self.device, port.dtype) for port in self.inputs]
        smallest, largest = self.batch_range
        parts = []
        for batch in zip(*(x.split(largest or len(x)) for x in given), strict=True):
            # Back ends read raw memory, so other strides would give wrong scores and no error.
            bound = [_padded(x, smallest).contiguous() for x in batch]
            results = self._run_bound(bound, outputs)
            count = len(batch[0])
            parts.append([x[:count] for x in results] if count < smallest else results)
        return parts[0] if len(parts) == 1 else [torch.cat(x) for x in zip(*parts, strict=True)]

    def run_all(self, feeds: Mapping[str, Tensor]) -> dict[str, Tensor]:
        names = [port.name for port in self.outputs]
        return dict(zip(names, self.run(feeds, names), strict=True))

    @abstractmethod
    def _run_bound(self, inputs: Sequence[Tensor], outputs: Sequence[str]) -> list[Tensor]:
        """One contiguous tensor for each of `self.inputs`, within `batch_range`."""


def _padded(batch: Tensor, length: int) -> Tensor:
    if len(batch) >= length:
        return batch
    return torch.cat([batch, batch[-1:].expand(length - len(batch), *batch.shape[1:])])
