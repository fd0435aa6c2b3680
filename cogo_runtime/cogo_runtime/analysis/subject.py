"""What every analysis looks at: one surrogate's clean and adversarial images."""

from dataclasses import dataclass

from torch import Tensor


@dataclass(frozen=True)
class Subject:
    """Images are uint8 NCHW at the surrogate's size, and all tensors are on the CPU."""

    surrogate: str
    labels: Tensor
    clean: Tensor
    adversarial: dict[str, Tensor]
    """By attack."""
