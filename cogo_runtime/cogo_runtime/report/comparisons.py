"""Attacks compared in pairs, on the same images."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations
from typing import Literal

from cogo_runtime.report.cells import FAMILIES, OVERALL, Column, Row, stack
from cogo_runtime.report.statistics import paired_difference, paired_p_value
from cogo_runtime.run.manifest import Manifest

_SIGNIFICANCE = 0.05


@dataclass(frozen=True)
class Comparison:
    """`attack` against `other` on a target or a mean. docs/reports.md defines the fields."""

    surrogate: str
    eps: float
    eps_levels: int
    target: str | None
    family: str | None
    attack: str
    other: str
    rate: Literal["asr", "targeted_asr"]
    wins: int
    losses: int
    difference: float
    difference_low: float
    difference_high: float
    p_value: float
    test: Literal["mcnemar", "sign-flip"]


@dataclass(frozen=True)
class Best:
    """An attack that is significantly better than every other on a target or a mean."""

    surrogate: str
    eps: float
    eps_levels: int
    target: str | None
    family: str | None
    attack: str


@dataclass(frozen=True)
class Group:
    """The attacks of one surrogate and budget, which had the same task and so can be compared."""

    surrogate: str
    levels: int
    rows: list[Row]
    columns: list[Column]
    """Those with a rate: the black-box mean, each family's, then the targets."""
    targeted: bool

    @cached_property
    def winners(self) -> dict[Column, Row]:
        found = {}
        for column in self.columns:
            leader, *others = self._ranked(column)
            # Lazily and runner-up first, since one tie settles it.
            tests = (self._compare(column, leader, other) for other in others)
            everyone = 1 + len(others) == len(self.rows)
            if others and everyone and all(test and test.p_value < _SIGNIFICANCE for test in tests):
                found[column] = leader
        return found

    def best(self) -> list[Best]:
        return [
            Best(self.surrogate, self.levels / 255, self.levels, *column, row.images.attack)
            for column, row in self.winners.items()
        ]

    def all_pairs(self, column: Column) -> list[Comparison]:
        return self._compare_each(column, combinations(self._ranked(column), 2))

    def against_leader(self, column: Column) -> list[Comparison]:
        leader, *others = self._ranked(column)
        return self._compare_each(column, ((leader, other) for other in others))

    def _ranked(self, column: Column) -> list[Row]:
        rows = (row for row in self.rows if column in row.entries)
        return sorted(rows, key=lambda row: -row.entries[column].rate.value)

    def _compare_each(self, column: Column, pairs: Iterable[tuple[Row, Row]]) -> list[Comparison]:
        return [test for pair in pairs if (test := self._compare(column, *pair))]

    def _compare(self, column: Column, row: Row, other: Row) -> Comparison | None:
        """None for means over different targets."""
        targets = row.entries[column].targets
        if targets != other.entries[column].targets:
            return None
        eligible, first = stack(row.outcomes, targets)
        _, second = stack(other.outcomes, targets)
        lead = first.sum(0) - second.sum(0)
        difference = paired_difference(first, second, eligible)
        return Comparison(
            surrogate=self.surrogate,
            eps=self.levels / 255,
            eps_levels=self.levels,
            target=column.target,
            family=column.family,
            attack=row.images.attack,
            other=other.images.attack,
            rate="targeted_asr" if self.targeted else "asr",
            wins=int((lead > 0).sum()),
            losses=int((lead < 0).sum()),
            difference=difference.value,
            difference_low=difference.low,
            difference_high=difference.high,
            p_value=paired_p_value(first, second, eligible),
            test="mcnemar" if len(targets) == 1 else "sign-flip",
        )


def group_rows(manifest: Manifest, rows: list[Row]) -> list[Group]:
    """By surrogate in the run's order, then by rising budget."""
    means = [OVERALL, *(Column(family=family) for family in FAMILIES)]
    possible = [*means, *map(Column, manifest.targets)]
    targeted = manifest.data.goals is not None
    groups = []
    for surrogate in manifest.surrogates:
        own = [row for row in rows if row.images.surrogate == surrogate]
        for levels in sorted({row.images.levels for row in own}):
            rivals = [row for row in own if row.images.levels == levels]
            columns = [each for each in possible if any(each in row.entries for row in rivals)]
            groups.append(Group(surrogate, levels, rivals, columns, targeted))
    return groups
