"""Chooses a report's charts, and places their points."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from cogo_runtime.report import layout
from cogo_runtime.report.cells import OVERALL, Column, Row
from cogo_runtime.report.results import Report
from cogo_runtime.report.statistics import Estimate
from cogo_runtime.report.sweeps import Sweep, find_sweeps
from cogo_runtime.report.wording import column_name

_CURVES_PER_CHART = 6


@dataclass(frozen=True)
class Point:
    x: float
    rate: Estimate
    row: Row


@dataclass(frozen=True)
class Axis:
    low: float
    high: float
    ticks: list[float]
    logarithmic: bool = False

    def place(self, value: float) -> float:
        """From 0 to 1. A logarithmic axis counts from 1, which leaves room for 0."""
        scale = math.log1p if self.logarithmic else float
        return (scale(value) - scale(self.low)) / (scale(self.high) - scale(self.low))


@dataclass(frozen=True)
class Chart:
    title: str
    subtitle: str
    x_name: str
    series: dict[str, list[Point]]
    x: Axis
    y: Axis
    joined: bool


def sweep_charts(report: Report) -> Iterator[Chart]:
    """Budget sweeps share a chart across methods. A parameter means one thing only in one."""
    families: dict[tuple[str, str | None, str], list[Sweep]] = defaultdict(list)
    for sweep in find_sweeps(report.rows):
        method = next(iter(sweep.rows.values())).method if sweep.parameter else ""
        families[sweep.surrogate, sweep.parameter, method].append(sweep)
    for (surrogate, parameter, _), sweeps in families.items():
        main = _main_column(report, surrogate)
        if len(sweeps) == 1:
            columns = layout.mean_columns(report) if main == OVERALL else [main]
            subject = sweeps[0].label
            curves = {column_name(c): _points(sweeps[0].rows.items(), c) for c in columns}
        else:
            subject = column_name(main)
            curves = {sweep.label: _points(sweep.rows.items(), main) for sweep in sweeps}
        drawn = [(name, points) for name, points in curves.items() if len(points) > 1]
        for start in range(0, len(drawn), _CURVES_PER_CHART):
            series = dict(drawn[start : start + _CURVES_PER_CHART])
            title, x_name = f"{parameter or 'eps'}: {subject}", parameter or "eps, in grey levels"
            yield _chart(title, surrogate, x_name, series, joined=True)


def cost_charts(report: Report) -> Iterator[Chart]:
    """Success against gradient passes, within one budget."""
    for group in report.groups:
        passes = [(row.images.gradient_passes, row) for row in group.rows]
        where = f"{group.surrogate}, eps {group.levels}/255"
        yield from _scatter(report, passes, where, "gradient passes (log scale)", logarithmic=True)


def quality_charts(report: Report) -> Iterator[Chart]:
    """Success against PSNR and against SSIM, across budgets."""
    rows = {(r.images.surrogate, r.images.attack, r.images.levels): r for r in report.rows}
    for surrogate in report.run.surrogates:
        own = [each for each in report.quality if each.surrogate == surrogate]
        for measure, name in (("psnr", "PSNR (dB)"), ("ssim", "SSIM")):
            values = [(getattr(q, measure), rows[surrogate, q.attack, q.eps_levels]) for q in own]
            known = [(value, row) for value, row in values if value is not None]
            yield from _scatter(report, known, surrogate, name)


def _main_column(report: Report, surrogate: str) -> Column:
    """The black-box mean, or failing that the first target."""
    columns = [c for group in report.groups if group.surrogate == surrogate for c in group.columns]
    return OVERALL if OVERALL in columns or not columns else columns[0]


def _points(values: Iterable[tuple[float, Row]], column: Column) -> list[Point]:
    """Means over different targets do not belong on one axis, so the commonest list is kept."""
    rated = [(x, row.entries[column], row) for x, row in values if column in row.entries]
    lists = Counter(entry.targets for _, entry, _ in rated)
    commonest = max(lists, key=lists.__getitem__, default=None)
    return [Point(x, entry.rate, row) for x, entry, row in rated if entry.targets == commonest]


def _scatter(
    report: Report,
    values: Sequence[tuple[float, Row]],
    where: str,
    x_name: str,
    logarithmic: bool = False,
) -> Iterator[Chart]:
    """Nothing, unless the points differ along the axis."""
    column = _main_column(report, values[0][1].images.surrogate) if values else OVERALL
    points = _points(values, column)
    if len({point.x for point in points}) > 1:
        series = defaultdict(list)
        for point in points:
            series[point.row.method].append(point)
        title = f"{x_name.partition(' (')[0]}: {column_name(column)}"
        yield _chart(title, where, x_name, dict(series), joined=False, logarithmic=logarithmic)


def _chart(
    title: str,
    subtitle: str,
    x_name: str,
    series: dict[str, list[Point]],
    joined: bool,
    logarithmic: bool = False,
) -> Chart:
    points = [point for each in series.values() for point in each]
    low, high = min(point.x for point in points), max(point.x for point in points)
    whole = all(isinstance(point.x, int) for point in points)
    x = _log_axis(high) if logarithmic else _axis(low, high, whole)
    y = _axis(0, 100 * max(point.rate.high for point in points), whole=False)
    return Chart(title, subtitle, x_name, series, x, y, joined)


def _axis(low: float, high: float, whole: bool) -> Axis:
    from matplotlib.ticker import MaxNLocator  # slow to import, and tables need none

    locator = MaxNLocator(5, steps=[1, 2, 5, 10], integer=whole)
    ticks = [float(tick) for tick in locator.tick_values(low, high)]
    return Axis(ticks[0], ticks[-1], ticks)


def _log_axis(high: float) -> Axis:
    powers = [10.0**power for power in range(math.ceil(math.log10(high)) + 1)]
    return Axis(0, powers[-1], [0, *powers], logarithmic=True)
