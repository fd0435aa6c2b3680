"""Attacks a few images, runs the analyses on them and writes the results."""

import logging
import os
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, get_args

import numpy as np
import torch
from torch.utils.data import Dataset

from cogo_engine.errors import CogoError
from cogo_runtime.analysis import pictures, tables
from cogo_runtime.analysis.dispersion import Dispersion, dispersion_passes, measure_dispersion
from cogo_runtime.analysis.output import prepare_output, write_analysis
from cogo_runtime.analysis.sensitivity import sensitivity_maps
from cogo_runtime.analysis.spectrum import Spectrum, measure_spectra
from cogo_runtime.analysis.subject import Subject
from cogo_runtime.attacks.budget import budget_levels
from cogo_runtime.attacks.loop import attack_images
from cogo_runtime.attacks.method import Attack
from cogo_runtime.attacks.presets import Preset, parse_attack
from cogo_runtime.data.image_set import FoundImages, ImageSet
from cogo_runtime.data.options import DataOptions
from cogo_runtime.progress import progress_bar
from cogo_runtime.run.data import usual_size
from cogo_runtime.run.environment import describe_environment
from cogo_runtime.run.options import Execution
from cogo_runtime.run.participants import EnsembleSpec, Model, identify, open_surrogate
from cogo_runtime.settings import AnyCase, OneOrMore
from cogo_runtime.surrogate.model import Surrogate

log = logging.getLogger("cogo")

Kind = Literal["dispersion", "sensitivity", "spectrum"]
PathLike = str | os.PathLike[str]
AttackSource = str | Preset | Attack


class _Options(Execution, DataOptions):
    out: Path
    analyses: OneOrMore[AnyCase[Kind]] = get_args(Kind)


@dataclass(frozen=True)
class Analysis:
    """The numbers in the files. Those of an analysis that was not asked for are empty."""

    images: list[str]
    files: list[Path] = field(default_factory=list)
    dispersion: list[Dispersion] = field(default_factory=list)
    sensitivity: dict[str, np.ndarray] = field(default_factory=dict)
    """By surrogate, as [image, H, W]."""
    spectra: list[Spectrum] = field(default_factory=list)


def analyze(
    data: PathLike | Dataset[Any],
    surrogates: object,
    attacks: AttackSource | Sequence[AttackSource] = "cogo",
    *,
    out: PathLike,
    analyses: str | Sequence[str] | None = None,
    labels: PathLike | None = None,
    label_base: int | None = None,
    class_names: PathLike | None = None,
    no_labels: bool = False,
    skip_unreadable: bool = False,
    eps: float | str = 8 / 255,
    limit: int | None = 8,
    skip: int = 0,
    seed: int = 0,
    device: str | torch.device = "auto",
    precision: str = "auto",
    batch_size: int | str = "auto",
    progress: bool = True,
) -> Analysis:
    """Does what `cogo analyze` does. `surrogates` is as in `evaluate`.

    `analyses` names some of dispersion, sensitivity and spectrum; the default is all three.
    `precision` is that of the attacks. The gradients that are measured are always fp32.
    """
    options = _Options.from_options(
        {
            "data": data,
            "out": out,
            "labels": labels,
            "label_base": label_base,
            "class_names": class_names,
            "no_labels": no_labels,
            "skip_unreadable": skip_unreadable,
            "analyses": analyses,
            "limit": limit,
            "skip": skip,
            "seed": seed,
            "device": device,
            "precision": precision,
            "batch_size": batch_size,
        }
    )
    given = attacks if isinstance(attacks, Sequence) and not isinstance(attacks, str) else [attacks]
    presets, levels = list(map(parse_attack, given)), budget_levels(eps)
    _check_attacks(presets, levels, options)
    # Gradients are needed even when the caller is in inference mode.
    with torch.inference_mode(False):
        return _execute(options, surrogates, presets, levels, progress)


def _check_attacks(presets: list[Preset], levels: int, options: _Options) -> None:
    if not presets:
        raise CogoError("No attack was given. Name at least one, such as cogo.")
    _check_distinct("attack", (preset.name for preset in presets))
    if levels == 0:
        raise CogoError("eps 0 leaves no perturbation to analyse. Use 1/255 or more.")
    if "dispersion" in options.analyses and not any(preset.build().steps for preset in presets):
        raise CogoError(
            f"{presets[0].name} takes no gradients, so it has no dispersion. "
            "Add another attack, or name only the analyses sensitivity and spectrum."
        )


def _check_distinct(role: str, names: Iterable[str]) -> None:
    for name, uses in Counter(names).items():
        if uses > 1:
            raise CogoError(f"The {role} {name} is given twice. Remove one, or rename it.")


def _execute(
    options: _Options, models: object, presets: list[Preset], levels: int, progress: bool
) -> Analysis:
    specs = identify(models, "surrogate")
    _check_distinct("surrogate", (spec.name for spec in specs))
    images = FoundImages(options, show_progress=progress)
    size = usual_size(images, specs)
    surrogates = [_open(spec, options, None, size) for spec in specs]
    for preset in presets:
        preset.check_applies(surrogates)
    data = images.labelled_for(surrogates)
    for surrogate in surrogates:
        if "dispersion" in options.analyses:
            surrogate.require_sites("qkv", "The dispersion analysis")
    prepare_output(options.out, options.analyses, data)

    attacks = [preset.build() for preset in presets]
    dispersed = [each for each in attacks if each.steps and "dispersion" in options.analyses]
    passes = sum(each.gradient_passes for each in attacks) + sum(map(dispersion_passes, dispersed))
    total = len(surrogates) * len(data.names) * passes
    result, subjects = Analysis(data.names), []
    with progress_bar("Analysing", total, "pass", progress) as bar:
        for spec, surrogate in zip(specs, surrogates, strict=True):
            subject = _attack(attacks, surrogate, data, levels, options, bar.update)
            subjects.append(subject)
            if "spectrum" in options.analyses:
                result.spectra.extend(measure_spectra(subject))
            if set(options.analyses) == {"spectrum"}:
                continue
            exact = surrogate
            if surrogate.dtype != torch.float32:
                # 16-bit rounding moves a gradient by more than some rules do.
                in_fp32 = options.model_copy(update={"precision": "fp32"})
                exact = _open(spec, in_fp32, surrogate.size, None)
            batch = options.batch_size or exact.fitting_batch_size()
            if "sensitivity" in options.analyses:
                result.sensitivity[subject.surrogate] = sensitivity_maps(exact, subject, batch)
            for attack in dispersed:
                found = measure_dispersion(
                    attack, exact, subject, levels, options.seed, batch, bar.update
                )
                result.dispersion.extend(found)

    record = _record(options, data, surrogates, presets, levels)
    for analysis in dict.fromkeys(options.analyses):
        contents = _contents(analysis, result, subjects)
        result.files.extend(write_analysis(options.out, analysis, record, contents))
    return result


def _open(
    model: Model | EnsembleSpec,
    options: _Options,
    size: tuple[int, int] | None,
    common_size: tuple[int, int] | None,
) -> Surrogate:
    surrogate = open_surrogate(model, options, size, common_size)
    if not isinstance(surrogate, Surrogate):
        raise CogoError(
            f"{model.name} is exported with one set of rules, and an analysis compares gradients "
            "with and without them. Name the model that it was made from."
        )
    surrogate.require_outputs(False, "an analysis")
    return surrogate


def _attack(
    attacks: list[Attack],
    surrogate: Surrogate,
    data: ImageSet,
    levels: int,
    options: _Options,
    on_passes: Callable[[int], object],
) -> Subject:
    log.info("Attacking %d images with %s", len(data.names), surrogate.name)
    clean = torch.from_numpy(data.load(slice(None), surrogate.size))
    batch = options.batch_size or surrogate.fitting_batch_size()
    if data.labels is None:
        labels = torch.cat([surrogate.predict(part).cpu() for part in clean.split(batch)])
    else:
        labels = torch.tensor(data.labels)
    adversarial = {
        attack.name: attack_images(
            attack, surrogate, clean, labels, levels, options.seed, batch, on_passes
        )
        for attack in attacks
    }
    return Subject(surrogate.name, labels, clean, adversarial)


def _contents(analysis: Kind, result: Analysis, subjects: list[Subject]) -> list[bytes]:
    if analysis == "dispersion":
        return [
            pictures.draw_dispersion(result.dispersion),
            tables.dispersion_csv(result.dispersion),
            tables.dispersion_by_image_csv(result.dispersion, result.images),
        ]
    if analysis == "sensitivity":
        return [
            pictures.draw_sensitivity(subjects, result.sensitivity, result.images),
            tables.sensitivity_npz(subjects, result.sensitivity),
        ]
    return [
        pictures.draw_spectra(result.spectra),
        tables.spectrum_csv(result.spectra),
        tables.spectrum_npz(result.spectra),
    ]


def _record(
    options: _Options,
    data: ImageSet,
    surrogates: list[Surrogate],
    presets: list[Preset],
    levels: int,
) -> dict[str, Any]:
    return {
        "data": data.source.origin,
        "label_file": data.label_origin,
        "unreadable": data.unreadable,
        "images": data.names,
        "eps": f"{levels}/255",
        "seed": options.seed,
        "surrogates": {
            each.name: {
                "weights_hash": each.weights_hash,
                "size": each.size,
                "attack_precision": str(each.dtype).removeprefix("torch."),
            }
            for each in surrogates
        },
        "attacks": {preset.name: preset.parameters() for preset in presets},
        "environment": describe_environment(surrogates[0].device),
    }
