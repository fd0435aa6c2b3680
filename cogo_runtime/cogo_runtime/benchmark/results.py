"""What a benchmark measured. docs/bench.md describes the fields."""

import json
from collections.abc import Iterator
from dataclasses import asdict, dataclass, field

from cogo_runtime.benchmark.clock import Spread
from cogo_runtime.report.text import Section, draw_sections

FEWEST_FOR_P99 = 100


@dataclass(frozen=True)
class AttackRow:
    surrogate: str
    attack: str
    precision: str
    batch_size: int
    ms_per_pass: Spread
    images_per_second: float
    gflop_per_pass: float | None
    share_of_ceiling: float | None
    load_seconds: float
    warm_up_seconds: float
    compile_seconds: float | None
    peak_megabytes: float


@dataclass(frozen=True)
class ScoringRow:
    target: str
    backend: str
    device: str
    precision: str | None
    batch_size: int
    images_per_second: Spread
    calls: int
    median_ms: float
    p99_ms: float | None
    load_seconds: float
    warm_up_seconds: float
    peak_megabytes: float


@dataclass(frozen=True)
class Pipeline:
    surrogate: str
    attack: str
    precision: str
    target: str
    backend: str
    images: int
    images_per_second: Spread
    stage_seconds: dict[str, float]
    warm_up_seconds: float
    peak_megabytes: float


@dataclass
class Benchmark:
    environment: dict[str, str]
    random_weights: bool
    repeats: int
    format_version: int = 1
    ceilings_gflops: dict[str, float] = field(default_factory=dict)
    attacks: list[AttackRow] = field(default_factory=list)
    scoring: list[ScoringRow] = field(default_factory=list)
    pipeline: Pipeline | None = None

    def to_json(self) -> str:
        return json.dumps(asdict(self), indent=2)

    def __str__(self) -> str:
        return draw_sections(self._sections(), self._notes()).rstrip()

    def _sections(self) -> Iterator[Section]:
        if self.attacks:
            texts = "surrogate", "attack", "precision"
            numbers = "batch", "ms a pass", "images/s", "of ceiling", *_SET_UP
            yield Section("Attacks", texts, numbers, [list(map(_attack_cells, self.attacks))])
        if self.scoring:
            texts = "target", "back end", "precision"
            numbers = "batch", "images/s", "median ms", "p99 ms", *_SET_UP
            yield Section("Scoring", texts, numbers, [list(map(_scoring_cells, self.scoring))])
        if run := self.pipeline:
            title = (
                f"A run of {run.attack} on {run.surrogate} ({run.precision}) against {run.target}: "
                f"{_spread(run.images_per_second)} images/s, with {run.images} in the run"
            )
            total = sum(run.stage_seconds.values())
            rows = [(k, f"{v:.2f}", f"{v / total:.1%}") for k, v in run.stage_seconds.items()]
            yield Section(title, ("stage",), ("seconds", "share"), [list(rows)])

    def _notes(self) -> Iterator[str]:
        yield (
            f"{self.environment['device']}; torch {self.environment['torch']}. Medians of "
            f"{self.repeats} repeats, with their range. Loading and warm-up are not in them."
        )
        if ceilings := self.ceilings_gflops:
            listed = ", ".join(f"{name} {value:,.0f}" for name, value in ceilings.items())
            yield f"The fastest matrix product here, in GFLOP/s: {listed}."
        for row in self.attacks:
            if row.compile_seconds:
                yield f"Compiling {row.attack} on {row.surrogate} took {row.compile_seconds:.0f} s."
        if any(row.p99_ms is None for row in self.scoring):
            yield f"A 99th percentile needs {FEWEST_FOR_P99} calls. Raise --seconds for more."
        if self.random_weights:
            yield "The weights are random, which takes as long."


_SET_UP = "load s", "warm-up s", "peak MB"


def figure(value: float) -> str:
    return f"{value:,.0f}" if value >= 99.95 else f"{value:#.3g}"


def _spread(spread: Spread) -> str:
    return f"{figure(spread.median)} ({figure(spread.low)} to {figure(spread.high)})"


def _set_up(row: AttackRow | ScoringRow) -> tuple[str, ...]:
    return f"{row.load_seconds:.1f}", f"{row.warm_up_seconds:.1f}", f"{row.peak_megabytes:,.0f}"


def _attack_cells(row: AttackRow) -> tuple[str, ...]:
    share = "n/a" if row.share_of_ceiling is None else f"{row.share_of_ceiling:.0%}"
    speeds = _spread(row.ms_per_pass), figure(row.images_per_second), share
    return row.surrogate, row.attack, row.precision, str(row.batch_size), *speeds, *_set_up(row)


def _scoring_cells(row: ScoringRow) -> tuple[str, ...]:
    names = row.target, f"{row.backend}, {row.device}", row.precision or "its own"
    latencies = figure(row.median_ms), "n/a" if row.p99_ms is None else figure(row.p99_ms)
    return *names, str(row.batch_size), _spread(row.images_per_second), *latencies, *_set_up(row)
