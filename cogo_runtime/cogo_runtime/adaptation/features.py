"""Runs the frozen backbone once over the images."""

import copy
from dataclasses import replace

import torch
from torch import Tensor

from cogo_engine.devices import resolve_device
from cogo_engine.errors import CogoError
from cogo_runtime.data.image_set import ImageSet
from cogo_runtime.models.classifier import Classifier
from cogo_runtime.progress import progress_bar
from cogo_runtime.run.options import Execution
from cogo_runtime.surrogate.model import Surrogate
from cogo_runtime.surrogate.precision import PRECISIONS, resolve_precision

# Detail beyond this multiple of the backbone's size is lost in its resize anyway.
_LARGEST_SCALE = 2


def reading_size(common: tuple[int, int] | None, backbone: tuple[int, int]) -> tuple[int, int]:
    """Images of one size are read whole, as for an attack at their own resolution.

    Those of several sizes have no such resolution, and are cropped as a run crops them.
    """
    if common is None:
        return backbone
    height, width = common
    scale = min(1, _LARGEST_SCALE * max(backbone[0] / height, backbone[1] / width))
    return round(height * scale), round(width * scale)


def pooled_features(
    backbone: Classifier,
    images: ImageSet,
    size: tuple[int, int],
    execution: Execution,
    show_progress: bool,
) -> Tensor:
    """[images, width], through the very resize and tuned layers that an attack uses."""
    device = resolve_device(execution.device)
    precision = resolve_precision(execution.precision, device)
    tunable = replace(backbone, module=copy.deepcopy(backbone.module))
    model = Surrogate(tunable, device, PRECISIONS[precision], hashed=False)
    count, step = len(images.names), execution.batch_size or model.fitting_batch_size()
    features = torch.empty(count, model.classes)
    with torch.no_grad(), progress_bar("Features", count, "image", show_progress) as bar:
        for start in range(0, count, step):
            part = slice(start, start + step)
            pixels = torch.from_numpy(images.load(part, size))
            features[part] = model.logits(pixels.to(device) / 255).cpu()
            bar.update(len(pixels))
    if not features.isfinite().all():
        raise CogoError(
            f"{backbone.name} gives features that are not finite in {precision}. "
            "Use --precision fp32, or check its weights."
        )
    return features
