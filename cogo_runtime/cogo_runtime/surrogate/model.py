"""A surrogate and its gradient function."""

import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from cogo_engine.errors import CogoError, brief
from cogo_engine.hashing import hash_values
from cogo_runtime.models.classifier import Classifier
from cogo_runtime.surrogate.kernels import tune
from cogo_runtime.surrogate.sites import Edit, Site, SiteKind, find_sites, with_edited_gradient

Loss = Callable[[Tensor, Tensor], Tensor]
"""Logits and labels to one loss for each image."""

_MAX_BATCH = 400
# About five ViT-B or ten ViT-S inputs on two cores. More only spills the caches.
_ACTIVATION_BYTES_PER_CORE = 160_000_000


@dataclass(frozen=True)
class Gradients:
    logits: Tensor
    image: Tensor
    qkv: list[Tensor]
    """One for each qkv site, after its edit. Empty unless asked for."""


class Surrogate:
    """Takes over `classifier.module`: freezes it, tunes it and taps its gradient sites."""

    def __init__(self, classifier: Classifier, device: torch.device, dtype: torch.dtype) -> None:
        self.name, self.device, self.dtype = classifier.name, device, dtype
        self.preprocessing = preprocessing = classifier.preprocessing
        self.size = preprocessing.size
        self.weights_hash = classifier.weights_hash
        self.fingerprint = hash_values(classifier.model_hash, asdict(preprocessing))

        self._wide_dtype = torch.promote_types(dtype, torch.float32)
        self._mean, self._std = (
            torch.tensor(values, dtype=self._wide_dtype, device=device).view(-1, 1, 1)
            for values in (preprocessing.mean, preprocessing.std)
        )
        # A user's own forward may mix in fp32 constants, which only autocast reconciles.
        self._autocast = dtype != self._wide_dtype and not _is_timm_code(classifier.module)
        self._weight_dtype = self._wide_dtype if self._autocast else dtype
        self._module = classifier.module.to(device, self._weight_dtype)
        self.sites, self._unknown_attention = find_sites(self._module)
        tune(self._module, device, dtype)

        self._current = threading.local()
        for site in self.sites:
            self._module.get_submodule(site.layer).register_forward_hook(partial(self._tap, site))
        self.classes, self._activation_bytes = self._probe()

    def logits(self, images: Tensor) -> Tensor:
        """For float images in [0, 1]. Other sizes pass through a differentiable resize."""
        images = images.to(self._wide_dtype)
        if images.shape[2:] != self.size:
            images = F.interpolate(images, self.size, mode="bicubic", antialias=True)
        inputs = ((images - self._mean) / self._std).to(self._weight_dtype)
        autocast_dtype = self.dtype if self._autocast else None
        with torch.autocast(self.device.type, autocast_dtype, enabled=self._autocast):
            return self._module(inputs).to(self._wide_dtype)

    def predict(self, pixels: Tensor) -> Tensor:
        """The class of each uint8 image."""
        return self.logits(pixels.to(self.device) / 255).argmax(1)

    def probe_image(self) -> Tensor:
        generator = torch.Generator().manual_seed(0)
        return torch.rand(1, 3, *self.size, generator=generator).to(self.device)

    def gradient(
        self,
        images: Tensor,
        labels: Tensor,
        loss: Loss,
        edits: Mapping[Site, Edit],
        expose_qkv: bool = False,
    ) -> Gradients:
        """One forward and backward pass, with each site's gradient passed through its edit.

        Edits see each image's gradient times a positive factor, so they must not depend on scale.
        """
        exposed = [site for site in self.sites if expose_qkv and site.kind == "qkv"]
        fired: dict[Site, Tensor | None] = {}

        def edit_and_record(site: Site, gradient: Tensor) -> Tensor:
            edited = edits[site](gradient) if site in edits else gradient
            fired[site] = edited if site in exposed else None
            return edited

        active = {site: partial(edit_and_record, site) for site in (*edits, *exposed)}
        with torch.enable_grad(), self._editing(active):
            images = images.detach().requires_grad_()
            logits = self.logits(images)
            (pull,) = torch.autograd.grad(loss(logits, labels).sum(), logits)
            # A confident model's gradient would underflow in fp16, so it travels at unit size.
            scale = pull.abs().amax(1, keepdim=True).clamp_min(1e-30)
            (image_gradient,) = torch.autograd.grad(logits, images, pull / scale)

        if silent := [site.layer for site in active if site not in fired]:
            raise CogoError(
                f"{self.name}: no gradient passed through {silent[0]}, so the attack's rules "
                "would be skipped there. Remove unused blocks from the model, or use mim."
            )
        qkv = [g * scale[:, :, None] for site in exposed if (g := fired[site]) is not None]
        return Gradients(logits.detach(), image_gradient * scale[:, :, None, None], qkv)

    def require_sites(self, kind: SiteKind, attack: str) -> None:
        if self._unknown_attention:
            cause = f"the sites of its {', '.join(sorted(self._unknown_attention))} are not known"
        elif not any(site.kind == kind for site in self.sites):
            cause = "it has no such layer"
        else:
            return
        raise CogoError(
            f"{attack} edits the gradient at each block's {kind} layer and cannot use {self.name}: "
            f"{cause}. Choose a timm ViT or DeiT as the surrogate, or the attack mim."
        )

    def fitting_batch_size(self) -> int:
        """How many inputs one pass should take."""
        budget = _ACTIVATION_BYTES_PER_CORE * min(torch.get_num_threads(), 8)
        if self.device.type == "cuda":
            free, _ = torch.cuda.mem_get_info(self.device)
            reusable = torch.cuda.memory_reserved(self.device)
            budget = (free + reusable - torch.cuda.memory_allocated(self.device)) // 2
        return max(1, min(_MAX_BATCH, budget // self._activation_bytes))

    @contextmanager
    def _editing(self, edits: Mapping[Site, Edit]) -> Iterator[None]:
        self._current.edits = edits
        try:
            yield
        finally:
            self._current.edits = {}

    def _tap(self, site: Site, _layer: nn.Module, _inputs: object, output: Tensor) -> Tensor:
        edit = getattr(self._current, "edits", {}).get(site)
        return with_edited_gradient(output, site, edit) if edit else output

    def _probe(self) -> tuple[int, int]:
        """The number of classes, and the bytes that a pass holds for each input."""
        image = self.probe_image().requires_grad_()
        held = 8 * image.nbytes  # the attack's own copies: noise, mask, spectrum, gradient

        def count(tensor: Tensor) -> Tensor:
            nonlocal held
            held += tensor.nbytes if tensor.requires_grad else 0
            return tensor.detach()

        try:
            with torch.enable_grad(), torch.autograd.graph.saved_tensors_hooks(count, lambda t: t):
                logits = self.logits(image)
        except Exception as error:
            raise CogoError(
                f"{self.name} failed on a {self.size[0]}x{self.size[1]} image: {brief(error)}. A "
                "surrogate takes float images [images, 3, height, width] and returns logits."
            ) from error
        if logits.ndim != 2 or logits.shape[1] < 2 or not logits.requires_grad:
            raise CogoError(
                f"{self.name} does not return differentiable logits [images, classes]. "
                "Use a classifier whose forward neither detaches nor runs under no_grad."
            )
        if logits.min() >= 0 and abs(logits.sum().item() - 1) < 0.01:
            raise CogoError(
                f"{self.name} returns probabilities, whose vanishing gradients would make targets "
                "look robust. Remove its final softmax."
            )
        return logits.shape[1], held


def _is_timm_code(module: nn.Module) -> bool:
    sources = (type(layer).__module__ for layer in module.modules())
    return all(source.startswith(("timm.", "torch.nn.")) for source in sources)
