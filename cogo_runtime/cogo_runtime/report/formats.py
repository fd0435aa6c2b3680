"""A report as a table, JSON, CSV or Markdown."""

import csv
import io
import json
import re
from collections.abc import Callable
from dataclasses import astuple, fields
from itertools import groupby

from rich import box
from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from cogo_engine.errors import CogoError
from cogo_runtime.report.results import Cell, Report

_TEXT_COLUMNS = ("attack", "eps", "target")
_NUMBER_COLUMNS = ("fooled", "ASR %", "95% interval", "all wrong %")
_LEGEND = (
    "ASR: the share of the images that the target had right and now has wrong, with its Wilson "
    "interval. All wrong: the share of all adversarial images that it has wrong."
)


def render(report: Report, format: str) -> str:
    if format.lower() not in FORMATS:
        raise CogoError(f"Unknown format '{format}'. Choose from {', '.join(FORMATS)}.")
    return FORMATS[format.lower()](report)


def spreadsheet_text(text: str, guard: str = "'") -> str:
    """Keeps a spreadsheet from reading a name as a formula."""
    return guard + text if text.lstrip().startswith(("=", "+", "-", "@")) else text


def _json(report: Report) -> str:
    return json.dumps(report.to_dict(), indent=2) + "\n"


def _csv(report: Report) -> str:
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(field.name for field in fields(Cell))
    for cell in report.cells:
        writer.writerow(spreadsheet_text(v) if isinstance(v, str) else v for v in astuple(cell))
    return text.getvalue()


def _table(report: Report) -> str:
    # Wide enough that no figure is ever cut or wrapped.
    console = Console(file=io.StringIO(), width=10_000, color_system=None, force_jupyter=False)
    with console.capture() as captured:
        for title, groups in _sections(report):
            numbers = (Column(name, justify="right") for name in _NUMBER_COLUMNS)
            table = Table(*_TEXT_COLUMNS, *numbers, box=box.ASCII2)
            for rows in groups:
                for row in rows:
                    table.add_row(*(Text(_printable(value)) for value in row))
                table.add_section()
            console.print(Text(_printable(title)), table, "", sep="\n")
        for note in (*report.notes, _LEGEND):
            console.print(Text(_printable(note)), width=100)
    return "".join(f"{line.rstrip()}\n" for line in captured.get().splitlines())


def _markdown(report: Report) -> str:
    def line(values: tuple[str, ...]) -> str:
        return f"| {' | '.join(values)} |"

    header = (*_TEXT_COLUMNS, *_NUMBER_COLUMNS)
    alignment = ("---",) * len(_TEXT_COLUMNS) + ("---:",) * len(_NUMBER_COLUMNS)
    blocks = []
    for title, groups in _sections(report):
        body = [line(tuple(map(_markdown_text, row))) for rows in groups for row in rows]
        blocks += [_markdown_text(title), "\n".join([line(header), line(alignment), *body])]
    return "\n\n".join([*blocks, *map(_markdown_text, report.notes), _LEGEND]) + "\n"


def _printable(text: str) -> str:
    return "".join(character if character.isprintable() else " " for character in text)


def _markdown_text(text: str) -> str:
    # An underscore inside a word starts no emphasis, and model names are full of them.
    special = r"[\\`*\[\]<>|&~$#@]|(?<![^\W_])_|_(?![^\W_])"
    return re.sub(special, r"\\\g<0>", _printable(text))


def _percent(share: float | None) -> str:
    return "n/a" if share is None else f"{100 * share:.1f}"


def _sections(report: Report) -> list[tuple[str, list[list[tuple[str, ...]]]]]:
    """For each surrogate: a title, and the rows of each attack and budget."""
    means = {(mean.surrogate, mean.attack, mean.eps): mean for mean in report.means}
    sections = []
    for surrogate, record in report.run.surrogates.items():
        groups = []
        own = (cell for cell in report.cells if cell.surrogate == surrogate)
        for (attack, eps), cells in groupby(own, lambda cell: (cell.attack, cell.eps)):
            rows = list(map(_row, cells))
            mean = means.get((surrogate, attack, eps))
            if mean and len(mean.targets) > 1:
                label = f"mean of {len(mean.targets)} targets"
                rows.append((*rows[0][:2], label, "", _percent(mean.asr), "", ""))
            groups.append(rows)
        if groups:
            images, seed = report.run.data.images, report.run.seed
            title = f"Surrogate {surrogate} ({record.precision}), {images} images, seed {seed}"
            sections.append((title, groups))
    return sections


def _row(cell: Cell) -> tuple[str, ...]:
    interval = f"{_percent(cell.asr_low)} to {_percent(cell.asr_high)}"
    return (
        cell.attack,
        f"{cell.eps_levels}/255",
        cell.target + (" (white-box)" if cell.white_box else ""),
        f"{cell.fooled} of {cell.clean_correct}",
        _percent(cell.asr),
        "n/a" if cell.asr is None else interval,
        _percent(cell.asr_all),
    )


FORMATS: dict[str, Callable[[Report], str]] = {
    "table": _table,
    "json": _json,
    "csv": _csv,
    "markdown": _markdown,
}
