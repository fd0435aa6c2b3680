"""The output folder. An analysis replaces its own earlier files there, and nothing else."""

import json
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from cogo_engine.errors import CogoError
from cogo_engine.files import atomic_write
from cogo_runtime.data.image_set import ImageSet

_FILES = {
    "dispersion": ("dispersion.png", "dispersion.csv", "dispersion_by_image.csv"),
    "sensitivity": ("sensitivity.png", "sensitivity.npz"),
    "spectrum": ("spectrum.png", "spectrum.csv", "spectrum.npz"),
}


def prepare_output(out: Path, analyses: Iterable[str], data: ImageSet) -> None:
    """Fails before any time is spent on the attack."""
    if any(out.resolve().is_relative_to(holder.resolve()) for holder in data.source.folders()):
        raise CogoError(
            f"{out} is inside the data folder, where later runs would take its pictures for "
            "images to attack. Choose another --out."
        )
    if out.exists() and not out.is_dir():
        raise CogoError(f"{out} is a file. Give --out a folder.")
    for analysis in analyses:
        taken = [path for path in _paths(out, analysis) if path.exists()]
        if taken and not _has_record(out, analysis):
            raise CogoError(
                f"{taken[0]} exists and is not from an earlier analysis. "
                "Choose another --out, or remove it."
            )
    out.mkdir(parents=True, exist_ok=True)


def write_analysis(
    out: Path, analysis: str, record: Mapping[str, Any], contents: Sequence[bytes]
) -> list[Path]:
    """`contents` is in the order of `_FILES`."""
    paths = _paths(out, analysis)
    # If this is interrupted, no old file may stay beside the new record.
    for path in paths[1:]:
        path.unlink(missing_ok=True)
    text = json.dumps({"analysis": analysis, **record}, indent=2) + "\n"
    for path, content in zip(paths, (text.encode(), *contents), strict=True):
        with atomic_write(path) as file:
            file.write(content)
    return paths


def _paths(out: Path, analysis: str) -> list[Path]:
    return [out / name for name in (f"{analysis}.json", *_FILES[analysis])]


def _has_record(out: Path, analysis: str) -> bool:
    try:
        return json.loads(_paths(out, analysis)[0].read_bytes())["analysis"] == analysis
    except (OSError, ValueError, KeyError, TypeError):
        return False
