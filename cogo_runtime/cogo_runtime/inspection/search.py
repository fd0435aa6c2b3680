"""The order of the search: convention and classes first, then size, crop and filter."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import product
from typing import Any, get_args

from cogo_engine.preprocessing import Interpolation
from cogo_runtime.inspection import conventions
from cogo_runtime.inspection.candidate import Candidate, Feed, Size
from cogo_runtime.inspection.evidence import CLEAR, Evidence, advantage
from cogo_runtime.inspection.race import Outcome, challenge, race
from cogo_runtime.inspection.signature import Intake, Signature
from cogo_runtime.inspection.trials import Trials

_USUAL_CROP = 0.875
_STARTING_SIZES = 3


@dataclass(frozen=True)
class Search:
    outcome: Outcome
    evidence: Evidence
    """The winner's, on all the images that it was tried on."""
    better_neighbour: Candidate | None = None


def search(trials: Trials, signature: Signature, stated: Candidate | None) -> Search:
    """`stated` is what the file's metadata says, which holds unless it is clearly beaten."""
    if stated:
        rivals = [
            _resized_like(each, stated.feed)
            for each in _field(trials, signature, 0)
            if each.reading != stated.reading
            or not each.feed.convention.resembles(stated.feed.convention)
        ]
        outcome = challenge(trials, stated, rivals)
        verified = Search(outcome, trials.evidence(stated, trials.images))
        if outcome.winner == stated and verified.evidence.beats_chance:
            return verified
    found = _first_fit(trials, signature)
    if not found.evidence.beats_chance:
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
        outcome = _contest(trials, _field(trials, signature, place))
        attempts.append(Search(outcome, trials.evidence(outcome.winner, trials.images)))
        if attempts[-1].evidence.beats_chance:
            return attempts[-1]
    return max(attempts, key=lambda each: each.evidence.above_chance)


def _contest(trials: Trials, field: list[Candidate]) -> Outcome:
    """The images' own statistics can flatter any model, so they must win as a challenger."""
    listed = race(trials, [each for each in field if not each.feed.convention.is_fitted])
    fitted = challenge(trials, listed.winner, [x for x in field if x.feed.convention.is_fitted])
    still_open = listed.unbeaten if fitted.winner == listed.winner else []
    return Outcome(fitted.winner, listed.images | fitted.images, still_open + fitted.unbeaten)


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
    if signature.takes_raw_pixels:
        listed = conventions.raw_conventions(intake.channels)
    else:
        listed = conventions.float_conventions(intake.channels, size, trials.sample.pixels)
    inversions = (False, True) if conventions.is_small(size) or intake.channels == 1 else (False,)
    return [
        Candidate(Feed(convention, intake.layout, size, is_inverted=is_inverted), reading)
        for is_inverted, convention, reading in product(inversions, listed, trials.sample.labels)
    ]


def _with_geometry(trials: Trials, signature: Signature, first: Outcome) -> Outcome:
    """Each change reopens the race, since a wrong convention may have made up for it."""
    intake = next(each for each in signature.intakes if each.layout == first.winner.feed.layout)
    choices: dict[str, Sequence[Any]] = {
        "size": intake.sizes,
        "crop": [1.0, _USUAL_CROP],
        "interpolation": get_args(Interpolation),
    }
    outcome, challenges = first, []
    for key, values in choices.items():
        holder = outcome.winner
        if key == "interpolation" and not holder.feed.resizes(trials.sample.size):
            continue
        challenges.append(challenge(trials, holder, [_changed(holder, **{key: x}) for x in values]))
        if (feed := challenges[-1].winner.feed) != holder.feed:
            field = _candidates(trials, signature, intake, feed.size)
            outcome = _contest(trials, [_resized_like(each, feed) for each in field])
    images, unbeaten = dict(outcome.images), list(outcome.unbeaten)
    for each in challenges:
        if each.winner == outcome.winner:
            images |= each.images
            unbeaten += each.unbeaten
    return Outcome(outcome.winner, images, unbeaten)


def _better_neighbour(trials: Trials, winner: Candidate, evidence: Evidence) -> Candidate | None:
    rivals = [
        _changed(winner, convention=x) for x in conventions.neighbours(winner.feed.convention)
    ]
    images = challenge(trials, winner, rivals).images
    leads = {
        rival: advantage(trials.evidence(rival, trials.images), evidence)
        for rival in rivals
        if images[rival] == trials.images
    }
    return max((x for x in leads if leads[x] > CLEAR), key=leads.__getitem__, default=None)


def _changed(candidate: Candidate, **changes: Any) -> Candidate:
    return replace(candidate, feed=replace(candidate.feed, **changes))


def _resized_like(candidate: Candidate, feed: Feed) -> Candidate:
    return _changed(candidate, crop=feed.crop, interpolation=feed.interpolation)
