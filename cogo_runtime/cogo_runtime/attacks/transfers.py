"""Copies to and from a GPU that leave the host free to queue more work."""

from collections.abc import Sequence

import torch
from torch import Tensor


def upload(values: Tensor, device: torch.device) -> Tensor:
    if values.is_cpu and device.type == "cuda":
        return values.pin_memory().to(device, non_blocking=True)
    return values.to(device)


class Download:
    def __init__(self, tensors: Sequence[Tensor]) -> None:
        self._copies = [each.to("cpu", non_blocking=True) for each in tensors]  # into pinned memory
        device = tensors[0].device
        self._done = (
            torch.cuda.current_stream(device).record_event() if device.type == "cuda" else None
        )

    def result(self) -> list[Tensor]:
        if self._done:
            self._done.synchronize()
        return self._copies
