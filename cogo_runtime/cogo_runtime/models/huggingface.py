"""Hugging Face image classifiers. The only module that imports transformers."""

import json
import logging
from pathlib import Path
from types import ModuleType
from typing import Any

import safetensors.torch
import torch
from PIL import Image
from torch import Tensor, nn

from cogo_engine.errors import CogoError, brief
from cogo_engine.hashing import hash_values
from cogo_engine.preprocessing import Preprocessing
from cogo_runtime.models.processor import flips_channels, read_processor
from cogo_runtime.models.spec import ModelSpec, is_hub_name

log = logging.getLogger("cogo")

_PROCESSOR_FILES = ("preprocessor_config.json", "processor_config.json")
_WEIGHT_FILES = ("model.safetensors", "model.safetensors.index.json", "model-*.safetensors")
_PROVENANCE = ("_name_or_path", "transformers_version")
_SAVE_BOTH = "Save the model and its image processor into one folder with save_pretrained"


class Logits(nn.Module):
    """A transformers classifier as a plain module, from normalised images to logits."""

    def __init__(self, model: Any, flip_channels: bool) -> None:
        super().__init__()
        self.model = model
        self.flip_channels = flip_channels
        # `hash_model` reads plain attributes: it should see the configuration, not the folder.
        settings = json.loads(model.config.to_json_string())
        self.settings = hash_values({k: v for k, v in settings.items() if k not in _PROVENANCE})
        for layer in model.modules():
            if hasattr(layer, "name_or_path"):
                layer.name_or_path = ""

    def forward(self, inputs: Tensor) -> Tensor:
        inputs = inputs.flip(1) if self.flip_channels else inputs
        return self.model(pixel_values=inputs, return_dict=True).logits


def is_transformers_model(module: nn.Module) -> bool:
    ancestors = type(module).__mro__
    return any(kind.__module__ == "transformers.modeling_utils" for kind in ancestors)


def is_transformers_source(reference: str) -> bool:
    """Whether this is a hub name, or a folder or weights file that transformers saved."""
    if is_hub_name(reference):
        return True
    try:
        config = json.loads((_folder_of(Path(reference)) / "config.json").read_bytes())
        return "model_type" in config and "pretrained_cfg" not in config
    except (OSError, ValueError, TypeError):
        return False


def load_transformers_model(spec: ModelSpec, headless_ok: bool) -> tuple[Logits, Preprocessing]:
    spec.refuse(("architecture",), "a Hugging Face model")
    transformers = _require(spec.name)
    path = Path(spec.model)
    if is_hub_name(spec.model):
        path = _download(spec.model, _WEIGHT_FILES)
        log.info("Loading %s at revision %s", spec.model, path.name)
    model = _build(transformers, path, spec.name, headless_ok)
    return _with_processor(model, _folder_of(path), spec)


def adopt_transformers_model(model: Any, name: str) -> tuple[Logits, Preprocessing]:
    """Takes `model` over. Its processor is the one in the place that it was loaded from."""
    origin = str(model.name_or_path)
    if origin and Path(origin).is_dir():
        folder = Path(origin)
    elif is_hub_name(origin):
        folder = _download(origin, (), getattr(model.config, "_commit_hash", None))
    else:
        raise CogoError(
            f"{name} does not come from a folder or a hub name that could give its normalisation. "
            f"{_SAVE_BOTH}, and pass that folder."
        )
    model.set_use_kernels(False)  # the hub's kernels may neither export nor have a backward pass
    log.info("%s takes its size and normalisation from the processor of %s", name, origin)
    return _with_processor(model, folder, ModelSpec(model=origin, name=name))


def save_transformers_model(
    model: Any, preprocessing: Preprocessing, class_names: list[str], folder: Path
) -> None:
    """With a processor that resizes the whole image, as a surrogate does."""
    model.config.id2label = dict(enumerate(class_names))
    model.config.label2id = {name: index for index, name in enumerate(class_names)}
    model.save_pretrained(folder)
    height, width = preprocessing.size
    _require(str(folder)).ViTImageProcessorPil(
        size={"height": height, "width": width},
        image_mean=list(preprocessing.mean),
        image_std=list(preprocessing.std),
        resample=Image.Resampling[preprocessing.interpolation.upper()],
    ).save_pretrained(folder)


def _require(name: str) -> ModuleType:
    try:
        import transformers
    except ImportError as error:
        raise CogoError(
            f"{name} is taken for a Hugging Face model, but transformers cannot be imported "
            f"({brief(error)}). Run: pip install 'transformers>=5.27'"
        ) from error
    if tuple(map(int, transformers.__version__.split(".")[:2])) < (5, 27):
        raise CogoError(
            f"{name} needs transformers 5.27 or later, not {transformers.__version__}. "
            "Run: pip install 'transformers>=5.27'"
        )
    return transformers


def _folder_of(path: Path) -> Path:
    return path.parent if path.is_file() else path


def _download(name: str, weights: tuple[str, ...], revision: str | None = None) -> Path:
    """One revision's folder, so that the weights and the processor belong together."""
    import huggingface_hub

    files = ["config.json", *_PROCESSOR_FILES, *weights]
    try:
        folder = huggingface_hub.snapshot_download(name, revision=revision, allow_patterns=files)
    except Exception as error:
        raise CogoError(
            f"{name} is no folder here, and could not be downloaded: {brief(error)}. "
            "Check the name and the connection to huggingface.co."
        ) from error
    return Path(folder)


def _build(transformers: ModuleType, path: Path, name: str, headless_ok: bool) -> Any:
    try:
        config = transformers.AutoConfig.from_pretrained(_folder_of(path), trust_remote_code=False)
        model_class = _model_class(transformers, config, name, headless_ok)
        # Both of these settings can name kernels, which transformers would download and run.
        config._attn_implementation = None
        if getattr(config, "quantization_config", None):
            raise CogoError(f"{name} is quantised. Use its float weights, or an ONNX file of it.")
        model, found = model_class.from_pretrained(
            None,
            config=config,
            state_dict=_read_weights(path, name),
            dtype=torch.float32,
            use_kernels=False,  # by default, transformers swaps layers for code from the hub
            output_loading_info=True,
        )
    except CogoError:
        raise
    except Exception as error:
        raise CogoError(
            f"{name}: cannot be loaded as a Hugging Face classifier: {brief(error)}. Check that "
            "its files are whole and that it is built into transformers; remote code is never run."
        ) from error
    if missing := sorted(found["missing_keys"]):
        raise CogoError(
            f"{name}: the weights lack {missing[0]}, which would be left random. "
            "Check that config.json belongs to them."
        )
    return model


def _model_class(transformers: ModuleType, config: Any, name: str, headless_ok: bool) -> Any:
    """A backbone becomes its family's classifier with no labels, which gives pooled features."""
    architecture = (config.architectures or ["model without a named architecture"])[0]
    is_classifier = "ForImageClassification" in architecture
    if not headless_ok and not (is_classifier and config.num_labels):
        raise CogoError(
            f"{name} is a {architecture}, which has no classifier head. "
            "Choose weights fine-tuned for image classification."
        )
    if is_classifier:
        return getattr(transformers, architecture)
    found = transformers.MODEL_FOR_IMAGE_CLASSIFICATION_MAPPING.get(type(config), None)
    if found is None:
        raise CogoError(
            f"{name} is a {architecture}, for which transformers has no image classifier to say "
            "how its features are pooled. Choose a ViT, DeiT or DINOv2 model, or timm's copy."
        )
    config.num_labels = 0
    return found[0] if isinstance(found, tuple) else found


def _read_weights(path: Path, name: str) -> dict[str, Tensor]:
    """Read here, because transformers follows an index or a configuration to a pickle."""
    whole = path if path.is_file() else path / "model.safetensors"
    index = path / "model.safetensors.index.json"
    if whole.is_file():
        files = [whole]
    elif index.is_file():
        shards = json.loads(index.read_bytes())["weight_map"].values()
        files = [path / shard for shard in sorted(set(shards))]
    else:
        raise CogoError(
            f"{name} has no model.safetensors, and pickles, which can run code, are never opened. "
            f"Load it yourself. {_SAVE_BOTH}, and pass that folder."
        )
    return {k: v for file in files for k, v in safetensors.torch.load_file(file).items()}


def _with_processor(model: Any, folder: Path, spec: ModelSpec) -> tuple[Logits, Preprocessing]:
    if any((folder / file).is_file() for file in _PROCESSOR_FILES):
        processor = _open_processor(folder, spec.name)
        return Logits(model, flips_channels(processor)), read_processor(processor, spec)
    if spec.mean is None or spec.height_width is None:
        raise CogoError(
            f"{spec.name}: {folder} has no preprocessor_config.json, so the normalisation is "
            f"unknown. {_SAVE_BOTH}, or pass a .toml with model, size, mean and std."
        )
    return Logits(model, False), Preprocessing(spec.height_width, interpolation="bilinear")


def _open_processor(folder: Path, name: str) -> Any:
    processors = _require(name).AutoImageProcessor
    try:
        return processors.from_pretrained(folder, backend="pil", trust_remote_code=False)
    except Exception as error:
        raise CogoError(
            f"{name}: the image processor in {folder} cannot be loaded: {brief(error)}. "
            "Save it again with save_pretrained; remote code is never run."
        ) from error
