"""Exports a surrogate's gradient function."""

import logging
from collections import defaultdict
from dataclasses import asdict
from functools import partial
from pathlib import Path

import torch
import torch.nn.functional as F
from torch import Tensor

from cogo_engine import onnx_session
from cogo_engine.devices import CPU
from cogo_engine.errors import CogoError, brief
from cogo_engine.parity import Tensors, check_gradients
from cogo_export.gradient import export_gradient
from cogo_runtime.attacks.gradient import draw_shape, ruled_gradient
from cogo_runtime.attacks.graph_rules import check_exportable, describe_part
from cogo_runtime.attacks.method import Attack
from cogo_runtime.attacks.presets import Preset, parse_attack
from cogo_runtime.exporting.output import check_output, staged_onnx
from cogo_runtime.models.metadata import DrawInput, SurrogateMetadata
from cogo_runtime.run.participants import EnsembleSpec, Model, load_members
from cogo_runtime.surrogate.exported import probe_feeds
from cogo_runtime.surrogate.model import Surrogate
from cogo_runtime.surrogate.sites import Site

log = logging.getLogger("cogo")


def write_surrogate(
    model: Model | EnsembleSpec, preset: Preset | None, out: Path, size: tuple[int, int] | None
) -> None:
    check_output(out, (".onnx",))
    onnx_session.require(CPU)  # for the check
    attack = (preset or parse_attack("mim")).build()
    if not attack.steps:
        raise CogoError(f"{attack.name} takes no gradient. Remove --attack; any graph serves it.")
    check_exportable(attack)
    # The graph is checked against the model as attacks run it, with its tuned layers.
    eager = Surrogate(load_members(model, None, size), CPU, torch.float32, model.name)
    if size not in (None, eager.size):
        raise CogoError(f"{model.name} takes images of size {eager.size}. Remove `size`.")
    (preset or parse_attack("mim")).check_applies([eager])
    classifiers = load_members(model, None, size)
    portable = Surrogate(classifiers, CPU, torch.float32, hashed=False, portable=True)
    metadata = _describe(eager, attack, preset)
    feeds, names = probe_feeds(metadata), ["logits", "image_grad", *metadata.qkv_layers]

    def autograd(given: Tensors) -> Tensors:
        return dict(zip(names, _outputs(attack, eager, *given.values()), strict=True))

    autograd(feeds)  # a user's rule that fails says so itself, and not through the tracer

    log.info("Tracing the forward and backward passes of %s", model.name)
    try:
        graph = export_gradient(partial(_outputs, attack, portable), feeds, names)
    except Exception as error:
        raise CogoError(
            f"The gradient of {model.name} cannot be exported: {brief(error)}. ViT, DeiT, CaiT "
            "and Visformer can; give any other model to --surrogate as it is."
        ) from error
    with staged_onnx(graph, metadata, out) as saved:
        try:
            results = onnx_session.OnnxSession(saved, CPU).run_all(feeds)
            largest = check_gradients(results, autograd, feeds)
        except CogoError as error:
            raise CogoError(
                f"The graph of {model.name} failed its check against autograd, so nothing was "
                f"written: {brief(error)}. Give the model to --surrogate as it is."
            ) from error
    log.info(
        "Its logits, image gradient and %d qkv gradients match autograd to %.1e",
        *(len(metadata.qkv_layers), largest),
    )


def _outputs(
    attack: Attack, surrogate: Surrogate, images: Tensor, labels: Tensor, *given: Tensor
) -> list[Tensor]:
    remaining, draws = iter(given), []
    for rule in attack.rules:
        shape = draw_shape(rule, surrogate)
        draws.append(next(remaining) if all(shape) else images.new_zeros(images.shape[0], *shape))
    result = ruled_gradient(attack, surrogate, images, labels, draws, expose_qkv=True)
    layers = _qkv_layers(surrogate).values()
    return [result.logits, result.image, *(_join([result.qkv[s] for s in x]) for x in layers)]


def _qkv_layers(surrogate: Surrogate) -> dict[tuple[int, str], list[Site]]:
    layers = defaultdict(list)
    for site in surrogate.sites_of("qkv"):
        if site.at != "input":
            layers[site.member, site.layer.rpartition(".")[0]].append(site)
    return layers


def _join(parts: list[Tensor]) -> Tensor:
    """Separate q, k and v as one. In CaiT's class attention only the first token has a query."""
    if len(parts) == 1:
        return parts[0]
    tokens = parts[-1].shape[1]
    return torch.cat([F.pad(part, (0, 0, 0, tokens - part.shape[1])) for part in parts], 2)


def _describe(surrogate: Surrogate, attack: Attack, preset: Preset | None) -> SurrogateMetadata:
    shapes = ((rule, draw_shape(rule, surrogate)) for rule in attack.rules)
    drawing = [(type(rule).__name__, shape) for rule, shape in shapes if all(shape)]
    layers = (layer for _, layer in _qkv_layers(surrogate))
    return SurrogateMetadata(
        model="+".join(Path(name).name for name in surrogate.name.split("+")),
        preprocessing=surrogate.preprocessing,
        classes=surrogate.classes,
        class_names=surrogate.class_names(),
        weights_hash=surrogate.weights_hash,
        member_hashes=surrogate.member_hashes,
        attack=preset.name if preset else None,
        loss=describe_part(attack.loss),
        rules=[describe_part(rule) for rule in attack.rules],
        draws=[
            DrawInput(input=f"draws_{index}", rule=rule, shape=("batch", *shape))
            for index, (rule, shape) in enumerate(drawing)
        ],
        qkv_layers={f"qkv_grad_{index}": layer for index, layer in enumerate(layers)},
        sites=[asdict(site) for site in surrogate.sites],
        activation_bytes=surrogate.activation_bytes,
    )
