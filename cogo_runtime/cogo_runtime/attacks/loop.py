"""The one attack loop."""

from collections import deque
from dataclasses import replace

import torch
from torch import Tensor

from cogo_engine.errors import CogoError
from cogo_runtime.attacks.acceleration import Compiling, Stepper, stepper
from cogo_runtime.attacks.gradient import clean_attribution, draw_noise, first_memory
from cogo_runtime.attacks.graph_rules import check_graph_fits
from cogo_runtime.attacks.losses import Opposite
from cogo_runtime.attacks.method import Attack, AveragedAttack
from cogo_runtime.attacks.randomness import ImageRandomness, random_signs
from cogo_runtime.attacks.square import SquareAttack, search_squares
from cogo_runtime.attacks.step import OnPasses, Position, Problem, Schedule, project
from cogo_runtime.attacks.transfers import Download, upload
from cogo_runtime.surrogate.exported import AnySurrogate, ExportedSurrogate


def attack_images(
    attack: Attack,
    surrogate: AnySurrogate,
    images: Tensor,
    labels: Tensor | None,
    levels: int,
    seed: int,
    batch_size: int,
    on_passes: OnPasses = lambda passes: None,
    *,
    targeted: bool = False,
    compiling: Compiling = "no",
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
    if levels == 0 or not len(images):
        return images.clone()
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

    pixels, labels = images.cpu(), None if labels is None else labels.cpu()
    adversarial = torch.empty_like(pixels)
    waiting: deque[tuple[slice, Download]] = deque()

    def collect(leave: int) -> None:
        while len(waiting) > leave:
            group, download = waiting.popleft()
            adversarial[group], largest = download.result()
            if attack.steps:
                _check_gradients(largest, attack, surrogate)

    with stepper(attack, surrogate, images.shape, batch_size, compiling, on_passes) as steps:
        for start in range(0, len(images), steps.images):
            group = slice(start, start + steps.images)
            own = pixels[group], None if labels is None else labels[group]
            results = _attack_group(attack, surrogate, steps, *own, levels, seed, on_passes)
            waiting.append((group, Download(results)))
            # A GPU has the next group queued before the host waits for this one.
            collect(leave=int(surrogate.device.type == "cuda"))
        collect(leave=0)
    return adversarial.to(images.device)


def _nudge(generator: torch.Generator, shape: torch.Size) -> Tensor:
    """At the clean image itself, the distance from its features has no gradient."""
    return random_signs(generator, shape) / 8


def _attack_group(
    attack: Attack,
    surrogate: AnySurrogate,
    steps: Stepper,
    images: Tensor,
    labels: Tensor | None,
    levels: int,
    seed: int,
    on_passes: OnPasses,
) -> tuple[Tensor, Tensor]:
    """The adversarial images, and the largest gradient that each one met."""
    count, device, shape, eps = len(images), surrogate.device, images.shape[1:], levels / 255
    if steps.is_static and count < steps.images:
        padded = torch.arange(steps.images) % count
        images, labels = images[padded], None if labels is None else labels[padded]
    randomness = ImageRandomness(images, seed, device)
    pixels = upload(images.contiguous(), device)
    clean = pixels / 255
    if attack.on_features:
        assert not isinstance(surrogate, ExportedSurrogate)
        labels = surrogate.features(clean).detach()
    labels = upload(surrogate.predict(pixels) if labels is None else labels, device)

    # The caller's autocast would run the DCT and the statistics in low precision.
    with torch.autocast(device.type, enabled=False):
        delta = torch.zeros_like(clean)
        if attack.start:
            starts = [attack.start(each, shape) for each in randomness.generators("start")]
            delta = eps * torch.stack(starts)
            # Channels that differed would partly cancel in grey.
            delta = project(delta[:, :1] if surrogate.is_grey else delta, clean, eps)
        memory, largest = first_memory(attack, clean), clean.new_zeros(len(clean))
        position = Position(delta, torch.zeros_like(clean), memory, largest)
        horizon = attack.steps * attack.averaging if isinstance(attack, AveragedAttack) else 0

        for step in range(attack.steps):
            noise = draw_noise(attack, surrogate, randomness, step, shape)
            if step == 0:
                problem = Problem(clean, labels, clean_attribution(attack, surrogate, clean, noise))
                on_passes(count * attack.needs_attribution)
            step_size = attack.step_scale * eps / attack.steps
            schedule = Schedule(eps, step_size, (step + 1) / attack.steps)
            position = steps.step(problem, position, noise, schedule)
            is_averaging = step > 0 and horizon > 1
            delta = delta.lerp(position.delta, 1 / horizon) if is_averaging else position.delta
            if steps.is_static:
                on_passes(count * attack.samples)
    adversarial = _quantise(pixels, 2 * delta if horizon else delta, levels)
    return adversarial[:count], position.largest_gradient[:count]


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
