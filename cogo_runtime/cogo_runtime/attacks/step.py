"""One step of the loop: a pure function of tensors, so that it can be compiled and captured."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

import torch
from torch import Tensor

from cogo_runtime.attacks.gradient import Noise, sample_gradients
from cogo_runtime.attacks.method import Attack, State
from cogo_runtime.surrogate.exported import AnySurrogate
from cogo_runtime.surrogate.sites import Site

OnPasses = Callable[[int], object]


class Problem(NamedTuple):
    """What stays the same from step to step."""

    clean: Tensor
    labels: Tensor
    attribution: Mapping[Site, Tensor]


class Schedule(NamedTuple):
    """A captured step gets each as a tensor, so that one capture serves every budget and step."""

    eps: float
    step_size: float
    progress: float


class Position(NamedTuple):
    """What each step hands to the next."""

    delta: Tensor
    momentum: Tensor
    memory: Tensor
    largest_gradient: Tensor


Step = Callable[[Problem, Position, Noise, Schedule], Position]


def take_step(
    attack: Attack,
    surrogate: AnySurrogate,
    samples_per_pass: int,
    on_passes: OnPasses,
    problem: Problem,
    position: Position,
    noise: Noise,
    schedule: Schedule,
) -> Position:
    clean, labels, attribution = problem
    delta, momentum = position.delta, attack.momentum * position.momentum
    lookahead = schedule.step_size * momentum[:, None]

    current = clean + delta  # Eq. 1
    gradient, memories = torch.zeros_like(clean), []
    for start in range(0, attack.samples, samples_per_pass):
        count = min(samples_per_pass, attack.samples - start)
        part, memory = (
            noise.samples(start, start + count),
            position.memory[:, start : start + count],
        )
        state = State(
            clean[:, None], lookahead, schedule.progress, schedule.eps, memory, attribution
        )
        result = sample_gradients(attack, surrogate, current, labels, part, count, state)
        # Added one at a time, so that rounding does not depend on the batch size.
        for each in result.image.unbind(1):
            gradient += each
        if attack.memory_decay is not None:
            memory = _unit_mean_magnitude(result.image) - attack.memory_decay * memory
        memories.append(memory)
        on_passes(len(clean) * count)
    largest = position.largest_gradient.maximum(gradient.abs().amax((1, 2, 3)))
    if attack.norm_weight:
        gradient += attack.samples * attack.norm_weight * _unit_length(delta)

    momentum = momentum + _unit_mean_magnitude(gradient)
    delta = project(delta + schedule.step_size * momentum.sign(), clean, schedule.eps)
    return Position(delta, momentum, torch.cat(memories, 1), largest)


def project(delta: Tensor, clean: Tensor, eps: float) -> Tensor:
    return (clean + delta.clamp(-eps, eps)).clamp(0, 1) - clean


def _unit_length(delta: Tensor) -> Tensor:
    """The gradient of each image's L2 norm, and 0 at 0."""
    length = delta.square().sum(3, keepdim=True).sum((1, 2), keepdim=True).sqrt()
    return delta / length.clamp_min(torch.finfo(delta.dtype).tiny)


def _unit_mean_magnitude(gradient: Tensor) -> Tensor:
    # Row by row first: one long sum is split among threads differently for a lone image.
    magnitude = gradient.abs().mean(-1, keepdim=True).mean((-3, -2), keepdim=True)
    return gradient / magnitude.clamp_min(torch.finfo(gradient.dtype).tiny)
