"""The one attack loop."""

import math
from collections.abc import Callable
from dataclasses import replace

import torch
from torch import Tensor

from cogo_engine.errors import CogoError
from cogo_runtime.attacks.gradient import draw_noise, first_state, sample_gradients
from cogo_runtime.attacks.graph_rules import check_graph_fits
from cogo_runtime.attacks.losses import Opposite
from cogo_runtime.attacks.method import Attack
from cogo_runtime.attacks.randomness import ImageRandomness, random_signs
from cogo_runtime.attacks.square import SquareAttack, search_squares
from cogo_runtime.surrogate.exported import AnySurrogate, ExportedSurrogate


def attack_images(
    attack: Attack,
    surrogate: AnySurrogate,
    images: Tensor,
    labels: Tensor | None,
    levels: int,
    seed: int,
    batch_size: int,
    on_passes: Callable[[int], object] = lambda passes: None,
    *,
    targeted: bool = False,
) -> Tensor:
    """uint8 images to uint8 images that differ by at most `levels` grey levels.

    Without labels, the attack moves each image away from the surrogate's own prediction.
    A `targeted` one moves it towards its label instead.
    `batch_size` counts the inputs of one pass: images times samples.
    """
    if isinstance(attack, SquareAttack):
        arguments = images, labels, levels, seed, batch_size, on_passes
        return search_squares(
            attack, surrogate.scores, *arguments, targeted=targeted, grey=surrogate.is_grey
        )
    adversarial = images.clone()
    if levels == 0:
        return adversarial
    if attack.on_features:
        if targeted:
            raise CogoError(
                f"{attack.name} knows no classes, so it cannot aim at one. Remove the goal."
            )
        attack = replace(attack, start=attack.start or _nudge)
    if targeted:
        attack = replace(attack, loss=Opposite(attack.loss))
    if isinstance(surrogate, ExportedSurrogate):
        check_graph_fits(attack, surrogate)
    samples_per_pass = math.ceil(attack.samples / math.ceil(attack.samples / batch_size))
    images_per_pass = max(1, batch_size // attack.samples)
    for start in range(0, len(images), images_per_pass):
        group = slice(start, start + images_per_pass)
        randomness = ImageRandomness(images[group], seed, surrogate.device)
        pixels = images[group].to(surrogate.device).contiguous()
        clean = pixels / 255
        if attack.on_features:
            assert not isinstance(surrogate, ExportedSurrogate)
            classes = surrogate.features(clean).detach()
        else:
            classes = surrogate.predict(pixels) if labels is None else labels[group]
        # The caller's autocast would run the DCT and the statistics in low precision.
        with torch.autocast(surrogate.device.type, enabled=False):
            delta = _perturb(
                attack,
                surrogate,
                clean,
                classes.to(surrogate.device),
                levels / 255,
                randomness,
                samples_per_pass,
                on_passes,
            )
        adversarial[group] = _quantise(pixels, delta, levels)
    return adversarial


def _nudge(generator: torch.Generator, shape: torch.Size) -> Tensor:
    """At the clean image itself, the distance from its features has no gradient."""
    return random_signs(generator, shape) / 8


def _perturb(
    attack: Attack,
    surrogate: AnySurrogate,
    clean: Tensor,
    labels: Tensor,
    eps: float,
    randomness: ImageRandomness,
    samples_per_pass: int,
    on_passes: Callable[[int], object],
) -> Tensor:
    shape = clean.shape[1:]
    delta, momentum = torch.zeros_like(clean), torch.zeros_like(clean)
    if attack.start:
        delta = eps * torch.stack([attack.start(g, shape) for g in randomness.generators("start")])
        # Channels that differed would partly cancel in grey.
        delta = _project(delta[:, :1] if surrogate.is_grey else delta, clean, eps)
    largest = clean.new_zeros(len(clean))

    for step in range(attack.steps):
        step_size = attack.step_scale * eps / attack.steps
        noise = draw_noise(attack, surrogate, randomness, step, shape)
        if step == 0:
            state = first_state(attack, surrogate, clean, noise)
            on_passes(len(clean) * attack.needs_attribution)
        lookahead = step_size * attack.momentum * momentum[:, None]
        state = replace(state, lookahead=lookahead, progress=(step + 1) / attack.steps)

        current = clean + delta  # Eq. 1
        gradient = torch.zeros_like(clean)
        for start in range(0, attack.samples, samples_per_pass):
            count = min(samples_per_pass, attack.samples - start)
            part = noise.samples(start, start + count)
            result = sample_gradients(attack, surrogate, current, labels, part, count, state)
            # Added one at a time, so that rounding does not depend on the batch size.
            for each in result.image.unbind(1):
                gradient += each
            on_passes(len(clean) * count)
        largest = largest.maximum(gradient.abs().amax((1, 2, 3)))
        if attack.norm_weight:
            gradient += attack.samples * attack.norm_weight * _unit_length(delta)

        momentum = attack.momentum * momentum + _unit_mean_magnitude(gradient)
        delta = _project(delta + step_size * momentum.sign(), clean, eps)

    if attack.steps:
        _check_gradients(largest, attack, surrogate)
    return delta


def _project(delta: Tensor, clean: Tensor, eps: float) -> Tensor:
    return (clean + delta.clamp(-eps, eps)).clamp(0, 1) - clean


def _unit_length(delta: Tensor) -> Tensor:
    """The gradient of each image's L2 norm, and 0 at 0."""
    length = delta.square().sum(3, keepdim=True).sum((1, 2), keepdim=True).sqrt()
    return delta / length.clamp_min(torch.finfo(delta.dtype).tiny)


def _unit_mean_magnitude(gradient: Tensor) -> Tensor:
    # Row by row first: one long sum is split among threads differently for a lone image.
    magnitude = gradient.abs().mean(3, keepdim=True).mean((1, 2), keepdim=True)
    return gradient / magnitude.clamp_min(torch.finfo(gradient.dtype).tiny)


def _check_gradients(largest: Tensor, attack: Attack, surrogate: AnySurrogate) -> None:
    """An image that was never really attacked would make every target look robust."""
    if not (largest.isfinite() & (largest > 0)).all():
        raise CogoError(
            f"{surrogate.name} gave a zero, NaN or infinite gradient under {attack.name}, so an "
            "image could not be attacked. Try --precision fp32, and check the attack's parameters, "
            "the surrogate's weights, and that its forward does not round its input."
        )


def _quantise(pixels: Tensor, delta: Tensor, levels: int) -> Tensor:
    """The budget is enforced here, in integers, on the image that gets stored and scored."""
    change = (delta * 255).round().clamp(-levels, levels).short()
    return (pixels + change).clamp(0, 255).byte()
