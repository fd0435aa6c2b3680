"""Writes the findings as a model's .toml."""

import json
import os
import textwrap
from pathlib import Path

from cogo_engine.errors import CogoError
from cogo_runtime.inspection.findings import Findings
from cogo_runtime.report.wording import printable

_COMMENTS = {
    "model": "from this file's folder",
    "pixel_range": "input = (pixel / 255 * pixel_range - mean) / std",
    "mean": "in the order of `channels`",
    "size": "height, width",
    "crop": "the share of each side that is kept",
    "class_offset": "leading scores to drop",
    "accuracy": "a run stops if it is clearly below this",
}


def check_out(out: Path) -> None:
    if out.suffix.lower() != ".toml":
        raise CogoError(f"{out}: the name should end in .toml. Change --out.")
    # Even one of ours may have been edited since.
    if os.path.lexists(out):
        raise CogoError(f"{out} exists, and is never replaced. Remove it, or change --out.")


def write_target_file(out: Path, model: Path, findings: Findings) -> None:
    out.parent.mkdir(parents=True, exist_ok=True)
    paragraphs = [
        f"Written by 'cogo inspect' for {findings.signature}.",
        *findings.notes,
        *(f"WARNING: {each}" for each in findings.warnings),
    ]
    comments = [
        textwrap.fill(printable(each), 100, initial_indent="# ", subsequent_indent="# ")
        for each in paragraphs
    ]
    lines = [
        f"{key} = {_as_toml(value)}" + (f"  # {_COMMENTS[key]}" if key in _COMMENTS else "")
        for key, value in ({"model": _path_from(out, model)} | findings.settings).items()
    ]
    try:
        content = "\n".join(["\n#\n".join(comments), "", *lines, ""]).encode()
    except UnicodeEncodeError:
        raise CogoError(f"{printable(str(model))}: its path is not UTF-8. Rename it.") from None
    check_out(out)
    with out.open("xb") as file:
        file.write(content)


def _path_from(out: Path, model: Path) -> str:
    # The file itself stays unresolved: a link's destination may have no .onnx in its name.
    whole = model.parent.resolve() / model.name
    folder = out.parent.resolve()
    if whole.anchor != folder.anchor:
        return whole.as_posix()
    relative = whole.relative_to(folder, walk_up=True).as_posix()
    return whole.as_posix() if relative.startswith("~") else relative  # it would mean a home


def _as_toml(value: object) -> str:
    """JSON's numbers, lists and strings are TOML's, except that TOML also escapes DEL."""
    return json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f")
