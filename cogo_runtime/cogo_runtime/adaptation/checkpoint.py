"""Takes a backbone's head off, and saves it with a new one in its library's own format."""

import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from timm.models import save_for_hf
from torch import Tensor, nn

from cogo_engine.devices import CPU
from cogo_engine.errors import CogoError, brief
from cogo_runtime.adaptation.ridge import Head
from cogo_runtime.models.classifier import Classifier, load_classifier
from cogo_runtime.models.head import declared_heads
from cogo_runtime.models.huggingface import Logits, save_transformers_model
from cogo_runtime.models.spec import ModelSpec
from cogo_runtime.surrogate.kernels import replace_layers

_BACKBONE_KEYS = ("model", "name", "architecture", "size", "mean", "std")
_USE_A_VIT = "Choose a ViT as the backbone."


def load_backbone(spec: ModelSpec) -> Classifier:
    """Its module gives pooled features, whether or not its weights came with a head."""
    if spec.is_graph:
        raise CogoError(f"{spec.name} is a finished graph, whose head is fixed. {_USE_A_VIT}")
    spec.refuse((key for key in ModelSpec.model_fields if key not in _BACKBONE_KEYS), "a backbone")
    backbone = load_classifier(spec, headless_ok=True)
    module: Any = backbone.module
    if not isinstance(module, Logits):
        module.reset_classifier(0)
    elif module.flip_channels or not declared_heads(module.model):
        raise CogoError(f"{spec.name}: its head or its channel order is unusual. {_USE_A_VIT}")
    else:
        _put_in_each_head(module.model, None)
    module.eval()
    return backbone


@contextmanager
def staged_folder(out: Path) -> Iterator[Path]:
    """Gives a folder to fill, which becomes `out` if that raises nothing."""
    place = out.resolve()
    if place.exists() and (not place.is_dir() or any(place.iterdir())):
        raise CogoError(f"{out} exists and is not empty. Give --out a new or empty folder.")
    place.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".", dir=place.parent) as scratch:
        (folder := Path(scratch, "surrogate")).mkdir()
        yield folder
        if place.exists():
            place.rmdir()  # fails if files have come since
        folder.rename(place)


def save_with_head(backbone: Classifier, head: Head, names: list[str], folder: Path) -> None:
    """Takes over `backbone.module`, and checks that the folder loads as the fitted model."""
    expected = head.logits(_probe(backbone))
    try:
        with torch.random.fork_rng(devices=[]):  # new layers draw their initial weights
            _save(backbone, head, names, folder)
        actual = _probe(load_classifier(ModelSpec(model=str(folder), name=backbone.name)))
        torch.testing.assert_close(actual, expected, atol=0.01, rtol=0.001)
    except (CogoError, AssertionError, RuntimeError, ValueError) as error:
        raise CogoError(
            f"{backbone.name} with its new head does not load as it was fitted, so nothing was "
            f"written: {brief(error)}. {_USE_A_VIT}"
        ) from error
    for weights in folder.glob("*.safetensors"):  # the library lets only their owner read them
        shutil.copymode(folder / "config.json", weights)


def _save(backbone: Classifier, head: Head, names: list[str], folder: Path) -> None:
    module: Any = backbone.module
    own = backbone.preprocessing
    mean, std = (values * (3 // len(values)) for values in (own.mean, own.std))
    if isinstance(module, Logits):
        _put_in_each_head(module.model, head)
        save_transformers_model(module.model, replace(own, mean=mean, std=std), names, folder)
        return
    module.reset_classifier(len(names))
    _put_in_each_head(module, head)
    data = {"input_size": own.shape, "mean": mean, "std": std, "crop_pct": 1.0}
    save_for_hf(
        module, str(folder), {"label_names": names}, safe_serialization=True, data_config=data
    )


def _put_in_each_head(model: nn.Module, head: Head | None) -> None:
    """A distilled model averages two heads, so equal ones read the mean of their two tokens."""

    def build(_old: nn.Module) -> nn.Module:
        if head is None:
            return nn.Identity()
        layer = nn.Linear(head.weight.shape[1], len(head.weight))
        layer.load_state_dict({"weight": head.weight, "bias": head.bias})
        return layer

    last_layers = {list(each.modules())[-1] for each in declared_heads(model)}
    replace_layers(model, last_layers.__contains__, build)


def _probe(model: Classifier) -> Tensor:
    shape, generator = (1, 3, *model.preprocessing.size), torch.Generator().manual_seed(0)
    pixels = torch.randint(256, shape, generator=generator, dtype=torch.uint8)
    return model.module(model.preprocessing(pixels, CPU))
