"""A report as plain text or Markdown: one line for each cell."""

import io
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import chain

from rich import box, table
from rich.console import Console
from rich.text import Text

from cogo_runtime.report import layout, wording
from cogo_runtime.report.cells import OVERALL, Column, Row
from cogo_runtime.report.comparisons import Group
from cogo_runtime.report.results import Report
from cogo_runtime.report.wording import interval, percent, printable

_UNLIKE = "!"


class _Best(str):
    """A rate that each format marks in its own way."""


@dataclass(frozen=True)
class Section:
    title: str
    texts: tuple[str, ...]
    numbers: tuple[str, ...]
    blocks: list[list[tuple[str, ...]]]


def render_table(report: Report) -> str:
    return draw_sections(_sections(report), (*report.notes, *_legends(report, "*")))


def draw_sections(sections: Iterable[Section], notes: Iterable[str]) -> str:
    def text(value: str) -> Text:
        return Text(f"*{value}" if isinstance(value, _Best) else printable(value))

    # Wide enough that no figure is ever cut or wrapped.
    console = Console(file=io.StringIO(), width=10_000, color_system=None, force_jupyter=False)
    with console.capture() as captured:
        for section in sections:
            numbers = (table.Column(text(name), justify="right") for name in section.numbers)
            drawn = table.Table(*section.texts, *numbers, box=box.ASCII2)
            for rows in section.blocks:
                for row in rows:
                    drawn.add_row(*map(text, row))
                drawn.add_section()
            console.print(text(section.title), drawn, "", sep="\n")
        for note in notes:
            console.print(text(note), width=100)
    return "".join(f"{line.rstrip()}\n" for line in captured.get().splitlines())


def render_markdown(report: Report) -> str:
    return markdown_sections(_sections(report), (*report.notes, *_legends(report, "Bold")))


def markdown_sections(sections: Iterable[Section], notes: Iterable[str]) -> str:
    def line(values: tuple[str, ...]) -> str:
        return f"| {' | '.join(map(_markdown_text, values))} |"

    parts = []
    for section in sections:
        alignment = ("---",) * len(section.texts) + ("---:",) * len(section.numbers)
        rows = [section.texts + section.numbers, alignment, *chain(*section.blocks)]
        parts += [_markdown_text(section.title), "\n".join(map(line, rows))]
    return "\n\n".join([*parts, *map(_markdown_text, notes)]) + "\n"


def _markdown_text(text: str) -> str:
    if isinstance(text, _Best):
        return f"**{text}**"
    # An underscore inside a word starts no emphasis, and model names are full of them.
    special = r"[\\`*\[\]<>|&~$#@]|(?<![^\W_])_|_(?![^\W_])"
    return re.sub(special, r"\\\g<0>", printable(text))


def _legends(report: Report, best: str) -> Iterator[str]:
    yield (
        f"{wording.rate_meaning(report.targeted)} Intervals are Wilson's; a mean's allows for the "
        "targets sharing images. All wrong: the share of all adversarial images that the target "
        "has wrong."
    )
    if any(len(group.rows) > 1 for group in report.groups):
        yield f"{best}: {wording.BEST}. {wording.PAIRS}"
    if report.published:
        yield f"{wording.PUBLISHED} A '{_UNLIKE}' means {wording.UNLIKE}."


def _sections(report: Report) -> Iterator[Section]:
    count = "reached goal" if report.targeted else "fooled"
    rate = wording.rate_name(report.targeted)
    numbers = count, f"{rate} %", "95% interval", "all wrong %"
    for surrogate, record in report.run.surrogates.items():
        groups = {group.levels: group for group in report.groups if group.surrogate == surrogate}
        rows = [row for row in report.rows if row.images.surrogate == surrogate]
        if rows:
            images, seed = report.run.data.images, report.run.seed
            title = f"Surrogate {surrogate} ({record.precision}), {images} images, seed {seed}"
            blocks = [list(_lines(report, groups[row.images.levels], row)) for row in rows]
            yield Section(title, ("attack", "eps", "target"), numbers, blocks)
        if blocks := list(filter(None, map(_leads, groups.values()))):
            title = f"The attack with the highest {rate}, against each of the others"
            yield Section(title, ("attack", "against", "eps", "on"), layout.PAIR_NUMBERS, blocks)
    for each in layout.published_tables(report, _UNLIKE):
        title = f"{each.title} (ours / the paper's)"
        yield Section(title, ("surrogate", "row"), tuple(each.columns), [each.rows])


def _lines(report: Report, group: Group, row: Row) -> Iterator[tuple[str, ...]]:
    lines = [
        (Column(name), name + (" (white-box)" if cell.white_box else ""), percent(cell.asr_all))
        for name, cell in row.cells.items()
    ]
    for column in layout.mean_columns(report):
        if column in row.entries and len(row.entries[OVERALL].targets) > 1:
            size = len(row.entries[column].targets)
            name = "mean" if column == OVERALL else wording.column_name(column)
            lines.append((column, f"{name} of {size} target{'s' * (size > 1)}", ""))
    for column, name, all_wrong in lines:
        square = layout.square(group, row, column)
        rate = percent(square.rate.value if square.rate else None)
        figures = square.counts, _Best(rate) if square.best else rate, interval(square.rate)
        yield row.images.attack, f"{group.levels}/255", name, *figures, all_wrong


def _leads(group: Group) -> list[tuple[str, ...]]:
    """On the black-box mean, or failing that on the first target."""
    eps = f"{group.levels}/255"
    return [
        (pair.attack, pair.other, eps, wording.column_name(column), *layout.pair_numbers(pair))
        for column in group.columns[:1]
        for pair in group.against_leader(column)
    ]
