"""The order of the search: convention and classes first, then size, crop and filter."""

from dataclasses import dataclass, replace
from itertools import product
from typing import Any, get_args

from cogo_engine.preprocessing import Interpolation
from cogo_runtime.inspection import conventions
from cogo_runtime.inspection.candidate import Candidate, Feed, Size
from cogo_runtime.inspection.evidence import CLEAR, Evidence, lead
from cogo_runtime.inspection.race import Outcome, challenge, race
from cogo_runtime.inspection.signature import Intake, Signature
from cogo_runtime.inspection.trials import Trials

_SMALL_SIDE = 64
_USUAL_CROP = 0.875
_STARTING_SIZES = 3
_NEAR_CHANCE = 0.1  # as in a run's preflight
_LUCK = 1e-4  # for the best of dozens of candidates


@dataclass(frozen=True)
class Search:
    outcome: Outcome
    evidence: Evidence
    """The winner's, on all the images that it was tried on."""
    better_neighbour: Candidate | None = None

    @property
    def beats_chance(self) -> bool:
        return self.evidence.luck < _LUCK and self.evidence.above_chance >= _NEAR_CHANCE


def search(trials: Trials, signature: Signature, stated: Candidate | None) -> Search:
    """`stated` is what the file's metadata says, which holds unless it is clearly beaten."""
    if stated:
        rivals = [
            _changed(each, crop=stated.feed.crop, interpolation=stated.feed.interpolation)
            for each in _field(trials, signature, 0)
            if each.reading != stated.reading
            or not each.feed.convention.resembles(stated.feed.convention)
        ]
        outcome = challenge(trials, stated, rivals)
        verified = Search(outcome, trials.evidence(stated, trials.images))
        if outcome.winner == stated and verified.beats_chance:
            return verified
    found = _first_fit(trials, signature)
    if not found.beats_chance:
        return found
    outcome = _with_geometry(trials, signature, found.outcome)
    winner = outcome.winner
    evidence = trials.evidence(winner, trials.images)
    if signature.takes_raw_pixels or winner.feed.is_inverted:
        return Search(outcome, evidence)
    return Search(outcome, evidence, _better_neighbour(trials, winner, evidence))


def _first_fit(trials: Trials, signature: Signature) -> Search:
    """A file of free size may answer nothing at the size that we try first."""
    attempts = []
    for place in range(min(_STARTING_SIZES, max(len(each.sizes) for each in signature.intakes))):
        outcome = race(trials, _field(trials, signature, place))
        attempts.append(Search(outcome, trials.evidence(outcome.winner, trials.images)))
        if attempts[-1].beats_chance:
            return attempts[-1]
    return max(attempts, key=lambda each: each.evidence.above_chance)


def _field(trials: Trials, signature: Signature, size_place: int) -> list[Candidate]:
    return [
        candidate
        for intake in signature.intakes
        for size in intake.sizes[size_place : size_place + 1]
        for candidate in _candidates(trials, signature, intake, size)
    ]


def _candidates(
    trials: Trials, signature: Signature, intake: Intake, size: Size
) -> list[Candidate]:
    is_small = max(size) <= _SMALL_SIDE
    if signature.takes_raw_pixels:
        listed = conventions.raw_conventions(intake.channels)
    else:
        listed = conventions.float_conventions(intake.channels, is_small, trials.sample.pixels)
    inversions = (False, True) if is_small or intake.channels == 1 else (False,)
    return [
        Candidate(Feed(convention, intake.layout, size, is_inverted=is_inverted), reading)
        for is_inverted, convention, reading in product(inversions, listed, trials.sample.labels)
    ]


def _with_geometry(trials: Trials, signature: Signature, outcome: Outcome) -> Outcome:
    def vary(so_far: Outcome, key: str, values: Any) -> Outcome:
        holder = so_far.winner
        rivals = [_changed(holder, **{key: x}) for x in values if x != getattr(holder.feed, key)]
        if not rivals:
            return so_far
        new = challenge(trials, holder, rivals)
        images = so_far.images | new.images | {holder: trials.images}
        return Outcome(new.winner, images, so_far.unbeaten + new.unbeaten)

    first = outcome.winner.feed
    intake = next(each for each in signature.intakes if each.layout == first.layout)
    outcome = vary(outcome, "size", intake.sizes)
    if (size := outcome.winner.feed.size) != first.size:
        # At a wrong size, a wrong convention may have done best.
        again = race(trials, _candidates(trials, signature, intake, size))
        sizes = [each for each in outcome.unbeaten if each.feed.size != first.size]
        outcome = Outcome(again.winner, again.images, again.unbeaten + sizes)
    outcome = vary(outcome, "crop", [_USUAL_CROP])
    if trials.sample.pixels.shape[2:] != size or outcome.winner.feed.crop != 1:
        outcome = vary(outcome, "interpolation", get_args(Interpolation))
    return outcome


def _better_neighbour(trials: Trials, winner: Candidate, evidence: Evidence) -> Candidate | None:
    rivals = [
        _changed(winner, convention=x) for x in conventions.neighbours(winner.feed.convention)
    ]
    images = challenge(trials, winner, rivals).images
    leads = {
        rival: lead(trials.evidence(rival, trials.images), evidence)
        for rival in rivals
        if images[rival] == trials.images
    }
    return max((x for x in leads if leads[x] > CLEAR), key=leads.__getitem__, default=None)


def _changed(candidate: Candidate, **changes: Any) -> Candidate:
    return replace(candidate, feed=replace(candidate.feed, **changes))
