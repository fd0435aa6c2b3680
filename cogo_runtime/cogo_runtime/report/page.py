"""A report as one HTML page that needs no other file."""

from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from cogo_runtime.report import charts, layout, wording
from cogo_runtime.report.cells import OVERALL, Column
from cogo_runtime.report.comparisons import Comparison, Group
from cogo_runtime.report.privacy import path_hider
from cogo_runtime.report.results import Report
from cogo_runtime.run.manifest import Manifest

# Beyond this many attacks a list of every pair is too long to read. JSON has them all.
_ALL_PAIRS_UP_TO = 4


def page_environment(run: Manifest) -> Environment:
    """Escapes every value, and cuts the run's paths short."""
    hide = path_hider(run)

    def shown(value: Any) -> Any:
        plain = isinstance(value, str) and not isinstance(value, Markup)
        return wording.printable(hide(value)) if plain else value

    environment = Environment(
        loader=PackageLoader("cogo_runtime.report"),
        autoescape=True,
        finalize=shown,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.globals |= {"layout": layout, "wording": wording, "heat": _heat, "shown": shown}
    return environment


def render_page(report: Report) -> str:
    environment = page_environment(report.run)
    sweeps = list(charts.sweep_charts(report))
    trade_offs = [*charts.cost_charts(report), *charts.quality_charts(report)]
    return environment.get_template("page.html").render(
        report=report,
        run=report.run,
        rate=wording.rate_name(report.targeted),
        overall=OVERALL,
        pairs=_pairs,
        quality={(q.surrogate, q.attack, q.eps_levels): q for q in report.quality},
        sweeps=sweeps,
        trade_offs=trade_offs,
        styles=_styles([*trade_offs, *sweeps]),
    )


def _pairs(group: Group, column: Column) -> list[Comparison]:
    few = len(group.rows) <= _ALL_PAIRS_UP_TO
    return group.all_pairs(column) if few else group.against_leader(column)


def _styles(drawn: list[charts.Chart]) -> dict[str, int]:
    """A name keeps its colour and marker from chart to chart."""
    names = dict.fromkeys(name for chart in drawn for name in chart.series)
    return {name: style for style, name in enumerate(names)}


def _heat(rate: float) -> str:
    """One scale from 0 to 100% for every cell, with text that stays legible along it."""
    lightness = 98 - 70 * rate
    text = "#fff" if lightness < 50 else "#000"
    return f"background:hsl(212 65% {lightness:.1f}%);color:{text}"
