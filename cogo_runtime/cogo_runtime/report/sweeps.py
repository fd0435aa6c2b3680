"""Finds the sweeps in a run: sets that differ in one number and in nothing else."""

import json
import re
from collections import defaultdict
from dataclasses import dataclass
from typing import Any

from cogo_runtime.report.cells import Row


@dataclass(frozen=True)
class Sweep:
    surrogate: str
    parameter: str | None
    """None for the budget, whose values are in grey levels."""
    label: str
    """What stays fixed."""
    rows: dict[float, Row]
    """By rising value."""


def find_sweeps(rows: list[Row]) -> list[Sweep]:
    found: dict[tuple[str, str | None, str], dict[float, Row]] = defaultdict(dict)
    for row in rows:
        images = row.images
        found[images.surrogate, None, images.attack][images.levels] = row
        for name, value in images.parameters.items():
            # A user's code hash varies with the parameters; the method's name stands for it.
            if _is_number(value):
                rest = [row.method, images.levels, images.parameters | {name: None, "code": None}]
                found[images.surrogate, name, json.dumps(rest, sort_keys=True)][value] = row
    return [
        Sweep(surrogate, name, _label(points[min(points)], name), dict(sorted(points.items())))
        for (surrogate, name, _), points in found.items()
        if len(points) > 1
    ]


def _is_number(value: Any) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool)


def _label(row: Row, parameter: str | None) -> str:
    if parameter is None:
        return row.images.attack
    rest = re.sub(rf"(?<=[:,]){re.escape(parameter)}=[^,]*,?", "", row.images.attack)
    return f"{rest.rstrip(':,')}, eps {row.images.levels}/255"
