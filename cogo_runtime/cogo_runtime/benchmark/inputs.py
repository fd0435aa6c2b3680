"""Images and weights to time with, which need no download."""

from pathlib import Path
from tempfile import mkdtemp

import numpy as np
import skimage.data
import timm
import torch
from PIL import Image, ImageOps
from torch import Tensor

from cogo_engine.errors import CogoError
from cogo_runtime.models.spec import ModelSpec, is_local
from cogo_runtime.run.participants import EnsembleSpec, Model


def photographs(count: int, size: tuple[int, int]) -> Tensor:
    """uint8 NCHW, shifted so that they differ."""
    sources = skimage.data.cat(), skimage.data.coffee(), skimage.data.astronaut()
    fitted = [np.asarray(ImageOps.fit(Image.fromarray(each), size[::-1])) for each in sources]
    shifted = [np.roll(fitted[n % 3], divmod(n, size[1]), (0, 1)) for n in range(count)]
    return torch.from_numpy(np.stack(shifted)).permute(0, 3, 1, 2).contiguous()


def write_photographs(count: int, size: tuple[int, int], scratch: Path) -> Path:
    folder = Path(mkdtemp(dir=scratch))
    for index, image in enumerate(photographs(count, size)):
        Image.fromarray(image.permute(1, 2, 0).numpy()).save(folder / f"{index:06}.png")
    return folder


def surrogate_with_random_weights(
    model: Model | EnsembleSpec, scratch: Path
) -> Model | EnsembleSpec:
    if isinstance(model, EnsembleSpec):
        return EnsembleSpec(
            model.name, tuple(with_random_weights(x, scratch) for x in model.members)
        )
    return with_random_weights(model, scratch)


def with_random_weights(model: Model, scratch: Path) -> Model:
    """A timm name becomes a checkpoint. A file or module has its weights already."""
    if not isinstance(model, ModelSpec) or is_local(model.model):
        return model
    if not timm.is_model(model.model):
        raise CogoError(f"{model.name} is not a timm model. Remove --random-weights.")
    folder = mkdtemp(dir=scratch)
    timm.models.save_for_hf(timm.create_model(model.model), folder, safe_serialization=True)
    return model.model_copy(update={"model": folder})
