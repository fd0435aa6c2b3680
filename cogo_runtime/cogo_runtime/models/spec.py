"""What a model reference means: a timm or hub name, a checkpoint, an ONNX file or a .toml."""

import os
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, TypeAdapter, ValidationError, model_validator

from cogo_engine.backends import Backend
from cogo_engine.defences import Defence
from cogo_engine.errors import CogoError
from cogo_engine.graph_runner import Layout
from cogo_engine.preprocessing import Channels, Interpolation, Resize
from cogo_engine.target import Family
from cogo_runtime.models.timm_names import pinned_name
from cogo_runtime.settings import AnyCase, Number, OneOrMore, Settings, read_toml, split_settings

ENGINE_SUFFIXES = (".engine", ".plan", ".trt")
_PICKLE_SUFFIXES = (".pt", ".pth", ".bin", ".ckpt", ".pkl", ".tar")
_FILE_SUFFIXES = (".onnx", ".safetensors", ".toml", *ENGINE_SUFFIXES, *_PICKLE_SUFFIXES)
_HUB_NAME = re.compile(r"(?!timm/)[\w-][\w.-]*/[\w.-]+", re.IGNORECASE)


def _read_defences(value: object) -> list[object]:
    """Each is `name[:key=value,...]`, or a table with its `kind`."""
    defences: list[object] = []
    for each in value if isinstance(value, list | tuple) else [value]:
        if isinstance(each, str):
            name, settings = split_settings(each, "Defence", "jpeg:quality=75")
            each = {"kind": name.replace("_", "-"), **settings}
        try:
            defences.append(TypeAdapter(Defence).validate_python(each))
        except ValidationError:
            raise ValueError(
                "each should be jpeg:quality=1..100, bit-depth:bits=1..7 or resize-pad:ratio=1..2"
            ) from None
    return defences


class ModelSpec(Settings):
    """The keys of a model's .toml; docs/models.md describes them."""

    model: str
    name: str
    architecture: str | None = None
    size: OneOrMore[Annotated[int, Field(gt=0, le=4096)]] | None = None
    mean: OneOrMore[Number] | None = None
    std: OneOrMore[Annotated[Number, Field(gt=0)]] | None = None
    pixel_range: Literal[1, 255] | None = None
    channels: AnyCase[Channels] | None = None
    interpolation: AnyCase[Interpolation] | None = None
    crop: Annotated[Number, Field(ge=0.25, le=1)] | None = None
    resize: AnyCase[Resize] | None = None
    layout: AnyCase[Layout] | None = None
    output: str | None = None
    class_offset: Annotated[int, Field(ge=0)] = 0
    backend: AnyCase[Backend] = "auto"
    family: AnyCase[Family] | None = None
    accuracy: Annotated[Number, Field(gt=0, lt=1)] | None = None
    defences: Annotated[tuple[Defence, ...], BeforeValidator(_read_defences)] = ()
    class_map: str | None = None

    @model_validator(mode="after")
    def _check_together(self) -> Self:
        if self.size and len(self.size) > 2:
            raise ValueError("size should be one number or [height, width]")
        if (self.mean is None) != (self.std is None):
            raise ValueError("give both mean and std, or neither")
        if self.pixel_range is None and max((*(self.mean or ()), *(self.std or ()), 0)) > 2:
            raise ValueError(
                "mean and std look like 0-255 values, but pixels are scaled to 0-1 by default. "
                "Add pixel_range = 255"
            )
        return self

    @property
    def is_engine(self) -> bool:
        return self.model.lower().endswith(ENGINE_SUFFIXES)

    @property
    def is_onnx(self) -> bool:
        return self.model.lower().endswith(".onnx")

    @property
    def is_graph(self) -> bool:
        return self.is_onnx or self.is_engine

    def backend_with(self, option: Backend) -> Backend:
        if "auto" not in (option, self.backend) and option != self.backend:
            raise CogoError(
                f"{self.name} asks for the {self.backend} back end, and --backend for {option}. "
                "Remove one of the two."
            )
        return self.backend if option == "auto" else option

    @property
    def height_width(self) -> tuple[int, int] | None:
        return (self.size[0], self.size[-1]) if self.size else None

    def stated(self, *left_out: str) -> dict[str, Any]:
        """The keys that were given. A defence is whole, since its kind may be a default."""
        return self.model_dump(include=self.model_fields_set - {*left_out})

    def refuse(self, keys: Iterable[str], role: str) -> None:
        """A setting that would change nothing is an error, since the user expects it to."""
        for key in keys:
            if key in self.model_fields_set:
                raise CogoError(f"{self.name}: '{key}' does not apply to {role}. Remove it.")


def listed_models(models: object) -> list[tuple[str | None, object]]:
    """One model, a list or a name-to-model mapping, as names and models."""
    if isinstance(models, Mapping):
        return [(str(name), model) for name, model in models.items()]
    if isinstance(models, str) or callable(models) or not isinstance(models, Iterable):
        return [(None, models)]
    return [(None, model) for model in models]


def is_local(reference: str) -> bool:
    """Whether this names a file or folder. Anything else is a timm or hub name."""
    path = Path(reference)
    return (
        path.suffix.lower() in _FILE_SUFFIXES
        or path.is_absolute()
        or reference.startswith(".")
        or (path / "config.json").is_file()
        or (len(path.parts) > 1 and path.is_dir())
    )


def is_hub_name(reference: str) -> bool:
    """Whether this is `owner/model` on huggingface.co. timm's own models are left to timm."""
    return bool(_HUB_NAME.fullmatch(reference)) and not is_local(reference)


def relative_to_file(reference: str, file: Path) -> str:
    """Paths inside a settings file start from that file's folder."""
    beside = str(file.parent / Path(reference).expanduser())
    is_beside = is_local(reference) or (Path(beside) / "config.json").is_file()
    return beside if is_beside else reference


def resolve_spec(reference: str | os.PathLike[str]) -> ModelSpec:
    text = os.fspath(reference)
    if not is_local(text):
        name = _full_name(text)
        return ModelSpec(model=name, name=name)
    path = _usable(Path(text))
    if path.suffix.lower() == ".toml":
        return _read_spec(path)
    if path.is_file() and (sidecar := path.with_suffix(".toml")).is_file():
        spec = _read_spec(sidecar)
        if Path(spec.model).resolve() == path.resolve():
            return spec
    return ModelSpec(model=text, name=str(path))


def _full_name(name: str) -> str:
    return name if is_hub_name(name) else pinned_name(name)


def _read_spec(path: Path) -> ModelSpec:
    spec = ModelSpec.parse({"name": str(path)} | read_toml(path), str(path))
    model = relative_to_file(spec.model, path)
    resolved = str(_usable(Path(model))) if is_local(model) else _full_name(model)
    located = {"class_map": str(path.parent / spec.class_map)} if spec.class_map else {}
    return spec.model_copy(update={"model": resolved} | located)


def _usable(path: Path) -> Path:
    if not path.exists():
        raise CogoError(f"{path}: no such model file or folder. Check the path.")
    if path.suffix.lower() in _PICKLE_SUFFIXES:
        raise CogoError(
            f"{path}: this is a pickle, which can run code when loaded, so it is never opened. "
            "Load it yourself and save it with "
            "safetensors.torch.save_model(model, 'model.safetensors')."
        )
    return path
