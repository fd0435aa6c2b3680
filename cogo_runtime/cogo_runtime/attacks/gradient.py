"""An attack's gradient: its views and rules around the surrogate's backward pass."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor

from cogo_engine.errors import CogoError, brief
from cogo_runtime.attacks.losses import Opposite
from cogo_runtime.attacks.method import Attack, Rule, SiteEdit, State, View
from cogo_runtime.attacks.randomness import ImageRandomness
from cogo_runtime.surrogate.exported import AnySurrogate, ExportedSurrogate
from cogo_runtime.surrogate.model import Gradients
from cogo_runtime.surrogate.sites import Edit, Site


class Noise(NamedTuple):
    """Every random number of one step. Each tensor starts with [image, sample]."""

    views: tuple[Tensor, ...]
    rules: tuple[Tensor, ...]
    """[image, sample, site that the rule acts at, draw]"""

    def samples(self, start: int, stop: int) -> "Noise":
        return Noise(
            tuple(draws[:, start:stop] for draws in self.views),
            tuple(draws[:, start:stop] for draws in self.rules),
        )


def draw_shape(rule: Rule, surrogate: AnySurrogate) -> tuple[int, int]:
    """Of one input's draws: the sites that the rule acts at, and its draws at each."""
    return sum(map(rule.acts_at, surrogate.sites)), rule.draws


def draw_noise(
    attack: Attack,
    surrogate: AnySurrogate,
    randomness: ImageRandomness,
    step: int,
    shape: torch.Size,
) -> Noise:
    def for_view(view: View, stream: tuple[str, ...]) -> Tensor:
        generators = randomness.generators(step, *stream)
        return torch.stack([_call(view, view.draw, g, attack.samples, shape) for g in generators])

    def for_rule(rule: Rule, stream: tuple[str, ...]) -> Tensor:
        size = (len(randomness), attack.samples, *draw_shape(rule, surrogate))
        draws = torch.empty(size, device=surrogate.device)
        if rule.draws:
            for own, generator in zip(draws, randomness.generators(step, *stream), strict=True):
                own.uniform_(generator=generator)
        return draws

    return Noise(
        tuple(map(for_view, attack.views, _streams(attack.views))),
        tuple(map(for_rule, attack.rules, _streams(attack.rules))),
    )


def _streams(parts: Sequence[View | Rule]) -> Iterator[tuple[str, ...]]:
    """A stream for each kind of part, so that switching one part off leaves the others' draws."""
    uses: Counter[tuple[str, ...]] = Counter()
    for part in parts:
        stream = (type(part).__name__, *([part.kind] if isinstance(part, Rule) else []))
        yield (*stream, *["again"] * uses[stream])
        uses[stream] += 1


def sample_gradients(
    attack: Attack,
    surrogate: AnySurrogate,
    images: Tensor,
    labels: Tensor,
    noise: Noise,
    samples: int,
    state: State | None = None,
    expose_qkv: bool = False,
) -> Gradients:
    """One pass over `samples` views of each image. Its `image` is [image, sample, 3, H, W].

    Without `state`, the images are clean ones at the attack's first step.
    """
    state = state or first_state(attack, surrogate, images, noise)
    with torch.enable_grad():
        source, inputs = _apply_views(attack, images, noise, samples, state)
    repeated_labels = labels[:, None].expand(-1, samples, *labels.shape[1:]).flatten(0, 1)
    draws = [each.flatten(0, 1) for each in noise.rules]
    result = ruled_gradient(
        attack, surrogate, inputs.flatten(0, 1), repeated_labels, draws, expose_qkv
    )
    gradient = result.image.unflatten(0, (len(images), samples))
    if source is not None:
        (gradient,) = torch.autograd.grad(inputs, source, gradient)
    return replace(result, image=gradient)


def ruled_gradient(
    attack: Attack,
    surrogate: AnySurrogate,
    inputs: Tensor,
    labels: Tensor,
    draws: Sequence[Tensor],
    expose_qkv: bool = False,
) -> Gradients:
    """The gradient function, which an export traces. Each rule's draws are [input, site, draw]."""
    if isinstance(surrogate, ExportedSurrogate):
        result = surrogate.gradient(inputs, labels, [each for each in draws if each.numel()])
        is_targeted = isinstance(attack.loss, Opposite)
        return replace(result, image=-result.image) if is_targeted else result
    edits, loss = _edits(attack, surrogate, draws), partial(_call, attack.loss, attack.loss)
    return surrogate.gradient(
        inputs, labels, loss, edits, expose_qkv, on_features=attack.on_features
    )


def first_state(
    attack: Attack, surrogate: AnySurrogate, clean: Tensor, noise: Noise, eps: float = 8 / 255
) -> State:
    images, attribution = clean[:, None], clean_attribution(attack, surrogate, clean, noise)
    memory = first_memory(attack, clean)[:, :1]
    return State(images, torch.zeros_like(images), 1 / attack.steps, eps, memory, attribution)


def first_memory(attack: Attack, clean: Tensor) -> Tensor:
    samples = 0 if attack.memory_decay is None else attack.samples
    return clean.new_zeros(len(clean), samples, *clean.shape[1:])


def clean_attribution(
    attack: Attack, surrogate: AnySurrogate, clean: Tensor, noise: Noise
) -> dict[Site, Tensor]:
    """Costs one pass, with the rules at work, if a view needs it."""
    if not attack.needs_attribution:
        return {}
    assert not isinstance(surrogate, ExportedSurrogate)
    result = surrogate.gradient(
        clean,
        clean.new_zeros(len(clean), dtype=torch.int64),
        lambda logits, _labels: logits.sum(1),
        _edits(attack, surrogate, [draws[:, 0] for draws in noise.rules]),
        expose_attribution=True,
    )
    return result.attribution


def _apply_views(
    attack: Attack, images: Tensor, noise: Noise, samples: int, state: State
) -> tuple[Tensor | None, Tensor]:
    """The input of the first differentiated view, if there is one, and the model's input."""
    shape = (len(images), samples, *images.shape[1:])
    source, inputs = None, images[:, None]
    pairs = zip(attack.views, noise.views, strict=True)
    for view, draws in sorted(pairs, key=lambda pair: pair[0].stage):
        if view.differentiated and source is None:
            source = inputs = inputs.detach().expand(shape).requires_grad_()
        viewed = _call(view, view, inputs if view.differentiated else inputs.detach(), draws, state)
        if viewed.shape not in (shape, inputs.shape):
            raise CogoError(
                f"{type(view).__name__} returned shape {list(viewed.shape)}, but a view must "
                f"return [image, sample, 3, height, width], here {list(shape)}."
            )
        if view.differentiated and not viewed.requires_grad:
            raise CogoError(
                f"No gradient passes through {type(view).__name__}. Set `differentiated = False` "
                "on it, to take the gradient at the transformed image."
            )
        passes_unchanged = source is not None and not view.differentiated
        inputs = viewed + (inputs - inputs.detach()) if passes_unchanged else viewed
    return source, inputs.expand(shape)


def _edits(
    attack: Attack, surrogate: AnySurrogate, all_draws: Sequence[Tensor]
) -> dict[Site, Edit]:
    stacks: dict[Site, list[tuple[SiteEdit, Tensor]]] = defaultdict(list)
    for rule, draws in zip(attack.rules, all_draws, strict=True):
        edit, by_site = rule.for_pass(), draws.unbind(1)
        for site, own_draws in zip(filter(rule.acts_at, surrogate.sites), by_site, strict=True):
            stacks[site].append((edit, own_draws))

    def apply_rules(site: Site, gradient: Tensor) -> Tensor:
        for edit, draws in stacks[site]:
            edited = _call(edit, edit, gradient, site, draws)
            if edited.shape != gradient.shape:
                raise CogoError(
                    f"A rule of {attack.name} changed the shape {list(gradient.shape)} to "
                    f"{list(edited.shape)}. Return a gradient of the shape that it was given."
                )
            gradient = edited.to(gradient.dtype)
        return gradient

    return {site: partial(apply_rules, site) for site in stacks}


def _call(part: object, function: Callable[..., object], *arguments: object) -> Tensor:
    """Names the part that fails, which may be a user's own."""
    name = getattr(part, "__name__", type(part).__name__)
    try:
        result = function(*arguments)
    except torch.OutOfMemoryError:
        raise
    except Exception as error:
        shapes = " and ".join(str(list(x.shape)) for x in arguments if isinstance(x, Tensor))
        raise CogoError(
            f"{name} failed{shapes and f' on shapes {shapes}'}: {brief(error)}. "
            "docs/extending.md says what each part of an attack is given."
        ) from error
    if not isinstance(result, Tensor):
        raise CogoError(f"{name} returned {type(result).__name__}. Make it return a tensor.")
    return result
