"""PyTorch classifiers, from timm or Hugging Face: by name, from files, or as users' modules."""

import copy
import logging
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path
from typing import Any

import safetensors.torch
import timm
import torch
from torch import nn

from cogo_engine.errors import CogoError, brief
from cogo_engine.hashing import hash_model, hash_weights
from cogo_engine.preprocessing import Preprocessing
from cogo_runtime.models import huggingface
from cogo_runtime.models.head import is_headless
from cogo_runtime.models.spec import ModelSpec, is_local

log = logging.getLogger("cogo")


@dataclass(frozen=True)
class Classifier:
    """A frozen module that is ours to change, with the preprocessing that its weights expect."""

    name: str
    module: nn.Module
    preprocessing: Preprocessing

    @property
    def headless(self) -> bool:
        """Whether the module gives pooled features [images, width] in place of logits."""
        return is_headless(self.module)

    @cached_property
    def weights_hash(self) -> str:
        return hash_weights(self.module)

    @cached_property
    def model_hash(self) -> str:
        return hash_model(self.module, self.weights_hash)


def load_classifier(spec: ModelSpec, headless_ok: bool = False) -> Classifier:
    spec.refuse(("layout", "output"), "a PyTorch model")
    name = spec.name
    # Building a model draws its initial weights, which must not move the caller's generator.
    with torch.random.fork_rng(devices=[]):
        if huggingface.is_transformers_source(spec.model):
            return _from_transformers(*huggingface.load_transformers_model(spec, headless_ok), spec)
        if is_local(spec.model):
            module = _load_checkpoint(spec, may_resize=headless_ok)  # a target must stay as it is
        else:
            spec.refuse(("architecture",), "a timm name")
            module = _download(spec.model, spec)
    if is_headless(module) and not headless_ok:
        raise CogoError(
            f"{name} has no classifier head. Choose weights fine-tuned for classification; "
            "their timm tags end in _in1k."
        )
    return Classifier(name, _freeze(module), _timm_preprocessing(module, spec))


def adopt_module(
    module: nn.Module,
    name: str,
    size: tuple[int, int] | None = None,
    usual_size: tuple[int, int] | None = None,
) -> Classifier:
    """A timm or Hugging Face model keeps its own size and normalisation.

    Any other takes pixels in [0, 1]: at `size`, or else the size of a ViT inside it, or else
    `usual_size`, or else 224.
    """
    module = private_copy(module, name)
    spec = ModelSpec(model=name, name=name)
    if huggingface.is_transformers_model(module):
        return _from_transformers(*huggingface.adopt_transformers_model(module, name), spec)
    if is_timm_model(module):
        return Classifier(name, module, _timm_preprocessing(module, spec))
    sizes = (size, *map(_built_size, module.modules()), usual_size)
    return Classifier(name, module, Preprocessing(next(filter(None, sizes), (224, 224))))


def private_copy(module: nn.Module, name: str) -> nn.Module:
    try:
        return _freeze(copy.deepcopy(unwrap(module)))
    except Exception as error:
        raise CogoError(
            f"{name} cannot be copied: {brief(error)}. Pass a module that copy.deepcopy accepts; "
            "yours is never changed in place."
        ) from error


def unwrap(module: nn.Module) -> nn.Module:
    """Takes off torch.compile and data-parallel wrappers, which hide a timm configuration."""
    module = getattr(module, "_orig_mod", module)
    if isinstance(module, nn.DataParallel | nn.parallel.DistributedDataParallel):
        return unwrap(module.module)
    return module


def is_timm_model(module: nn.Module) -> bool:
    return "mean" in getattr(unwrap(module), "pretrained_cfg", {})


def brings_preprocessing(module: nn.Module) -> bool:
    return is_timm_model(module) or huggingface.is_transformers_model(unwrap(module))


def _from_transformers(module: Any, own: Preprocessing, spec: ModelSpec) -> Classifier:
    channels = getattr(module.model.config, "num_channels", None)
    model = Classifier(spec.name, _freeze(module), _with_settings(own, spec, channels))
    height, width = model.preprocessing.size
    blank = torch.zeros(1, 3, height, width, dtype=torch.uint8)
    try:
        weight = next(module.parameters())
        module(model.preprocessing(blank, weight.device).to(weight.dtype))
    except Exception as error:
        raise CogoError(
            f"{spec.name} gives no logits for a {height}x{width} image: {brief(error)}. "
            "Check that it is an image classifier, and that this size is the model's."
        ) from error
    return model


@cache
def _announce(name: str) -> None:
    """Once, though a run opens a model again to use it and to check it."""
    log.info("Loading %s", name)


def _download(name: str, spec: ModelSpec) -> nn.Module:
    _announce(name)
    try:
        return timm.create_model(name, pretrained=True, **_size_argument(name, spec))
    except Exception as error:
        raise CogoError(
            f"The weights of {name} could not be downloaded: {brief(error)}. Check the connection "
            "to huggingface.co, or fetch its config.json and model.safetensors into a folder "
            "and pass that folder."
        ) from error


def _load_checkpoint(spec: ModelSpec, may_resize: bool) -> nn.Module:
    path = Path(spec.model)
    weights = path / "model.safetensors" if path.is_dir() else path
    if not weights.is_file():
        raise CogoError(
            f"{path}: the folder has no model.safetensors. Save the model with "
            "timm.models.save_for_hf(model, folder, safe_serialization=True)."
        )
    if spec.architecture is None and not weights.with_name("config.json").is_file():
        raise CogoError(
            f"{path}: nothing says which architecture these weights are for. Put timm's "
            "config.json beside them, or pass a .toml with model, architecture, mean and std."
        )
    if spec.architecture and "." not in spec.architecture and spec.mean is None:
        raise CogoError(
            f"{spec.name}: the checkpoint's normalisation is unknown. Add mean and std, or give "
            "the architecture with the tag of the weights that it was trained from."
        )
    try:
        state = safetensors.torch.load_file(weights)
        if spec.architecture:
            arguments = _size_argument(spec.architecture, spec)
            module = timm.create_model(spec.architecture, **arguments)
            _fit_head(module, state)
        else:
            module = timm.create_model(f"local-dir:{weights.parent}")
        module.load_state_dict(state)
        _fit_size(module, spec.height_width if may_resize else None)
    except Exception as error:
        raise CogoError(
            f"{weights}: cannot be loaded as a timm checkpoint: {brief(error)}. "
            "Check that it is a whole safetensors file, and that the architecture matches it."
        ) from error
    return module


def _size_argument(architecture: str, spec: ModelSpec) -> dict[str, Any]:
    """ViTs are built for one input size; most CNNs take no such argument."""
    config = timm.get_pretrained_cfg(architecture)
    return {"img_size": spec.height_width} if config and config.fixed_input_size else {}


def _fit_head(module: Any, state: dict[str, torch.Tensor]) -> None:
    heads = module.pretrained_cfg["classifier"]
    head = heads if isinstance(heads, str) else heads[0]
    module.reset_classifier(len(state.get(f"{head}.weight", ())))


def _fit_size(module: Any, size: tuple[int, int] | None) -> None:
    """Resamples a checkpoint's position embeddings, as timm does for a name's weights."""
    is_other_size = size not in (None, _built_size(module))
    is_fixed = module.pretrained_cfg.get("fixed_input_size")
    if is_other_size and is_fixed and hasattr(module, "set_input_size"):
        module.set_input_size(img_size=size)


def _freeze(module: nn.Module) -> nn.Module:
    for parameter in module.parameters():  # TorchScript modules have no requires_grad_
        parameter.detach_()
    return module.eval()


def _built_size(module: nn.Module) -> tuple[int, int] | None:
    size = getattr(getattr(module, "patch_embed", None), "img_size", None)
    size = size or getattr(getattr(module, "patch_embeddings", None), "image_size", None)
    return (size[0], size[1]) if isinstance(size, tuple | list) else None


def _timm_preprocessing(module: Any, spec: ModelSpec) -> Preprocessing:
    config = module.pretrained_cfg
    channels, height, width = config["input_size"]
    own = Preprocessing(
        size=_built_size(module) or (height, width),
        mean=tuple(config["mean"]),
        std=tuple(config["std"]),
        interpolation=config["interpolation"],
    )
    return _with_settings(own, spec, channels)


def _with_settings(own: Preprocessing, spec: ModelSpec, channels: int | None) -> Preprocessing:
    """What a .toml states takes the place of the model's own configuration."""
    if spec.pixel_range and spec.mean is None:
        raise CogoError(f"{spec.name}: pixel_range needs mean and std in the same range. Add them.")
    return checked_preprocessing(
        spec.name,
        Preprocessing(
            size=spec.height_width or own.size,
            mean=spec.mean or own.mean,
            std=spec.std or own.std,
            pixel_range=spec.pixel_range or 1,
            channels=spec.channels or ("grey" if channels == 1 else "rgb"),
            interpolation=spec.interpolation or own.interpolation,
            crop=spec.crop or 1.0,
            resize=spec.resize or "stretch",
        ),
        channels,
    )


def checked_preprocessing(
    name: str, preprocessing: Preprocessing, model_channels: int | None
) -> Preprocessing:
    channels = 1 if preprocessing.channels == "grey" else 3
    if model_channels not in (None, channels):
        raise CogoError(
            f"{name}: the model takes {model_channels} channels, but '{preprocessing.channels}' "
            f"has {channels}. Correct `channels` or `layout` in its .toml."
        )
    if not {len(preprocessing.mean), len(preprocessing.std)} <= {1, channels}:
        raise CogoError(f"{name}: give mean and std as one number, or one for each channel.")
    return preprocessing
