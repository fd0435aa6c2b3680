"""Reads a Hugging Face image processor, and checks the reading against what it does."""

from typing import Any, get_args

import torch
from PIL import Image
from torch import Tensor

from cogo_engine.errors import CogoError, brief
from cogo_engine.preprocessing import Interpolation, Preprocessing
from cogo_runtime.models.spec import ModelSpec

# No model takes this size, so an output of it shows that the processor does not resize.
_PROBE_SIZE = (301, 301)
# Each channel takes two values, which fix its scale and its offset.
_PROBE_COLOURS = ((10, 120, 250), (240, 30, 90))
_STATE_IT = "Pass a .toml with model, mean and std."


def flips_channels(processor: Any) -> bool:
    return bool(getattr(processor, "do_flip_channel_order", False))


def read_processor(processor: Any, spec: ModelSpec) -> Preprocessing:
    """For RGB pixels in [0, 1]. What `spec` states is left for the caller to fill in."""
    if flips_channels(processor):
        spec.refuse(("mean", "channels"), "a model whose processor reorders the channels")
    probes = [Image.new("RGB", _PROBE_SIZE, colour) for colour in _PROBE_COLOURS]
    try:
        outputs = processor(probes, return_tensors="pt")["pixel_values"]
        _, _, height, width = outputs.shape
    except Exception as error:
        raise CogoError(
            f"{spec.name}: its image processor gives no batch of images: {brief(error)}. "
            "Correct its preprocessor_config.json."
        ) from error
    if (height, width) == _PROBE_SIZE and spec.size is None:
        raise CogoError(f"{spec.name}: its processor sets no size. Pass a .toml with `size`.")
    interpolation = spec.interpolation or _interpolation(processor, spec.name)
    if spec.mean is not None:
        return Preprocessing((height, width), interpolation=interpolation)
    mean, std = _statistics(processor, spec.name)
    preprocessing = Preprocessing((height, width), mean, std, interpolation=interpolation)
    _check(preprocessing, outputs.flip(1) if flips_channels(processor) else outputs, spec.name)
    return preprocessing


def _interpolation(processor: Any, name: str) -> Interpolation:
    known: tuple[Interpolation, ...] = get_args(Interpolation)
    for interpolation in known:
        if Image.Resampling[interpolation.upper()] == processor.resample:
            return interpolation
    raise CogoError(
        f"{name}: its processor's resample = {processor.resample} is not supported. "
        f"Pass a .toml with interpolation set to one of {', '.join(known)}."
    )


def _statistics(processor: Any, name: str) -> tuple[tuple[float, ...], tuple[float, ...]]:
    if not getattr(processor, "do_rescale", False):
        # People switch this off when they feed floats, so it says nothing about the model.
        raise CogoError(
            f"{name}: its processor has do_rescale off, so its input range is unknown. {_STATE_IT}"
        )
    normalises = getattr(processor, "do_normalize", False)
    given = (processor.image_mean, processor.image_std) if normalises else (0, 1)
    mean, std = (torch.tensor(values, dtype=torch.float64).flatten() for values in given)
    if getattr(processor, "include_top", False):  # EfficientNet's divides twice
        std = std * torch.tensor(processor.image_std, dtype=torch.float64)
    white = 255 * processor.rescale_factor
    return tuple((mean / white).tolist()), tuple((std / white).tolist())


def _check(preprocessing: Preprocessing, outputs: Tensor, name: str) -> None:
    """Some processors take further steps, which their mean and std do not show."""
    pixels = torch.tensor(_PROBE_COLOURS, dtype=torch.uint8)[:, :, None, None]
    ours = preprocessing(pixels.expand(-1, -1, *preprocessing.size), outputs.device)
    if ours.shape != outputs.shape or not torch.allclose(ours, outputs.float(), atol=1e-4):
        raise CogoError(
            f"{name}: its processor does more to a pixel than its mean and std say. {_STATE_IT}"
        )
