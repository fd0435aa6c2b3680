"""A benchmark as one picture."""

import io
from collections.abc import Sequence

import matplotlib.style
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from cogo_runtime.benchmark.clock import Spread
from cogo_runtime.benchmark.results import Benchmark, figure

# Names may hold `$`, which would otherwise start a formula.
_STYLE = {"text.parse_math": False, "font.size": 9, "savefig.dpi": 150}

Bar = tuple[str, Spread]


def draw_benchmark(result: Benchmark) -> bytes:
    stages = result.pipeline.stage_seconds if result.pipeline else {}
    panels: dict[str, list[Bar]] = {
        "Attacks: ms a gradient pass (less is better)": [
            (f"{row.attack}, {row.surrogate}, {row.precision}", row.ms_per_pass)
            for row in result.attacks
        ],
        "Scoring: images a second (more is better)": [
            (f"{x.target}, {x.backend}, {x.precision}, batch {x.batch_size}", x.images_per_second)
            for x in result.scoring
        ],
        "A whole run: seconds": [(stage, Spread.of([time])) for stage, time in stages.items()],
    }
    panels = {title: bars for title, bars in panels.items() if bars}
    heights = [len(bars) + 2 for bars in panels.values()]
    file = io.BytesIO()
    with matplotlib.style.context(["default", _STYLE]):
        picture = Figure((10, 0.6 + 0.26 * sum(heights)), layout="constrained")
        picture.suptitle(f"{result.environment['device']}: medians and ranges")
        column = picture.subplots(len(panels), squeeze=False, height_ratios=heights)[:, 0]
        for axes, (title, bars) in zip(column, panels.items(), strict=True):
            _draw_bars(axes, title, bars)
        picture.savefig(file, format="png")
    return file.getvalue()


def _draw_bars(axes: Axes, title: str, bars: Sequence[Bar]) -> None:
    names, spreads = zip(*bars, strict=True)
    medians = [each.median for each in spreads]
    errors = [[x.median - x.low for x in spreads], [x.high - x.median for x in spreads]]
    drawn = axes.barh(range(len(bars)), medians, 0.7, xerr=errors, tick_label=names)
    axes.bar_label(drawn, list(map(figure, medians)), padding=4)
    axes.set_title(title, loc="left")
    axes.invert_yaxis()
    axes.margins(x=0.1)
    axes.spines[["top", "right"]].set_visible(False)
