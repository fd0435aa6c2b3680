"""Runs the frozen backbone once over the images."""

import copy
from collections.abc import Iterator
from dataclasses import replace
from itertools import batched

import torch
from torch import Tensor

from cogo_engine.devices import resolve_device
from cogo_engine.errors import CogoError
from cogo_runtime.data.batches import OWN_SIZE
from cogo_runtime.data.image_set import ImageSet
from cogo_runtime.models.classifier import Classifier
from cogo_runtime.progress import progress_bar
from cogo_runtime.run.options import Execution
from cogo_runtime.surrogate.member import resized
from cogo_runtime.surrogate.model import Surrogate
from cogo_runtime.surrogate.precision import PRECISIONS, resolve_precision

_DECODED_AT_ONCE = 8  # whatever the batch, since photographs are large


def pooled_features(
    backbone: Classifier, images: ImageSet, execution: Execution, show_progress: bool
) -> Tensor:
    """[images, width], through the very resize and tuned layers that an attack uses."""
    device = resolve_device(execution.device)
    precision = resolve_precision(execution.precision, device)
    tunable = replace(backbone, module=copy.deepcopy(backbone.module))
    model = Surrogate(tunable, device, PRECISIONS[precision], hashed=False)
    count, step = len(images.names), execution.batch_size or model.fitting_batch_size()
    batches = batched(_whole_images(images, model), step)
    features = torch.empty(count, model.classes)
    with torch.no_grad(), progress_bar("Features", count, "image", show_progress) as bar:
        for rows, batch in zip(features.split(step), batches, strict=True):
            rows.copy_(model.logits(torch.cat(batch)))
            bar.update(len(batch))
    if not features.isfinite().all():
        raise CogoError(
            f"{backbone.name} gives features that are not finite in {precision}. "
            "Use --precision fp32, or check its weights."
        )
    return features


def _whole_images(images: ImageSet, model: Surrogate) -> Iterator[Tensor]:
    """Each as an attack at its own resolution shows it: resized in floats, and not cropped."""
    for start in range(0, len(images.names), _DECODED_AT_ONCE):
        for pixels in images.load(slice(start, start + _DECODED_AT_ONCE), OWN_SIZE):
            yield resized(torch.tensor(pixels, device=model.device)[None] / 255, model.size)
