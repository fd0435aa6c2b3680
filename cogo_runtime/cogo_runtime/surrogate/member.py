"""One classifier of a surrogate: frozen, tuned, and with its sites tapped."""

import threading
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from cogo_engine.errors import CogoError
from cogo_engine.preprocessing import Preprocessing
from cogo_runtime.models.classifier import Classifier
from cogo_runtime.models.head import head_layer
from cogo_runtime.surrogate.architectures import find_sites
from cogo_runtime.surrogate.authorship import is_library_code
from cogo_runtime.surrogate.huggingface import HuggingFaceAttention, is_huggingface_attention
from cogo_runtime.surrogate.kernels import HeadTokensBlock, quantise, replace_layers, tune
from cogo_runtime.surrogate.precision import float_type
from cogo_runtime.surrogate.sites import BeforeSoftmax, Site, SiteKind

Tap = Callable[[Tensor], Tensor]
"""Takes a site's activations, and returns them with whatever is to happen to their gradient."""


class Member:
    """Takes over `classifier.module`. `tap_at` gives a site's tap in the current pass, if any."""

    def __init__(
        self,
        classifier: Classifier,
        index: int,
        device: torch.device,
        dtype: torch.dtype,
        tap_at: Callable[[Site], Tap | None],
        portable: bool,
    ) -> None:
        self.name, self.size = classifier.name, classifier.preprocessing.size
        self._preprocessing = classifier.preprocessing
        is_int8, dtype = dtype == torch.int8, float_type(dtype, device)
        self._device, self._dtype, self._tap_at = device, dtype, tap_at
        self._wide_dtype = torch.promote_types(dtype, torch.float32)
        self._mean, self._std = (
            torch.tensor(values, dtype=self._wide_dtype, device=device).view(-1, 1, 1)
            for values in (classifier.preprocessing.mean, classifier.preprocessing.std)
        )
        # A user's own forward may mix in fp32 constants, which only autocast reconciles.
        self._autocast = dtype != self._wide_dtype and not is_library_code(classifier.module)
        self._weight_dtype = self._wide_dtype if self._autocast else dtype
        self._module = classifier.module.to(device, self._weight_dtype)

        self._headless, self._head = classifier.headless, head_layer(self._module)
        replace_layers(self._module, is_huggingface_attention, HuggingFaceAttention)
        sites, self._unknown_attention = find_sites(self._module)
        self.sites = [replace(site, member=index) for site in sites]
        if is_int8 and not quantise(self._module, dtype, self._head):
            raise CogoError(
                f"{self.name} has no linear layer before its head, so int8 would change nothing. "
                "Use --precision auto."
            )
        tune(self._module, device, dtype, portable)
        self._trimmed = {
            site: block
            for name, block in self._module.named_modules()
            if isinstance(block, HeadTokensBlock)
            for site in self.sites
            if site.kind in ("proj", "mlp") and site.layer.startswith(f"{name}.")
        }
        for site in self.sites:
            layer = self._module.get_submodule(site.layer)
            if site.at == "input":
                layer.register_forward_pre_hook(partial(self._tap_input, site))
            elif site.at == "softmax":
                layer.forward = partial(self._tap_scores, site, layer.forward)
            else:
                layer.register_forward_hook(partial(self._tap_output, site))

    def logits(self, images: Tensor) -> Tensor:
        """For float images in [0, 1]. Other sizes pass through a differentiable resize."""
        images = resized(_centre(images.to(self._wide_dtype), self._preprocessing), self.size)
        if self._preprocessing.channels == "grey":
            red, green, blue = images.split(1, 1)
            images = 0.299 * red + 0.587 * green + 0.114 * blue  # as Pillow does for a target
        inputs = ((images - self._mean) / self._std).to(self._weight_dtype)
        autocast_dtype = self._dtype if self._autocast else None
        with torch.autocast(self._device.type, autocast_dtype, enabled=self._autocast):
            return self._module(inputs).to(self._wide_dtype)

    def features(self, images: Tensor) -> Tensor:
        if self._headless or self._head is None:
            return self.logits(images)
        seen, thread = [], threading.get_ident()

        def record(_layer: nn.Module, inputs: tuple[Tensor]) -> None:
            if threading.get_ident() == thread:
                seen.append(inputs[0])

        with self._module.get_submodule(self._head).register_forward_pre_hook(record):
            self.logits(images)
        return seen[-1].flatten(1).to(self._wide_dtype)

    def require_features(self, attack: str) -> None:
        if self._head is None and not self._headless:
            raise CogoError(
                f"{attack} needs the features that a final linear layer reads, and {self.name} "
                "has no such layer. Use another loss or surrogate."
            )

    def skipped_tokens(self, site: Site) -> int:
        """How many trailing tokens the tuned model leaves out there. Their gradient is zero."""
        return self._trimmed[site].skipped_tokens if site in self._trimmed else 0

    def require_sites(self, kind: SiteKind, attack: str) -> None:
        if self._unknown_attention:
            cause = f"the sites of its {', '.join(sorted(self._unknown_attention))} are not known"
        elif not any(site.kind == kind for site in self.sites):
            cause = "it has no such layer"
        else:
            return
        raise CogoError(
            f"{attack} needs the gradient at a transformer block's {kind} layer and cannot use "
            f"{self.name}: {cause}. 'cogo list architectures' shows which surrogates and attacks "
            "go together."
        )

    def _tap_input(self, site: Site, _layer: nn.Module, inputs: tuple[Tensor]) -> Tensor | None:
        tap = self._tap_at(site)
        return tap(*inputs) if tap else None

    def _tap_output(self, site: Site, _layer: nn.Module, _inputs: object, output: Any) -> Any:
        tap = self._tap_at(site)
        if tap is None:
            return output
        # TNT's blocks return their pixel tokens and then their patch tokens.
        return (*output[:-1], tap(output[-1])) if isinstance(output, tuple) else tap(output)

    def _tap_scores(
        self, site: Site, forward: Callable[..., Any], *args: Any, **kwargs: Any
    ) -> Any:
        tap = self._tap_at(site)
        if tap is None:
            return forward(*args, **kwargs)
        with BeforeSoftmax(tap):
            return forward(*args, **kwargs)


def _centre(images: Tensor, preprocessing: Preprocessing) -> Tensor:
    """The part that a target with this preprocessing would see."""
    sides, kept = images.shape[2:], list[float](images.shape[2:])
    if preprocessing.resize == "shorter-side":
        scale = min(side / own for side, own in zip(sides, preprocessing.size, strict=True))
        kept = [scale * own for own in preprocessing.size]
    top, left = (
        min(round((side - part * preprocessing.crop) / 2), (side - 1) // 2)
        for side, part in zip(sides, kept, strict=True)
    )
    if top == left == 0:
        return images
    return images[:, :, top : images.shape[2] - top, left : images.shape[3] - left]


def resized(images: Tensor, size: tuple[int, int]) -> Tensor:
    if images.shape[2:] == size:
        return images
    return F.interpolate(images, size, mode="bicubic", antialias=True)
