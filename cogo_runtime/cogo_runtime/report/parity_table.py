"""The text of `cogo parity`."""

from itertools import groupby

from cogo_runtime.report.text import Section, draw_sections
from cogo_runtime.report.wording import percent
from cogo_runtime.run.parity import Decisions, Parity


def describe_parity(parity: Parity) -> str:
    legend = [
        f"{letter}: {side.target} ({side.precision or 'its own precision'}) on {side.backend}, "
        f"{side.device}"
        for letter, side in zip("AB", parity.sides, strict=True)
    ]
    sections = [
        Section(
            f"Images made on {surrogate}",
            ("attack", "eps"),
            ("batch", "differ", "A right", "B right", "A fooled %", "B fooled %"),
            [
                [_line(row) for row in block]
                for _, block in groupby(rows, lambda row: (row.attack, row.eps_levels))
            ],
        )
        for surrogate, rows in groupby(parity.rows, lambda row: row.surrogate)
    ]
    legend.append(
        "Fooled: of the images that a side had right, those now wrong, whatever the goal."
    )
    verdict = "A and B name the same class for every image, at every batch size."
    if not parity.agree:
        verdict = "A and B disagree, so each needs its own score. --format json lists the images."
    return draw_sections(sections, [*legend, verdict]).rstrip()


def _line(row: Decisions) -> tuple[str, ...]:
    counts = str(row.batch_size), f"{len(row.differing)} of {row.images}"
    if row.attack is None or row.fooled is None:
        return "clean", "", *counts, *map(str, row.clean_correct), "", ""
    pairs = zip(row.fooled, row.clean_correct, strict=True)
    rates = (percent(fooled / right if right else None) for fooled, right in pairs)
    return row.attack, f"{row.eps_levels}/255", *counts, "", "", *rates
