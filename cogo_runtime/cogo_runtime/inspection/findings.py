"""What an inspection found, as a table and in words."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Literal

from cogo_runtime.inspection.candidate import Candidate
from cogo_runtime.inspection.evidence import CLEAR, advantage
from cogo_runtime.inspection.search import Search
from cogo_runtime.inspection.trials import Trials
from cogo_runtime.report.statistics import wilson_interval
from cogo_runtime.report.text import Section, draw_sections
from cogo_runtime.report.wording import percent

Verdict = Literal["chosen", "not ruled out", "worse"]

_ENOUGH_IMAGES = 100
_FEW_CLASSES = 20
_NAMED_RIVALS = 6
_LEGEND = (
    "Behind: how far the chosen row is ahead on the same images, in standard errors. "
    f"From {CLEAR:.1f} on, that is significant at 0.001. A row that fell clearly behind any other "
    "saw no more images."
)


@dataclass(frozen=True)
class Row:
    name: str
    verdict: Verdict
    images: int
    right: int
    behind: float
    settings: dict[str, Any]


@dataclass(frozen=True)
class Findings:
    model: str
    signature: str
    settings: dict[str, Any]
    """The keys of the model's .toml, but for `model`."""
    ranking: list[Row]
    """The chosen row comes first."""
    warnings: list[str]
    """What the user should check before trusting the settings."""
    notes: list[str]
    passes: int

    def render(self) -> str:
        blocks = [
            [_cells(row) for row in self.ranking if row.verdict == verdict]
            for verdict in ("chosen", "not ruled out", "worse")
        ]
        section = Section(
            f"{self.model}: {self.signature}",
            ("convention", "verdict"),
            ("images", "top-1 %", "behind"),
            list(filter(None, blocks)),
        )
        warnings = (f"Warning: {each}" for each in self.warnings)
        return draw_sections([section], (_LEGEND, *self.notes, *warnings))


def summarise(
    model: str,
    signature: str,
    trials: Trials,
    found: Search,
    stated: Candidate | None,
    takes_raw_pixels: bool,
) -> Findings:
    winner, evidence = found.outcome.winner, found.evidence
    settings = winner.settings()
    if takes_raw_pixels:
        settings = {k: v for k, v in settings.items() if k not in ("pixel_range", "mean", "std")}
    if trials.sample.is_trimmed and stated != winner:
        settings["resize"] = "shorter-side"
    doubts = list(_doubts(found))
    if evidence.images >= _ENOUGH_IMAGES and not doubts:
        # Well below what was seen, since a run stops at this figure and may take other images.
        lowest = wilson_interval(evidence.right, evidence.images)[0]
        if floor := math.floor((lowest - 0.02) * 20) / 20:
            settings["accuracy"] = floor
    ranking = _ranking(trials, found)
    if stated == winner:
        warnings = [*doubts, *_ahead_of_metadata(ranking)]
    else:
        warnings = [*_contradictions(winner, stated), *doubts, *_open_questions(found)]
    notes = list(_notes(found, stated, trials))
    return Findings(model, signature, settings, ranking, warnings, notes, trials.passes)


def _ranking(trials: Trials, found: Search) -> list[Row]:
    outcome, winner = found.outcome, found.outcome.winner

    def row(candidate: Candidate, verdict: Verdict, count: int) -> Row:
        evidence = trials.evidence(candidate, count)
        behind = advantage(trials.evidence(winner, count), evidence)
        name = candidate.described_beside(winner)
        return Row(name, verdict, count, evidence.right, round(behind, 2), candidate.settings())

    unbeaten = [row(each, "not ruled out", outcome.images[each]) for each in outcome.unbeaten]
    worse = [
        row(each, "worse", count)
        for each, count in outcome.images.items()
        if each != winner and each not in outcome.unbeaten and _is_worth_a_row(each, winner)
    ]
    return [
        row(winner, "chosen", trials.images),
        *sorted(unbeaten, key=lambda each: each.behind),
        *sorted(worse, key=lambda each: (-each.images, -each.right, each.behind)),
    ]


def _is_worth_a_row(loser: Candidate, winner: Candidate) -> bool:
    """A wrong output, offset, layout or inversion is shown once, not with every convention."""
    return loser.wiring == winner.wiring or loser.feed.convention == winner.feed.convention


def _cells(row: Row) -> tuple[str, ...]:
    behind = "" if row.verdict == "chosen" else f"{row.behind:z.1f}"
    return row.name, row.verdict, str(row.images), percent(row.right / row.images), behind


def _contradictions(winner: Candidate, stated: Candidate | None) -> Iterator[str]:
    if stated and stated != winner:
        ours, theirs = winner.settings(), stated.settings()
        keys = ", ".join(f"{key} = {theirs[key]}" for key in ours if ours[key] != theirs[key])
        yield (
            f"The file's metadata says {keys}, which these images contradict. Use the .toml "
            "rather than the bare file, and check the model that it was exported from."
        )


def _ahead_of_metadata(ranking: list[Row]) -> Iterator[str]:
    if ahead := [row.name for row in ranking if row.behind < -CLEAR]:
        yield (
            f"Clearly ahead of the metadata, but not much more accurate: {'; '.join(ahead)}. "
            "Check the settings of the model that it was exported from."
        )


def _doubts(found: Search) -> Iterator[str]:
    evidence = found.evidence
    expected = 0.75 if found.outcome.winner.reading.classes <= _FEW_CLASSES else 0.5
    if evidence.above_chance < expected:
        yield (
            f"The best convention has only {percent(evidence.right / evidence.images)}% right. "
            "Unless the model is that weak, it is still fed wrongly or these images are unlike "
            "its own, and then a wrong convention can do best."
        )
    if found.better_neighbour:
        convention = found.better_neighbour.feed.convention
        yield (
            f"It does clearly better with {convention.name} (mean = {list(convention.mean)}, "
            f"std = {list(convention.std)}). So its convention is not among those tried, or these "
            "images are unlike its own. Take mean and std from the code that feeds it."
        )


def _open_questions(found: Search) -> Iterator[str]:
    winner = found.outcome.winner
    rivals = [each for each in found.outcome.unbeaten if not _differs_in_geometry(each, winner)]
    if not rivals:
        return
    yield (
        f"These {found.evidence.images} images cannot tell {winner.feed.convention} from: "
        f"{_listed(rivals, winner)}. How usual each is weighed in the choice. Check it against "
        "the code that feeds the model."
    )
    if any(each.feed.convention.channels != winner.feed.convention.channels for each in rivals):
        yield "Even the channel order is open. More images, and more colourful ones, would show it."


def _notes(found: Search, stated: Candidate | None, trials: Trials) -> Iterator[str]:
    winner, evidence = found.outcome.winner, found.evidence
    low, high = map(percent, wilson_interval(evidence.right, evidence.images))
    yield (
        f"Chosen: {winner.feed.convention}, with {evidence.right} of {evidence.images} images "
        f"right (95% interval {low} to {high}%). Compare that with the model's known accuracy."
    )
    if stated == winner:
        yield "The file's metadata states this, and the images do not overturn it."
        return
    if alike := winner.feed.convention.alike:
        yield f"Within 2% of the same input, and so not tried: {'; '.join(alike)}."
    if rivals := [each for each in found.outcome.unbeaten if _differs_in_geometry(each, winner)]:
        yield (
            f"The images do not settle the resizing. Not ruled out: {_listed(rivals, winner)}. Set "
            "size, crop and interpolation as your pipeline has them."
        )
    if trials.sample.is_trimmed:
        yield (
            "Images of other proportions than the input's lost their ends. If your pipeline "
            "stretches them instead, set resize = 'stretch'."
        )
    if not winner.feed.resizes(trials.sample.size):
        yield "The images needed no resizing, so they say nothing of the filter."
    reading = winner.reading
    if reading.class_offset and reading.classes != 1000:
        yield (
            f"The first of its {reading.classes + 1} scores is dropped as a background class. If "
            "it has none, the labels are one too low: correct them, and inspect it again."
        )


def _differs_in_geometry(rival: Candidate, winner: Candidate) -> bool:
    """And in nothing else."""
    return rival.wiring == winner.wiring and rival.feed.convention == winner.feed.convention


def _listed(rivals: list[Candidate], winner: Candidate) -> str:
    same = f"{winner.feed.convention}, "
    names = [each.described_beside(winner).removeprefix(same) for each in rivals]
    more = len(names) - _NAMED_RIVALS
    return "; ".join(names[:_NAMED_RIVALS]) + (f"; and {more} more" if more > 0 else "")
