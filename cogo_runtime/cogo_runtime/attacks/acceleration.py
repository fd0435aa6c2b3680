"""Decides whether a step is captured and compiled, and keeps it for the next call."""

import logging
import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Literal

import torch
from torch import Tensor
from torch.utils import _pytree as pytree

from cogo_engine.errors import CogoError, brief
from cogo_runtime.attacks import graphs
from cogo_runtime.attacks.identity import is_ours
from cogo_runtime.attacks.method import Attack
from cogo_runtime.attacks.step import OnPasses, Position, Step, take_step
from cogo_runtime.surrogate.exported import AnySurrogate
from cogo_runtime.surrogate.model import Surrogate

log = logging.getLogger("cogo")

Compiling = Literal["no", "if possible", "required"]

# Compiling saves memory traffic. On an H200 that repays its minute after a million ViT-B passes.
_ACTIVATION_BYTES_WORTH_COMPILING = 4e13
# Rounding alone takes a ViT's gradient in bf16 to a cosine of about 0.8.
_LEAST_COSINE = 0.3


def obstacle(attack: Attack, surrogate: AnySurrogate, batch_size: int) -> str | None:
    """Why the step must run operator by operator, if it must."""
    loss = attack.untargeted_loss
    if not isinstance(surrogate, Surrogate):
        return "the surrogate is an exported graph"
    if not _has_graphs(surrogate.device):
        return "it runs on a CPU"
    # A graph would freeze whatever Python decided in the first step.
    if not (surrogate.is_library_code and all(map(is_ours, (*attack.views, *attack.rules, loss)))):
        return "it runs code of your own"
    if attack.samples > batch_size:
        return f"its {attack.samples} samples do not fit in a batch of {batch_size}"
    return None


def _has_graphs(device: torch.device) -> bool:
    return device.type == "cuda"


def require_compilable(attack: Attack, surrogate: AnySurrogate, batch_size: int) -> None:
    if attack.steps and (cause := obstacle(attack, surrogate, batch_size)):
        raise CogoError(f"{attack.name} cannot be compiled, as {cause}. Remove the compile option.")


def choose_compiling(
    asked: bool | None, attack: Attack, surrogate: AnySurrogate, batch_size: int, images: int
) -> Compiling:
    """Unasked, by the job's size alone, so that a job rounds the same way each time."""
    if asked:
        require_compilable(attack, surrogate, batch_size)
        return "required"
    if asked is False or obstacle(attack, surrogate, batch_size):
        return "no"
    assert isinstance(surrogate, Surrogate)
    traffic = images * attack.gradient_passes * surrogate.activation_bytes
    is_worth_it = traffic >= _ACTIVATION_BYTES_WORTH_COMPILING
    return "if possible" if is_worth_it and graphs.has_compiler(surrogate.device) else "no"


@dataclass
class _GraphStep:
    """Made at its first call, for that call's shapes."""

    attack: Attack
    image_shape: torch.Size
    compiling: Compiling
    images: int
    _run: graphs.Flat | None = field(default=None, init=False)

    def __call__(self, surrogate: Surrogate, *arguments: Any) -> Position:
        leaves, layout = pytree.tree_flatten(arguments)
        self._run = self._run or self._prepare(surrogate, leaves, layout)
        return Position(*self._run(*leaves))

    def _prepare(self, surrogate: Surrogate, leaves: list[Any], layout: Any) -> graphs.Flat:
        step = partial(take_step, self.attack, surrogate, self.attack.samples, lambda passes: None)

        def flat(*tensors: Tensor) -> Sequence[Tensor]:
            return tuple(step(*pytree.tree_unflatten(tensors, layout)))

        inputs = [torch.as_tensor(leaf, device=surrogate.device).clone() for leaf in leaves]
        function = flat if self.compiling == "no" else self._compiled(flat, inputs)
        return graphs.captured(function, inputs) or function

    def _compiled(self, flat: graphs.Flat, inputs: list[Tensor]) -> graphs.Flat:
        log.info("Compiling the attack's step")
        try:
            result = graphs.compiled(flat, inputs)
            _check_alike(Position(*result(*inputs)), Position(*flat(*inputs)))
        except torch.OutOfMemoryError:
            raise
        except Exception as error:
            failure = f"The attack's step could not be compiled: {brief(error)}."
            if self.compiling == "required":
                raise CogoError(f"{failure} Use --no-compile, or compile=False.") from error
            log.warning("%s It runs as it is, which only takes longer.", failure)
            return flat
        return result


def _check_alike(compiled: Position, eager: Position) -> None:
    cosines = torch.cosine_similarity(compiled.momentum.flatten(1), eager.momentum.flatten(1))
    if not cosines.mean() > _LEAST_COSINE:
        raise ValueError(f"its gradient has a cosine of {cosines.mean():.2f} with the true one")


@dataclass(frozen=True)
class Stepper:
    step: Step
    images: int
    """In a group."""
    is_static: bool = False
    """If so, a smaller group must be padded, and the step reports no passes."""


@contextmanager
def stepper(
    attack: Attack,
    surrogate: AnySurrogate,
    shape: torch.Size,
    batch_size: int,
    compiling: Compiling,
    on_passes: OnPasses,
) -> Iterator[Stepper]:
    """For a batch of images of this `shape`."""
    most = max(1, batch_size // attack.samples)
    if not attack.steps or obstacle(attack, surrogate, batch_size):
        samples = _even_part(attack.samples, batch_size)
        yield Stepper(partial(take_step, attack, surrogate, samples, on_passes), most)
        return

    assert isinstance(surrogate, Surrogate)
    # The schedule is an input, so these settings are no part of a graph.
    bare = replace(attack, name="", steps=1, step_scale=1, start=None)
    wanted = _GraphStep(bare, shape[1:], compiling, _even_part(shape[0], most))
    # Taken out while in use, so that no other thread writes to its inputs.
    step = _reused(surrogate.kept.pop("step", None), wanted, most)
    yield Stepper(partial(step, surrogate), step.images, is_static=True)
    surrogate.kept["step"] = step


def _reused(kept: Any, wanted: _GraphStep, most: int) -> _GraphStep:
    if kept is None or replace(kept, images=wanted.images) != wanted:
        return wanted
    # Padding a run's last shard is much quicker than compiling again.
    largest = wanted.images if wanted.compiling == "no" else most
    return kept if wanted.images <= kept.images <= largest else wanted


def _even_part(total: int, most: int) -> int:
    return math.ceil(total / math.ceil(total / most))
