"""Checks that two back ends run the same model."""

from collections.abc import Callable, Mapping, Sequence
from functools import cache

import torch
import torch.nn.functional as F
from torch import Tensor

from cogo_engine.errors import CogoError
from cogo_engine.target import Target

# Of the spread of an image's scores. Reordered fp32 sums give about 1e-6.
SCORE_TOLERANCE = 1e-3
_TIE = 1e-4
# Each runtime rounds fp16 and int8 in its own way, which moves images near a class boundary.
_ROUNDED_SHARE = 0.1
_ROUNDED_TOLERANCE = 0.5  # of the length of the centred scores, on the median image
# Of a gradient's length. Rounding can tip a rule's threshold, so one image in three may be further.
_GRADIENT_TOLERANCE, _TIPPED_TOLERANCE = 1e-3, 0.1
_NUDGE = 2e-7  # a few of float32's steps in [0, 1]

Tensors = Mapping[str, Tensor]


def batch_sizes(full: int) -> list[int]:
    """One image, a full batch and a ragged one."""
    return list(dict.fromkeys([1, full, (full // 2) | 1 if full > 4 else max(1, full - 1)]))


def score_at_batch(score: Callable[[Tensor], Tensor], images: Tensor, batch: int) -> Tensor:
    """Fills the last batch with repeats, so that every call has exactly this size."""
    calls = -(-len(images) // batch)
    order = torch.arange(calls * batch) % len(images)
    return torch.cat([score(images[part]) for part in order.split(batch)])[: len(images)]


def probe_images(count: int, size: tuple[int, int]) -> Tensor:
    """Smooth colour fields keep activations closer to a photograph's than white noise does."""
    coarse = torch.rand(count, 3, 12, 12, generator=torch.Generator().manual_seed(0))
    return (F.interpolate(coarse, size, mode="bilinear") * 255).byte()


def check_parity(
    candidate: Target, reference: Target, images: Tensor, batches: Sequence[int]
) -> None:
    """An fp32 model must give the same scores, and the same decisions but for ties."""
    expected = torch.cat([reference(part) for part in images.split(max(batches))])
    description = candidate.describe()
    for batch in batches:
        actual = score_at_batch(candidate, images, batch)
        if fault := _fault(actual, expected, description["precision"] == "fp32"):
            raise CogoError(
                f"{description['backend']} and {reference.describe()['backend']} give {fault} "
                f"at batch size {batch}"
            )


def _fault(actual: Tensor, expected: Tensor, is_exact: bool) -> str | None:
    if actual.shape != expected.shape:
        return "different numbers of classes"
    best = expected.amax(1, keepdim=True)
    finite = expected.where(expected.isfinite(), best)
    spread = best - finite.amin(1, keepdim=True)
    shortfall = best - expected.gather(1, actual.argmax(1, keepdim=True))
    differing = int((shortfall > _TIE * spread).sum())
    if differing > (0 if is_exact else 1 + _ROUNDED_SHARE * len(expected)):
        return f"different scores and classes for {differing} of {len(expected)} images"
    errors = (actual - expected).where(actual != expected, 0)  # equal infinities too
    if is_exact:
        return None if (errors.abs() <= SCORE_TOLERANCE * spread).all() else "different scores"
    length = (finite - finite.mean(1, keepdim=True)).norm(dim=1)
    share = errors.norm(dim=1) / length.clamp_min(1e-300)
    return None if share.median() <= _ROUNDED_TOLERANCE else "different scores"


def check_gradients(
    actual: Tensors, reference: Callable[[Tensors], Tensors], feeds: Tensors
) -> float:
    """Returns the largest relative error of any output on any image."""
    expected = reference(feeds)

    @cache
    def nudged() -> Tensors:
        """Shows how far rounding alone moves this model's gradient."""
        signs = torch.randint(2, feeds["images"].shape, generator=torch.Generator().manual_seed(0))
        return reference({**feeds, "images": feeds["images"] + _NUDGE * (2 * signs - 1)})

    largest = 0.0
    for name, wanted in expected.items():
        if actual[name].shape != wanted.shape:
            raise CogoError(
                f"{name} has shape {list(actual[name].shape)}, not {list(wanted.shape)}"
            )
        errors = _relative_errors(actual[name], wanted)
        is_close = errors.median() <= _GRADIENT_TOLERANCE or (
            errors.median() <= 10 * _relative_errors(nudged()[name], wanted).median()
        )
        if not (is_close and errors.max() <= _TIPPED_TOLERANCE):
            raise CogoError(f"{name} is off by {errors.max():.2g} of its length")
        largest = max(largest, float(errors.max()))
    return largest


def _relative_errors(actual: Tensor, expected: Tensor) -> Tensor:
    found, wanted = (x.cpu().flatten(1).double() for x in (actual, expected))
    return (found - wanted).norm(dim=1) / wanted.norm(dim=1).clamp_min(1e-300)
