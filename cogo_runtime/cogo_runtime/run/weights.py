"""Finds out which weights are at hand, without downloading any."""

from collections.abc import Iterator
from contextlib import contextmanager

import huggingface_hub as hub
import timm

from cogo_engine.errors import CogoError, brief
from cogo_runtime.models.spec import ModelSpec, is_local
from cogo_runtime.run.request import Request

_WEIGHT_FILES = ("model.safetensors", "model.safetensors.index.json", "pytorch_model.bin")


def needs_download(model: object) -> bool:
    if not isinstance(model, ModelSpec) or is_local(model.model):
        return False
    cached = (hub.try_to_load_from_cache(_repository(model), file) for file in _WEIGHT_FILES)
    return not any(isinstance(path, str) for path in cached)


def require_lineup(request: Request) -> None:
    """Names every model of a preset that cannot be had, before any of the others is fetched."""
    if request.lineup is None:
        return
    causes = dict.fromkeys(request.lineup.without_file, "timm has no such weights")
    for name, model in zip(request.lineup.targets, request.targets, strict=False):
        if isinstance(model, ModelSpec) and needs_download(model) and (cause := _refusal(model)):
            causes[name] = f"{model.model} cannot be downloaded: {cause}"
    if causes:
        lines = "".join(f"\n  {name}: {cause}" for name, cause in causes.items())
        raise CogoError(
            f"{request.lineup.experiment.name} needs models that cannot be had:{lines}\n"
            "Give each a local file or another model with --replace NAME=MODEL, or leave it out "
            "with --skip-model NAME. The report names both."
        )


@contextmanager
def offline() -> Iterator[None]:
    """Otherwise loading cached weights would fetch a newer revision of them."""
    before, hub.constants.HF_HUB_OFFLINE = hub.constants.HF_HUB_OFFLINE, True
    try:
        yield
    finally:
        hub.constants.HF_HUB_OFFLINE = before


def _repository(model: ModelSpec) -> str:
    config = timm.get_pretrained_cfg(model.model) if timm.is_model(model.model) else None
    return (config and config.hf_hub_id) or model.model


def _refusal(model: ModelSpec) -> str | None:
    if hub.constants.HF_HUB_OFFLINE:
        return "it is not in the cache, and HF_HUB_OFFLINE is set"
    causes = []
    for file in _WEIGHT_FILES:
        try:
            hub.get_hf_file_metadata(hub.hf_hub_url(_repository(model), file))
            return None
        except Exception as error:
            causes.append(brief(error))
            if not isinstance(error, hub.errors.EntryNotFoundError):
                break
    return causes[0]
