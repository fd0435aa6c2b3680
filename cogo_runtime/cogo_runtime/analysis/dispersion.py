"""How evenly each block's qkv gradient is spread (section 4.3 and Figure 4 of the paper)."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
import torch
from scipy import stats
from torch import Tensor

from cogo_engine.errors import CogoError
from cogo_runtime.analysis.subject import Subject
from cogo_runtime.attacks.gradient import draw_noise, first_state, sample_gradients
from cogo_runtime.attacks.method import Attack
from cogo_runtime.attacks.randomness import ImageRandomness
from cogo_runtime.surrogate.model import Surrogate
from cogo_runtime.surrogate.sites import Site

Point = Literal["clean", "adversarial"]
POINTS: tuple[Point, ...] = ("clean", "adversarial")

_PLAIN = Attack("no attack")


@dataclass(frozen=True)
class Dispersion:
    """Entropies in nats, as [image, block], taken `at` the clean or the adversarial images."""

    surrogate: str
    attack: str
    at: Point
    blocks: list[tuple[int, int]]
    """Each column's ensemble member and depth."""
    plain: np.ndarray
    attacked: np.ndarray

    @property
    def change(self) -> np.ndarray:
        return (self.attacked - self.plain).mean(0)

    @property
    def margin(self) -> np.ndarray | None:
        """Half the width of the change's paired 95% t interval. One image gives none."""
        images = len(self.plain)
        if images < 2:
            return None
        return stats.t.ppf(0.975, images - 1) * stats.sem(self.attacked - self.plain)


def block_entropies(qkv: Mapping[Site, Tensor]) -> Tensor:
    """[input, block], in the order of `_blocks`. Separate q, k and v layers count as one."""
    parts: dict[tuple[int, int], list[Tensor]] = defaultdict(list)
    for site, gradient in qkv.items():
        parts[site.member, site.block].append(gradient.flatten(1))
    entropies = []
    for block in sorted(parts):
        # Rules can move the entropy by less than fp32 resolves in a sum this long.
        magnitudes = torch.cat(parts[block], 1).double().abs()
        entropies.append(torch.special.entr(magnitudes / magnitudes.sum(1, keepdim=True)).sum(1))
    return torch.stack(entropies, 1)


def dispersion_passes(attack: Attack) -> int:
    """For each image."""
    return len(POINTS) * (_PLAIN.samples + attack.samples)


def measure_dispersion(
    attack: Attack,
    surrogate: Surrogate,
    subject: Subject,
    levels: int,
    seed: int,
    batch_size: int,
    on_passes: Callable[[int], object],
) -> Iterator[Dispersion]:
    """The plain gradient and the attack's, on the same inputs: before its first step, and after."""

    def entropies(method: Attack, index: int, at: Point) -> Tensor:
        image = slice(index, index + 1)
        clean, adversarial, labels = (
            values[image].to(surrogate.device)
            for values in (subject.clean, subject.adversarial[attack.name], subject.labels)
        )
        pixels, step = (clean, 0) if at == "clean" else (adversarial, method.steps)
        randomness = ImageRandomness(clean, seed, surrogate.device)
        noise = draw_noise(method, surrogate, randomness, step, clean.shape[1:])
        state = first_state(method, surrogate, clean / 255, noise, levels / 255)
        state = state if at == "clean" else replace(state, progress=1.0)
        found = []
        for start in range(0, method.samples, batch_size):
            count = min(batch_size, method.samples - start)
            part = noise.samples(start, start + count)
            result = sample_gradients(
                method, surrogate, pixels / 255, labels, part, count, state, expose_qkv=True
            )
            found.append(block_entropies(result.qkv))
            on_passes(count)
        # The mean of the entropies. That of the mean gradient would depend on `samples`.
        return torch.cat(found).mean(0).cpu()

    for at in POINTS:
        plain, attacked = (
            torch.stack([entropies(method, index, at) for index in range(len(subject.clean))])
            for method in (_PLAIN, attack)
        )
        if not math.isfinite((attacked - plain).sum()):
            raise CogoError(
                f"{surrogate.name} has a block whose qkv gradient is all zero or not finite under "
                f"{attack.name}, so it has no dispersion. Check the weights and the attack's rules."
            )
        blocks = _blocks(surrogate)
        yield Dispersion(
            subject.surrogate, attack.name, at, blocks, plain.numpy(), attacked.numpy()
        )


def _blocks(surrogate: Surrogate) -> list[tuple[int, int]]:
    return sorted({(site.member, site.block) for site in surrogate.sites_of("qkv")})
