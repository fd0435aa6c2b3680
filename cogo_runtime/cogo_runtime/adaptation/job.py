"""The steps of `cogo adapt`."""

import logging
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from cogo_engine.errors import CogoError
from cogo_runtime.adaptation.checkpoint import load_backbone, save_with_head, staged_folder
from cogo_runtime.adaptation.examples import Examples, open_examples
from cogo_runtime.adaptation.features import pooled_features
from cogo_runtime.adaptation.options import AdaptOptions
from cogo_runtime.adaptation.result import Adaptation, some_of
from cogo_runtime.adaptation.ridge import Head, fit_head, held_out_predictions
from cogo_runtime.api import PathLike
from cogo_runtime.models.spec import ModelSpec, is_local, resolve_spec
from cogo_runtime.report.statistics import wilson_interval
from cogo_runtime.run.options import Execution

log = logging.getLogger("cogo")

# The accuracy's lower bound must cover this much of the way from chance to every image right.
_LEAST_SKILL = 0.1


def adapt(
    backbone: PathLike,
    data: Any,
    out: PathLike,
    *,
    labels: PathLike | None = None,
    label_base: int | None = None,
    class_names: PathLike | None = None,
    classes: int | None = None,
    skip: int = 0,
    limit: int | None = None,
    skip_unreadable: bool = False,
    max_images: int | None = None,
    size: int | tuple[int, int] | None = None,
    device: str | torch.device = "auto",
    precision: str = "auto",
    batch_size: int | str = "auto",
    progress: bool = True,
) -> Adaptation:
    """Does what `cogo adapt` does. `data` may also be a Dataset."""
    given = {"backbone": backbone, "data": data, "out": out, "size": size}
    labelling = {"labels": labels, "label_base": label_base, "class_names": class_names}
    choice = {"skip": skip, "limit": limit, "skip_unreadable": skip_unreadable}
    counts = {"classes": classes, "max_images": max_images}
    options = AdaptOptions.parse(given | labelling | choice | counts, "Options")
    execution = Execution.from_options(
        {"device": device, "precision": precision, "batch_size": batch_size}
    )
    spec = resolve_spec(options.backbone)
    if options.size:
        spec = ModelSpec.parse(spec.stated() | {"size": options.size}, "Options")

    with torch.inference_mode(False), torch.no_grad(), staged_folder(options.out) as folder:
        examples = open_examples(options, progress)
        model, names = load_backbone(spec), examples.classes.names
        features = pooled_features(model, examples.images, execution, progress)
        truth = torch.tensor(examples.labels)
        head = fit_head(features, truth, len(names))
        predictions = held_out_predictions(features, truth, len(names))
        result = _summarise(spec, options.out, examples, head, predictions)
        _judge(result, examples.images.source.origin)
        save_with_head(model, head, names, folder)
        (folder / "adaptation.json").write_text(result.as_json(), encoding="utf-8")
    return result


def _summarise(
    spec: ModelSpec, out: Path, examples: Examples, head: Head, predictions: Tensor
) -> Adaptation:
    names, truth = examples.classes.names, torch.tensor(examples.labels)
    counts, answers, right = (
        each.bincount(minlength=len(names))
        for each in (truth, predictions, truth[predictions == truth])
    )
    images, correct = len(truth), int(right.sum())
    low, high = wilson_interval(correct, images)
    return Adaptation(
        path=out,
        backbone=Path(spec.name).name if is_local(spec.name) else spec.name,
        class_names=names,
        class_order=examples.classes.order,
        images=images,
        available_images=examples.available,
        accuracy=correct / images,
        accuracy_low=low,
        accuracy_high=high,
        # What the same answers would score in any order, so one large class does not flatter.
        chance=int(counts @ answers) / images**2,
        ridge_strength=head.strength,
        absent_classes=[names[index] for index in (counts == 0).nonzero()],
        weak_classes=[names[index] for index in (2 * right < counts).nonzero()],
    )


def _judge(result: Adaptation, origin: str) -> None:
    if result.accuracy_low < result.chance + _LEAST_SKILL * (1 - result.chance):
        raise CogoError(
            f"{origin}: the head's held-out accuracy is {result.describe_accuracy()}. So near "
            "chance, its attacks would be weak and targets would look robust, so nothing was "
            "written. Check the labels, give more images, or try another backbone."
        )
    for names, fault in (
        (result.absent_classes, "have no images"),
        (result.weak_classes, "have under half of their held-out images right"),
    ):
        if names:
            log.warning(
                "These classes %s, so attacks on their images will be weak and a target will look "
                "too robust on them: %s. Add images of them.",
                *(fault, some_of(names)),
            )
