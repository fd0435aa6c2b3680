"""The usual ways to turn pixels into a model's input."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace

import numpy as np

from cogo_engine.preprocessing import Channels

# Of the input's range. A model's own taste in contrast outweighs so small a difference.
_ALIKE = 0.02
_SMALL_SIDE = 64


@dataclass(frozen=True)
class Convention:
    name: str
    mean: tuple[float, ...]
    std: tuple[float, ...]
    pixel_range: float = 1
    share: float = 1
    """How often we expect it, against ImageNet's. It decides only where the images do not."""
    channels: Channels = "rgb"
    is_fitted: bool = False
    """Measured on the user's images."""
    alike: tuple[str, ...] = field(default=(), compare=False)
    """Conventions whose inputs are nearly this one's, and which are therefore not run."""

    def __str__(self) -> str:
        return f"{self.name}, {'grey' if self.channels == 'grey' else self.channels.upper()}"

    @property
    def ends(self) -> np.ndarray:
        """The inputs for black and for white, [2, channels]."""
        pixels = np.array([[0], [self.pixel_range]])
        return (pixels - np.array(self.mean)) / np.array(self.std)

    def resembles(self, other: "Convention", within: float = _ALIKE) -> bool:
        black, white = self.ends
        is_close = np.abs(self.ends - other.ends) <= within * (white - black)
        return self.channels == other.channels and bool(is_close.all())


RAW = Convention("0 to 255", (0,), (1,), 255, 0.5)
_CAFFE_MEANS = 123.68, 116.779, 103.939

# Statistics are in RGB order.
_USUAL = (
    Convention("ImageNet", (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)),
    Convention("0 to 1", (0,), (1,), share=0.9),
    Convention("-1 to 1", (0.5,), (0.5,), share=0.8),
    RAW,
    Convention("Caffe means", _CAFFE_MEANS, (1,), 255, 0.3),
    Convention("Caffe means and deviations", _CAFFE_MEANS, (58.393, 57.12, 57.375), 255),
    Convention("Caffe means, times 0.017", _CAFFE_MEANS, (58.824,), 255),
    Convention("(x - 128) / 128", (128,), (128,), 255),
    Convention("(x - 127.5) / 128", (127.5,), (128,), 255),
    Convention("(x - 127) / 128", (127,), (128,), 255),
    Convention("x / 256", (0,), (256,), 255),
    Convention("CLIP", (0.48145466, 0.4578275, 0.40821073), (0.26862954, 0.26130258, 0.27577711),
               share=0.04),
    Convention("-0.5 to 0.5", (0.5,), (1,), share=0.04),
    Convention("x - 127.5", (127.5,), (1,), 255, 0.02),
    Convention("x - 128", (128,), (1,), 255),
)  # fmt: skip
_CIFAR = (
    Convention("CIFAR-10", (0.4914, 0.4822, 0.4465), (0.247, 0.2435, 0.2616), share=1.2),
    Convention("CIFAR-10, std 0.2", (0.4914, 0.4822, 0.4465), (0.2023, 0.1994, 0.201), share=1.5),
    Convention("CIFAR-100", (0.5071, 0.4865, 0.4409), (0.2673, 0.2564, 0.2762), share=0.3),
)
_FOR_SMALL = (
    Convention("MNIST", (0.1307,), (0.3081,), share=0.5),
    Convention("Fashion-MNIST", (0.286,), (0.353,), share=0.05),
)


def raw_conventions(channels: int) -> list[Convention]:
    """For a uint8 input."""
    return list(_in_each_order(RAW, channels))


def is_small(size: tuple[int, int]) -> bool:
    return max(size) <= _SMALL_SIDE


def float_conventions(channels: int, size: tuple[int, int], pixels: np.ndarray) -> list[Convention]:
    """`pixels` are the user's images, uint8 NCHW."""
    listed = [*_USUAL]
    listed += _FOR_SMALL if is_small(size) else ()
    listed += _CIFAR if (channels, *size) == (3, 32, 32) else ()
    kept: list[Convention] = []
    for convention in (*listed, *_of_the_images(pixels)):
        for each in _in_each_order(convention, channels):
            place = next((n for n, other in enumerate(kept) if other.resembles(each)), None)
            if place is None:
                kept.append(each)
            else:
                kept[place] = replace(kept[place], alike=(*kept[place].alike, each.name))
    return kept


def neighbours(convention: Convention) -> list[Convention]:
    """No one's conventions. If one fits better, the model's is not on our list."""
    mean, std = np.array(convention.mean), np.array(convention.std)
    shift = convention.pixel_range / 4
    changes = {
        "twice the std": (mean, std * 2),
        "half the std": (mean, std / 2),
        "a higher mean": (mean + shift, std),
        "a lower mean": (mean - shift, std),
    }
    return [
        replace(convention, name=name, mean=_rounded(new_mean), std=_rounded(new_std), alike=())
        for name, (new_mean, new_std) in changes.items()
    ]


def _of_the_images(pixels: np.ndarray) -> Iterator[Convention]:
    step = max(1, min(pixels.shape[2:]) // 64)
    planes = [pixels[:, channel, ::step, ::step] for channel in range(3)]
    mean = np.array([plane.mean() for plane in planes]) / 255
    std = np.array([plane.std(dtype=np.float32) for plane in planes]) / 255
    if std.min() > 0.001:
        yield Convention("the images' own", _rounded(mean), _rounded(std), is_fitted=True)


def _in_each_order(convention: Convention, channels: int) -> Iterator[Convention]:
    mean, std, share = convention.mean, convention.std, convention.share
    is_per_channel = len({*mean}) > 1
    if channels == 1:
        one_mean, one_std = (_rounded(np.mean(each, keepdims=True)) for each in (mean, std))
        share *= 0.1 if is_per_channel else 1
        yield replace(convention, mean=one_mean, std=one_std, share=share, channels="grey")
        return
    is_caffe = mean == _CAFFE_MEANS
    yield replace(convention, share=share * (0.3 if is_caffe else 1))
    bgr = replace(convention, channels="bgr", share=share * (1 if is_caffe else 0.3))
    yield replace(bgr, mean=mean[::-1], std=std[::-1])
    if convention.name in ("ImageNet", "Caffe means"):
        # Pipelines that read with OpenCV often leave the statistics in the other order.
        name = f"{convention.name} in the other order"
        swapped = replace(convention, name=name, share=share * 0.02)
        yield replace(swapped, channels="bgr")
        yield replace(swapped, mean=mean[::-1], std=std[::-1])


def _rounded(values: np.ndarray) -> tuple[float, ...]:
    return tuple(round(float(value), 4) for value in values)
