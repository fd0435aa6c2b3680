"""The analyses as data: CSV, and npz files that load without pickles."""

import csv
import io
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from cogo_engine.text import spreadsheet_text
from cogo_runtime.analysis.dispersion import Dispersion
from cogo_runtime.analysis.spectrum import Spectrum
from cogo_runtime.analysis.subject import Subject

Row = dict[str, object]


def dispersion_csv(results: Sequence[Dispersion]) -> bytes:
    return _csv(
        _block_key(result, column)
        | {
            "images": len(result.plain),
            "plain": result.plain[:, column].mean(),
            "attacked": result.attacked[:, column].mean(),
            "change": change,
            "change_low": None if margin is None else change - margin[column],
            "change_high": None if margin is None else change + margin[column],
        }
        for result, margin in ((each, each.margin) for each in results)
        for column, change in enumerate(result.change)
    )


def dispersion_by_image_csv(results: Sequence[Dispersion], images: Sequence[str]) -> bytes:
    return _csv(
        _block_key(result, column)
        | {"image": images[row], "plain": plain, "attacked": result.attacked[row, column]}
        for result in results
        for (row, column), plain in np.ndenumerate(result.plain)
    )


def _block_key(result: Dispersion, column: int) -> Row:
    member, block = result.blocks[column]
    names: Row = {"surrogate": result.surrogate, "attack": result.attack, "at": result.at}
    return names | {"member": member, "block": block}


def sensitivity_npz(subjects: Sequence[Subject], maps: Mapping[str, np.ndarray]) -> bytes:
    """Surrogates may differ in size, so each has arrays of its own, under its number."""
    arrays: dict[str, Any] = {"surrogates": [subject.surrogate for subject in subjects]}
    for number, subject in enumerate(subjects):
        arrays[f"map_{number}"] = maps[subject.surrogate]
        arrays[f"labels_{number}"] = subject.labels.numpy()
        arrays[f"clean_{number}"] = subject.clean.numpy()
        arrays[f"adversarial_{number}"] = [each.numpy() for each in subject.adversarial.values()]
    return _npz(arrays | {"attacks": list(subjects[0].adversarial)})


def spectrum_csv(spectra: Sequence[Spectrum]) -> bytes:
    def rows(spectrum: Spectrum) -> Iterator[Row]:
        signal = "image" if spectrum.attack is None else "perturbation"
        names: Row = {"surrogate": spectrum.surrogate, "signal": signal, "attack": spectrum.attack}
        for frequency, power, share in zip(*spectrum.profile(), strict=True):
            yield names | {"frequency": frequency, "power": power, "energy_share": share}

    return _csv(row for spectrum in spectra for row in rows(spectrum))


def spectrum_npz(spectra: Sequence[Spectrum]) -> bytes:
    surrogates = list(dict.fromkeys(each.surrogate for each in spectra))
    attacks = list(dict.fromkeys(each.attack for each in spectra if each.attack is not None))
    power = {(each.surrogate, each.attack): each.power for each in spectra}
    arrays: dict[str, Any] = {"surrogates": surrogates, "attacks": attacks}
    for number, surrogate in enumerate(surrogates):
        arrays[f"image_{number}"] = power[surrogate, None]
        arrays[f"perturbation_{number}"] = [power[surrogate, attack] for attack in attacks]
    return _npz(arrays)


def _csv(rows: Iterable[Row]) -> bytes:
    listed, text = list(rows), io.StringIO()
    writer = csv.writer(text)
    writer.writerow(listed[0])
    for row in listed:
        writer.writerow(spreadsheet_text(v) if isinstance(v, str) else v for v in row.values())
    return text.getvalue().encode()


def _npz(arrays: Mapping[str, Any]) -> bytes:
    content = io.BytesIO()
    np.savez_compressed(content, **arrays)
    return content.getvalue()
