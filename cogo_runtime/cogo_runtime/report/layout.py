"""Arranges a report's figures in rows and columns, for any format to draw."""

from collections import defaultdict
from dataclasses import dataclass

from cogo_runtime.report.cells import FAMILIES, OVERALL, Column, Row
from cogo_runtime.report.comparisons import Comparison, Group
from cogo_runtime.report.results import Report
from cogo_runtime.report.statistics import Estimate
from cogo_runtime.report.wording import percent

PAIR_NUMBERS = ("difference", "95% interval", "p")


@dataclass(frozen=True)
class Square:
    """One place in the transfer matrix."""

    rate: Estimate | None
    best: bool
    white_box: bool
    counts: str


@dataclass(frozen=True)
class PublishedTable:
    title: str
    columns: list[str]
    rows: list[tuple[str, ...]]
    """The surrogate, the row's label, then a pair of figures for each column."""


def mean_columns(report: Report) -> list[Column]:
    """A lone family's mean would only repeat the overall one."""
    present = {column for group in report.groups for column in group.columns}
    families = [column for f in FAMILIES if (column := Column(family=f)) in present]
    return ([OVERALL] if families else []) + (families if len(families) > 1 else [])


def target_columns(report: Report) -> list[Column]:
    """Family by family."""
    scored = {cell.target: cell.family for cell in report.cells}
    return [Column(name) for name in sorted(scored, key=lambda t: FAMILIES.index(scored[t]))]


def square(group: Group, row: Row, column: Column) -> Square:
    entry, cell = row.entries.get(column), row.cells.get(column.target or "")
    counts = "{} of {}".format(*row.outcomes[cell.target].counts()) if cell else ""
    best = group.winners.get(column) is row
    return Square(entry.rate if entry else None, best, bool(cell and cell.white_box), counts)


def pair_numbers(pair: Comparison) -> tuple[str, str, str]:
    ends = (percent(end, "+") for end in (pair.difference_low, pair.difference_high))
    p_value = "<0.001" if pair.p_value < 0.001 else f"{pair.p_value:#.3g}"
    return percent(pair.difference, "+"), " to ".join(ends), p_value


def published_tables(report: Report, unlike: str) -> list[PublishedTable]:
    """`unlike` marks the figures that are not like for like."""
    tables: dict[str, dict[tuple[str, str], dict[str, str]]] = defaultdict(dict)
    for figure in report.published:
        mark = "" if figure.like_for_like or figure.ours is None else unlike
        row = tables[figure.table].setdefault((figure.surrogate, figure.row), {})
        # The paper gives one decimal or two, and some of its differences lie in the second.
        paper = "n/a" if figure.paper is None else f"{100 * figure.paper:.2f}".removesuffix("0")
        row[figure.column] = f"{percent(figure.ours)}{mark} / {paper}"
    arranged = []
    for title, rows in tables.items():
        columns = list(dict.fromkeys(column for row in rows.values() for column in row))
        lines = [(*key, *(row.get(column, "") for column in columns)) for key, row in rows.items()]
        arranged.append(PublishedTable(title, columns, lines))
    return arranged
