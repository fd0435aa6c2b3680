"""The Python interface."""

import os
import tempfile
from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import Dataset

from cogo_engine.errors import CogoError, brief
from cogo_runtime.attacks.acceleration import choose_compiling
from cogo_runtime.attacks.budget import budget_levels
from cogo_runtime.attacks.loop import attack_images
from cogo_runtime.attacks.method import Attack
from cogo_runtime.attacks.presets import Preset, parse_attack
from cogo_runtime.data.goals import check_goals
from cogo_runtime.models.targets import TargetSource
from cogo_runtime.progress import progress_bar
from cogo_runtime.report.results import Report, load_report
from cogo_runtime.run.bundle import write_bundle
from cogo_runtime.run.execute import execute_run, execute_scoring
from cogo_runtime.run.memory import within_memory
from cogo_runtime.run.options import Execution, RunOptions
from cogo_runtime.run.participants import identify
from cogo_runtime.run.prediction_files import refuse_prediction_files
from cogo_runtime.run.remembered import ready_surrogate
from cogo_runtime.surrogate.loading import DEFAULT_SURROGATE, SurrogateSource
from cogo_runtime.surrogate.precision import fastest_if_safe

Classes = Tensor | np.ndarray | Sequence[int]
Method = str | Preset | Attack
PathLike = str | os.PathLike[str]
Surrogates = SurrogateSource | Sequence[SurrogateSource] | Mapping[str, SurrogateSource]
Targets = TargetSource | Sequence[TargetSource] | Mapping[str, TargetSource]


def attack[Images: (Tensor, np.ndarray)](
    images: Images,
    labels: Classes | None = None,
    surrogate: SurrogateSource = DEFAULT_SURROGATE,
    method: Method = "cogo",
    eps: float | str = 8 / 255,
    seed: int = 0,
    *,
    target_labels: Classes | int | None = None,
    device: str | torch.device = "auto",
    precision: str = "auto",
    batch_size: int | str = "auto",
    compile: bool | None = None,
    progress: bool = True,
) -> Images:
    """Makes adversarial images, returned in the form given and on the 8-bit grid.

    `images` is NCHW RGB: uint8, or float in [0, 1]. Without `labels`, the surrogate's own
    predictions stand in. `target_labels`, one class or one for each image, makes the attack
    targeted. `method` is `name[:key=value,...]`, a `Preset` or an `Attack`. A module given as
    `surrogate` is copied; a timm model brings its normalisation, and any other gets pixels in
    [0, 1].
    """
    execution = Execution.from_options(
        {
            "device": device,
            "precision": precision,
            "batch_size": batch_size,
            "compile": compile,
            "seed": seed,
        }
    )
    refuse_prediction_files(surrogate, "surrogate")
    preset, levels = parse_attack(method), budget_levels(eps)
    recipe = preset.build()
    if not recipe.queries:
        fastest = fastest_if_safe(execution.precision, levels, target_labels is not None)
        execution = execution.model_copy(update={"precision": fastest})
    # Gradients are needed even when the caller is in inference mode.
    with torch.inference_mode(False):
        given = _as_tensor(images, "images")
        pixels = _to_pixels(given)
        size = (pixels.shape[2], pixels.shape[3])
        model = ready_surrogate(identify([surrogate], "surrogate")[0], execution, size)
        preset.check_applies([model])
        unused = recipe.on_features and target_labels is None  # and maybe of other classes
        classes = (
            None
            if unused
            else _classes_to_attack(labels, target_labels, len(pixels), model.classes)
        )
        passes = len(pixels) * (recipe.gradient_passes + recipe.queries)
        batch = execution.batch_size or model.fitting_batch_size()
        with progress_bar("Attacking", passes, "pass", progress) as bar:
            work = partial(
                attack_images,
                *(recipe, model, pixels, classes, levels, execution.seed),
                on_passes=bar.update,
                targeted=target_labels is not None,
                compiling=choose_compiling(execution.compile, recipe, model, batch, len(pixels)),
            )
            adversarial, _ = within_memory(work, batch, model.name)
    if given.is_floating_point():
        adversarial = _to_floats(adversarial, pixels, given, levels)
    return adversarial.numpy() if isinstance(images, np.ndarray) else adversarial


def evaluate(
    data: PathLike | Dataset[Any],
    surrogates: Surrogates | None = None,
    attacks: Method | Sequence[Method] | None = None,
    targets: Targets | None = None,
    out: PathLike | None = None,
    *,
    labels: PathLike | None = None,
    label_base: int | None = None,
    class_names: PathLike | None = None,
    no_labels: bool = False,
    skip_unreadable: bool = False,
    eps: float | str | Sequence[float | str] | None = None,
    sweep: Mapping[str, Iterable[object]] | None = None,
    resolution: str | int | tuple[int, int] = "model",
    targeted: bool = False,
    target_class: int | None = None,
    preset: str | None = None,
    skip_models: str | Sequence[str] = (),
    replace: Mapping[str, PathLike] | None = None,
    limit: int | None = None,
    skip: int = 0,
    seed: int = 0,
    device: str | torch.device = "auto",
    precision: str = "auto",
    backend: str = "auto",
    batch_size: int | str = "auto",
    compile: bool | None = None,
    workers: int | None = None,
    ray_address: str | None = None,
    shard: str | None = None,
    preflight: bool = True,
    progress: bool = True,
) -> Report:
    """Does what `cogo run` does. Without `out`, nothing is kept but the report.

    `data` may also be a map-style data set of (image, label) pairs, before any normalisation.

    The attack is `cogo` and eps is 8/255, unless they or a preset are given. A target may also be
    a timm model, or any callable from uint8 NCHW images to scores. Pass a mapping to give models
    names of your own.
    """
    if out is None and (shard or ray_address):
        raise CogoError("`shard` and `ray_address` need a folder that others can see. Add `out`.")
    with tempfile.TemporaryDirectory() as scratch, torch.inference_mode(False):
        options = RunOptions.from_options(
            {
                "data": data,
                "out": scratch if out is None else out,
                "labels": labels,
                "label_base": label_base,
                "class_names": class_names,
                "no_labels": no_labels,
                "skip_unreadable": skip_unreadable,
                "attack": attacks,
                "eps": eps,
                "sweep": sweep,
                "resolution": resolution,
                "targeted": targeted,
                "target_class": target_class,
                "preset": preset,
                "skip_model": skip_models,
                "replace": replace,
                "limit": limit,
                "skip": skip,
                "seed": seed,
                "device": device,
                "precision": precision,
                "backend": backend,
                "batch_size": batch_size,
                "compile": compile,
                "workers": workers,
                "ray_address": ray_address,
                "shard": shard,
                "preflight": preflight,
            }
        )
        execute_run(options, surrogates, targets, progress)
        report = load_report(options.out)
        return report.detach() if out is None else report


def score(
    run: PathLike,
    targets: Targets,
    *,
    device: str | torch.device = "auto",
    backend: str = "auto",
    batch_size: int | str = "auto",
    workers: int | None = None,
    ray_address: str | None = None,
    preflight: bool = True,
    progress: bool = True,
) -> Report:
    """Does what `cogo score` does: scores a run's stored images on more targets.

    A target may also be a CSV file of predictions, from `cogo-replay` or any other system.
    """
    execution = Execution.from_options(
        {
            "device": device,
            "backend": backend,
            "batch_size": batch_size,
            "workers": workers,
            "ray_address": ray_address,
            "preflight": preflight,
        }
    )
    execute_scoring(Path(run), targets, execution, progress)
    return load_report(run)


def bundle(run: PathLike, target: PathLike, out: PathLike, *, progress: bool = True) -> Path:
    """Does what `cogo bundle` does: writes a run's images as an ONNX target's input tensors.

    Returns the ONNX file that `cogo-replay` must be given with the folder `out`.
    """
    return write_bundle(Path(run), target, Path(out), progress)


def _as_tensor(values: Any, name: str) -> Tensor:
    if isinstance(values, Tensor):
        return values.detach()
    try:
        return torch.from_numpy(np.array(values, order="C"))
    except (TypeError, ValueError) as error:
        raise CogoError(f"{name} should be a tensor or a NumPy array: {brief(error)}.") from error


def _to_pixels(images: Tensor) -> Tensor:
    if images.ndim != 4 or images.shape[1] != 3 or 0 in images.shape[2:]:
        raise CogoError(
            f"images has shape {list(images.shape)}, but should be [images, 3, height, width]. "
            "Use images[None] for one image, or permute(0, 3, 1, 2) for channels-last ones."
        )
    if images.dtype == torch.uint8:
        return images
    if not images.is_floating_point():
        raise CogoError(f"images has dtype {images.dtype}. Use uint8, or floats in [0, 1].")
    if not ((images >= 0) & (images <= 1)).all():
        raise CogoError(
            f"Float images must lie in [0, 1], but these run from {images.min():.3g} to "
            f"{images.max():.3g}. Pass them before normalisation; the surrogate applies its own."
        )
    return (images.float() * 255).round().byte()


def _to_floats(adversarial: Tensor, pixels: Tensor, given: Tensor, levels: int) -> Tensor:
    """A value between two grey levels was rounded, which used up part of its budget."""
    rounding = pixels - given.float() * 255
    off_grid = rounding.abs() > 255 * torch.finfo(given.dtype).eps + 1e-4
    change = adversarial.short() - pixels
    too_far = off_grid & (change.abs() == levels) & (change * rounding > 0)
    return (adversarial - change.sign() * too_far).to(given.dtype) / 255


def _classes_to_attack(labels: object, goals: object, images: int, classes: int) -> Tensor | None:
    """The goals of a targeted attack, or else the labels."""
    own = None if labels is None else _to_classes(labels, "labels", images, classes)
    if goals is None:
        return own
    given = _as_tensor(goals, "target_labels")
    each = given if given.ndim else given.repeat(images)
    aims = _to_classes(each, "target_labels", images, classes)
    if own is not None:
        check_goals(aims.tolist(), own.tolist())
    return aims


def _to_classes(labels: object, name: str, images: int, classes: int) -> Tensor:
    indices = _as_tensor(labels, name)
    if indices.shape != (images,) or (images and indices.is_floating_point()):
        raise CogoError(
            f"{name} is {indices.dtype} of shape {list(indices.shape)}. "
            f"Give one integer class index for each of the {images} images."
        )
    indices = indices.long().clone()
    if outside := indices[(indices < 0) | (indices >= classes)].tolist():
        raise CogoError(
            f"Label {outside[0]} in {name} is out of range: the surrogate has classes 0 to "
            f"{classes - 1}."
        )
    return indices
