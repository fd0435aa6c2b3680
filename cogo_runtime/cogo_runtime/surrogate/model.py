"""A surrogate and its gradient function."""

import math
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor

from cogo_engine.errors import CogoError, brief
from cogo_engine.hashing import hash_unordered, hash_values
from cogo_runtime.models.class_names import class_names
from cogo_runtime.models.classifier import Classifier
from cogo_runtime.surrogate.authorship import is_plain_library_code
from cogo_runtime.surrogate.member import Member, Tap
from cogo_runtime.surrogate.quantised import unrounded
from cogo_runtime.surrogate.sites import (
    Edit,
    Site,
    SiteKind,
    as_tokens,
    from_tokens,
    with_edited_gradient,
)

Loss = Callable[[Tensor, Tensor], Tensor]
"""Logits and labels to one loss for each image."""

_MAX_BATCH = 400
# About five ViT-B or ten ViT-S inputs on two cores. More only spills the caches.
_ACTIVATION_BYTES_PER_CORE = 160_000_000


@dataclass(frozen=True)
class Gradients:
    logits: Tensor
    image: Tensor
    qkv: dict[Site, Tensor] = field(default_factory=dict)
    """At each qkv site, after its edit. Empty unless asked for."""
    attribution: dict[Site, Tensor] = field(default_factory=dict)
    """Activation times gradient at each feature site, [image, row, column], if asked for."""


class Surrogate:
    """One classifier, or an ensemble that averages their logits. Takes over their modules.

    Only stored results need it `hashed`, which on a GPU takes longer than attacking a small batch.
    A `portable` one can be traced for export.
    """

    backend = "torch"

    def __init__(
        self,
        classifiers: Classifier | Sequence[Classifier],
        device: torch.device,
        dtype: torch.dtype,
        name: str | None = None,
        hashed: bool = True,
        portable: bool = False,
    ) -> None:
        classifiers = [classifiers] if isinstance(classifiers, Classifier) else classifiers
        self.name = name or "+".join(each.name for each in classifiers)
        self.device, self.dtype = device, dtype
        self.preprocessing = classifiers[0].preprocessing
        self.size = self.preprocessing.size
        self.is_grey = all(each.preprocessing.channels == "grey" for each in classifiers)
        self.member_sizes = [each.preprocessing.size for each in classifiers]
        if hashed:
            self.member_hashes = [hash_unordered(each.module) for each in classifiers]
            self.weights_hash = _joined([each.weights_hash for each in classifiers])
            self.fingerprint = _joined(
                [
                    hash_values(each.model_hash, each.preprocessing.settings())
                    for each in classifiers
                ]
            )

        self.is_library_code = all(is_plain_library_code(each.module) for each in classifiers)
        self.kept: dict[str, object] = {}
        """What an attack has prepared for this surrogate, and may use again."""
        self._current = threading.local()
        self._members = [
            Member(classifier, index, device, dtype, self._tap_at, portable)
            for index, classifier in enumerate(classifiers)
        ]
        self.sites = [site for member in self._members for site in member.sites]
        classes, held = zip(*map(self._probe, self._members), strict=True)
        self.headless = any(each.headless for each in classifiers)
        if len(set(classes)) > 1 and not self.headless:
            raise CogoError(
                f"{self.name}: its members have {' and '.join(map(str, classes))} classes, so "
                "their logits cannot be averaged. Choose models with the same classes."
            )
        self.classes: int = classes[0]
        self.activation_bytes: int = sum(held)
        self._first_module = classifiers[0].module

    def class_names(self) -> list[str] | None:
        return class_names(self._first_module, self.classes)

    def logits(self, images: Tensor) -> Tensor:
        """For float images in [0, 1]. Other sizes pass through a differentiable resize."""
        return torch.stack([member.logits(images) for member in self._members]).mean(0)

    def features(self, images: Tensor) -> Tensor:
        """Like `logits`, but what the head reads. Each member's have unit length."""
        return torch.cat([F.normalize(member.features(images)) for member in self._members], 1)

    def scores(self, pixels: Tensor) -> Tensor:
        """The logits of uint8 images."""
        return self.logits(pixels.to(self.device) / 255)

    def predict(self, pixels: Tensor) -> Tensor:
        """In floats: if int8 picked another class, an unlabelled attack would help the true one."""
        with unrounded():
            return self.scores(pixels).argmax(1)

    def probe_image(self) -> Tensor:
        generator = torch.Generator().manual_seed(0)
        return torch.rand(1, 3, *self.size, generator=generator).to(self.device)

    def sites_of(self, kind: SiteKind) -> list[Site]:
        return [site for site in self.sites if site.kind == kind]

    def gradient(
        self,
        images: Tensor,
        labels: Tensor,
        loss: Loss,
        edits: Mapping[Site, Edit],
        expose_qkv: bool = False,
        expose_attribution: bool = False,
        on_features: bool = False,
    ) -> Gradients:
        """One forward and backward pass, with each site's gradient passed through its edit.

        Edits see each image's gradient times a positive factor, so they must not depend on scale.
        `on_features` gives the loss the pooled features, and `labels` may then be features too.
        """
        qkv_sites = [site for site in self.sites_of("qkv") if expose_qkv and site.at != "input"]
        feature_sites = self.sites_of("feature") if expose_attribution else []
        batch = labels.shape[0]  # len() would fix it in a traced graph
        exposed = {*qkv_sites, *feature_sites}
        features: dict[Site, Tensor] = {}
        gradients: dict[Site, Tensor] = {}
        fired: set[Site] = set()

        def tap(site: Site, activations: Tensor) -> Tensor:
            if site in feature_sites:
                features[site] = as_tokens(activations.detach(), site, batch)
            return with_edited_gradient(activations, site, partial(edit_and_record, site))

        def edit_and_record(site: Site, raw: Tensor) -> Tensor:
            gradient = as_tokens(raw, site, batch)
            tokens = gradient.shape[1]
            if skipped := self._members[site.member].skipped_tokens(site):
                gradient = F.pad(gradient, (0, 0, 0, skipped))
            edited = edits[site](gradient) if site in edits else gradient
            fired.add(site)
            if site in exposed:
                gradients[site] = edited
            return from_tokens(edited[:, :tokens], site, raw.shape)

        taps = {site: partial(tap, site) for site in (*edits, *qkv_sites, *feature_sites)}
        with torch.enable_grad(), self._tapping(taps):
            images = images.detach().requires_grad_()
            logits = self.features(images) if on_features else self.logits(images)
            losses = loss(logits, labels)
            if losses.shape != labels.shape[:1]:
                raise CogoError(
                    f"The loss returned shape {list(losses.shape)}, but must give one value for "
                    "each image, or the batch would change the result. Use reduction='none'."
                )
            (pull,) = torch.autograd.grad(losses.sum(), logits)
            # A confident model's gradient would underflow in fp16, so it travels at unit size.
            scale = pull.abs().amax(1, keepdim=True).clamp_min(1e-30)
            (image_gradient,) = torch.autograd.grad(logits, images, pull / scale)

        if silent := [site.layer for site in taps if site not in fired]:
            raise CogoError(
                f"{self.name}: no gradient passed through {silent[0]}, so the attack's rules "
                "would be skipped there. Remove unused blocks from the model, or use mim."
            )
        true_size = {site: gradient * scale[:, :, None] for site, gradient in gradients.items()}
        return Gradients(
            logits.detach(),
            image_gradient * scale[:, :, None, None],
            {site: true_size[site] for site in qkv_sites},
            {s: self._patch_grid(s, (features[s] * true_size[s]).sum(2)) for s in feature_sites},
        )

    def require_outputs(self, features: bool, attack: str) -> None:
        """Pooled features, or else logits."""
        if features:
            for member in self._members:
                member.require_features(attack)
        elif self.headless:
            raise CogoError(
                f"{self.name} has no classifier head, which {attack} needs. Give the attack "
                "loss=features, or fit a head with 'cogo adapt'."
            )

    def require_sites(self, kind: SiteKind, attack: str) -> None:
        for member in self._members:
            member.require_sites(kind, attack)

    def fitting_batch_size(self) -> int:
        """How many inputs one pass should take."""
        return batch_size_for(self.activation_bytes, self.device)

    def _patch_grid(self, site: Site, tokens: Tensor) -> Tensor:
        """The largest grid of the model's shape that fits. Class and register tokens come first."""
        height, width = self.member_sizes[site.member]
        rows = max(1, math.isqrt(tokens.shape[1] * height // width))
        columns = max(1, math.isqrt(tokens.shape[1] * width // height))
        return tokens[:, -rows * columns :].unflatten(1, (rows, columns))

    @contextmanager
    def _tapping(self, taps: Mapping[Site, Tap]) -> Iterator[None]:
        self._current.taps = taps
        try:
            yield
        finally:
            self._current.taps = {}

    def _tap_at(self, site: Site) -> Tap | None:
        return getattr(self._current, "taps", {}).get(site)

    def _probe(self, member: Member) -> tuple[int, int]:
        """The number of classes, and the bytes that a pass holds for each input."""
        image = self.probe_image().requires_grad_()
        held = 8 * image.nbytes  # the attack's own copies: noise, mask, spectrum, gradient

        def count(tensor: Tensor) -> Tensor:
            nonlocal held
            held += tensor.nbytes if tensor.requires_grad else 0
            return tensor.detach()

        try:
            with torch.enable_grad(), torch.autograd.graph.saved_tensors_hooks(count, lambda t: t):
                logits = member.logits(image)
        except Exception as error:
            raise CogoError(
                f"{member.name} failed on a {member.size[0]}x{member.size[1]} image: "
                f"{brief(error)}. A surrogate takes float images [images, 3, height, width] and "
                "returns logits."
            ) from error
        if logits.ndim != 2 or logits.shape[1] < 2 or not logits.requires_grad:
            raise CogoError(
                f"{member.name} does not return differentiable logits [images, classes]. "
                "Use a classifier whose forward neither detaches nor runs under no_grad."
            )
        if logits.min() >= 0 and abs(logits.sum().item() - 1) < 0.01:
            raise CogoError(
                f"{member.name} returns probabilities, whose vanishing gradients would make "
                "targets look robust. Remove its final softmax."
            )
        return logits.shape[1], held


def batch_size_for(activation_bytes: int, device: torch.device) -> int:
    budget = _ACTIVATION_BYTES_PER_CORE * min(torch.get_num_threads(), 8)
    if device.type == "cuda":
        free, total = torch.cuda.mem_get_info(device)
        reusable = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
        # A captured step holds on to its memory, so most is left to targets and to the caller.
        budget = min((free + reusable) // 2, total // 6)
    return max(1, min(_MAX_BATCH, budget // activation_bytes))


def _joined(hashes: list[str]) -> str:
    return hashes[0] if len(hashes) == 1 else hash_values(*hashes)
