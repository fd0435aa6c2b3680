"""The analyses as PNG pictures."""

import io
import textwrap
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import matplotlib.style
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure, SubFigure
from torch import Tensor

from cogo_runtime.analysis.dispersion import POINTS, Dispersion
from cogo_runtime.analysis.spectrum import Spectrum
from cogo_runtime.analysis.subject import Subject

SHOWN_IMAGES = 8

# Names may hold `$`, which would otherwise start a formula.
_STYLE = {"text.parse_math": False, "font.size": 9, "axes.titlesize": 9, "savefig.dpi": 150}
_BESIDE: dict[str, Any] = {"loc": "upper left", "bbox_to_anchor": (1, 1), "frameon": False}
_LEAST_POWER = 1e-12


def draw_dispersion(results: Sequence[Dispersion]) -> bytes:
    def draw(panel: SubFigure, own: list[Dispersion]) -> None:
        axes = panel.subplots(2, len(POINTS), sharex=True, sharey="row")
        for point, (values, changes) in zip(POINTS, axes.T, strict=True):
            _draw_blocks(values, changes, [each for each in own if each.at == point])
            values.set_title(f"At the {point} images (n = {len(own[0].plain)})")
        axes[0, 0].set_ylabel("entropy of the qkv gradient (nats)")
        axes[1, 0].set_ylabel("attack - plain, paired 95% interval")

    return _by_surrogate(results, draw, (12, 6))


def _draw_blocks(values: Axes, changes: Axes, results: list[Dispersion]) -> None:
    blocks = results[0].blocks
    places, width = np.arange(len(blocks)), 0.8 / len(results)
    lines = []
    for number, result in enumerate(results):
        colour, offset = f"C{number + 1}", (number - (len(results) - 1) / 2) * width
        # At the clean images, all attacks share one plain gradient.
        plain_colour = "black" if result.at == "clean" else colour
        values.plot(places, result.plain.mean(0), "o--", color=plain_colour, mfc="white", lw=1)
        lines += values.plot(places, result.attacked.mean(0), "o-", color=colour, ms=4)
        changes.bar(places + offset, result.change, width, yerr=result.margin, color=colour)
    lines += values.plot([], [], "o--", color="black", mfc="white", lw=1)
    if results[0].at == POINTS[-1]:
        labels = [*(_wrap(each.attack, 30) for each in results), "plain gradient"]
        values.legend(lines, labels, **_BESIDE)
    is_ensemble = any(member for member, _ in blocks)
    names = [f"{member}:{block}" if is_ensemble else str(block) for member, block in blocks]
    changes.set_xticks(places, names, rotation=90 if is_ensemble or len(blocks) > 24 else 0)
    changes.set_xlabel("member:block" if is_ensemble else "block")
    changes.axhline(0, color="black", lw=0.8)


def draw_sensitivity(
    subjects: Sequence[Subject], maps: Mapping[str, np.ndarray], images: Sequence[str]
) -> bytes:
    """A row for each of the first images, and a group of columns for each surrogate."""
    rows, columns = min(len(images), SHOWN_IMAGES), 2 + len(subjects[0].adversarial)
    content = io.BytesIO()
    with _figure(content, 2 * columns * len(subjects) + 0.4, 2 * rows + 0.7) as figure:
        panels = figure.subfigures(1, len(subjects), squeeze=False)[0]
        for panel, subject in zip(panels, subjects, strict=True):
            panel.suptitle(_wrap(subject.surrogate, 22 * columns))
            axes = panel.subplots(rows, columns, squeeze=False)
            _draw_examples(axes, subject, maps[subject.surrogate], images)
    return content.getvalue()


def _draw_examples(axes: Any, subject: Subject, maps: np.ndarray, images: Sequence[str]) -> None:
    photographs: list[Tensor] = [subject.clean, *subject.adversarial.values()]
    for index, row in enumerate(axes):
        for cell, pixels in zip(row[:-1], photographs, strict=True):
            cell.imshow(pixels[index].permute(1, 2, 0).numpy())
        # A few pixels are far above the rest, and would leave the map black.
        row[-1].imshow(maps[index], cmap="inferno", vmin=0, vmax=np.quantile(maps[index], 0.995))
        row[0].set_ylabel(_wrap(images[index], 30), fontsize=6.5)
    for cell, title in zip(axes[0], ["clean", *subject.adversarial, "sensitivity"], strict=True):
        cell.set_title(_wrap(title, 24))
    for cell in axes.flat:
        cell.set(xticks=[], yticks=[])


def draw_spectra(spectra: Sequence[Spectrum]) -> bytes:
    columns = 1 + len({each.attack for each in spectra})
    return _by_surrogate(spectra, _draw_spectra, (3.9 * columns + 2, 3.6))


def _draw_spectra(panel: SubFigure, spectra: list[Spectrum]) -> None:
    *planes, radial = panel.subplots(1, len(spectra) + 1)
    # Perturbations share a colour scale, so that they can be compared by eye.
    changes = [_log_power(each.power) for each in spectra if each.attack is not None]
    shared = np.quantile(changes, (0.001, 0.999))
    lines, names = [], []
    for axes, spectrum in zip(planes, spectra, strict=True):
        is_image = spectrum.attack is None
        names.append("clean images" if is_image else _wrap(f"{spectrum.attack} perturbations", 32))
        (top, bottom), (left, right) = map(_frequency_range, spectrum.power.shape)
        shown = axes.imshow(_log_power(spectrum.power), extent=(left, right, bottom, top))
        if not is_image:
            shown.set_clim(*shared)
        axes.set(title=names[-1], xlabel="cycles per pixel")
        panel.colorbar(shown, ax=axes, label="log10 power", shrink=0.8)
        frequency, power, _ = spectrum.profile()
        lines += radial.plot(frequency, _log_power(power))
    radial.set(title="mean over each ring", xlabel="cycles per pixel", ylabel="log10 power")
    radial.legend(lines, names, **_BESIDE)


def _by_surrogate(
    results: Sequence[Any], draw: Callable[[SubFigure, Any], None], size: tuple[float, float]
) -> bytes:
    """A panel of `size` for each surrogate's results, one below another."""
    surrogates = list(dict.fromkeys(each.surrogate for each in results))
    content = io.BytesIO()
    with _figure(content, size[0], size[1] * len(surrogates)) as figure:
        panels = figure.subfigures(len(surrogates), squeeze=False)[:, 0]
        for panel, surrogate in zip(panels, surrogates, strict=True):
            panel.suptitle(_wrap(surrogate, 110))
            draw(panel, [each for each in results if each.surrogate == surrogate])
    return content.getvalue()


@contextmanager
def _figure(file: io.BytesIO, width: float, height: float) -> Iterator[Figure]:
    with matplotlib.style.context(["default", _STYLE]):
        figure = Figure((width, height), layout="constrained")
        yield figure
        figure.savefig(file, format="png")


def _frequency_range(length: int) -> tuple[float, float]:
    """The outer edges of a centred spectrum's first and last cells."""
    first = -(length // 2 + 0.5) / length
    return first, first + 1


def _log_power(power: np.ndarray) -> np.ndarray:
    return np.log10(power.clip(_LEAST_POWER))


def _wrap(name: str, width: int) -> str:
    """Breaks an attack's name between its parameters."""
    return textwrap.fill(name.replace(",", ", "), width)
