"""Tries candidates on more and more images, and spends no more on those that fall behind."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from cogo_runtime.inspection.candidate import Candidate
from cogo_runtime.inspection.evidence import CLEAR, Evidence, accuracy_lead, advantage, lead
from cogo_runtime.inspection.trials import Trials

_FIRST_IMAGES = 8
_FAIR_TRIAL = 64
# Stricter than CLEAR, since every round is one more chance to drop the right candidate.
_OUT = 3.72
_MORE_ACCURATE = 2.33  # significant at 0.01
_MENDED = 0.2  # of the holder's errors
_PROMISING = 1.0


@dataclass(frozen=True)
class Outcome:
    winner: Candidate
    images: dict[Candidate, int]
    """How many each candidate was tried on."""
    unbeaten: list[Candidate]
    """The others that the winner is not clearly ahead of."""


def race(trials: Trials, candidates: Iterable[Candidate]) -> Outcome:
    """An open contest. Among close rivals, how usual each is counts too."""
    images = dict.fromkeys(candidates, 0)
    behind = dict.fromkeys(images, 0.0)
    for count in _rounds(trials.images):
        field = _tried(trials, behind, count)
        images |= dict.fromkeys(field, count)
        behind = {each: gap for each, gap in _gaps(field).items() if gap < _OUT}
        is_hopeless = count >= _FAIR_TRIAL and all(field[each].luck > 0.05 for each in behind)
        if len(behind) == 1 or is_hopeless:
            break
    winner = _likeliest(behind, list(images))
    unbeaten = [x for x in behind if x != winner and advantage(field[winner], field[x]) < CLEAR]
    return Outcome(winner, images, unbeaten)


def challenge(trials: Trials, holder: Candidate, rivals: Iterable[Candidate]) -> Outcome:
    """The holder stays unless a rival is clearly ahead and also mends many of its errors.

    Many models do a little better on a zoomed or sharpened image than on the one they are given.
    """
    images = {rival: 0 for rival in rivals if rival != holder}
    running, better = list(images), {}
    for count in _rounds(trials.images):
        for rival, evidence in _tried(trials, running, count).items():
            held = trials.evidence(holder, count)
            ahead, more_right = advantage(evidence, held), accuracy_lead(evidence, held)
            images[rival] = count
            is_behind = ahead < (_PROMISING if count >= _FAIR_TRIAL else -_OUT)
            if count == trials.images and _displaces(evidence, held):
                better[rival] = ahead
            elif is_behind and more_right < _PROMISING:
                running.remove(rival)
    winner = max(better, key=better.__getitem__, default=holder)
    images[holder] = trials.images
    unbeaten = [
        each
        for each, count in images.items()
        if each != winner
        and advantage(trials.evidence(winner, count), trials.evidence(each, count)) < CLEAR
    ]
    return Outcome(winner, images, unbeaten)


def _displaces(rival: Evidence, held: Evidence) -> bool:
    return (
        advantage(rival, held) > CLEAR
        and accuracy_lead(rival, held) > _MORE_ACCURATE
        and rival.right - held.right >= _MENDED * (held.images - held.right)
    )


def _likeliest(behind: dict[Candidate, float], entrants: list[Candidate]) -> Candidate:
    """The likeliest family of conventions, then its most usual member that is not clearly behind.

    A model may like a little less contrast than it was trained with, so within a family a small
    lead says nothing.
    """

    def surprise(candidate: Candidate) -> float:
        share = max(each.share for each in entrants if each.is_related(candidate))
        return behind[candidate] ** 2 / 2 - math.log(share)

    best = min(behind, key=surprise)
    family = [each for each in behind if each.is_related(best) and behind[each] < CLEAR]
    return max(family, key=lambda each: (each.share, -behind[each]), default=best)


def _rounds(images: int) -> Iterator[int]:
    count = _FIRST_IMAGES
    while count < images:
        yield count
        count *= 2
    yield images


def _tried(
    trials: Trials, candidates: Iterable[Candidate], count: int
) -> dict[Candidate, Evidence]:
    # All run first: it takes the whole field to show whether the scores are probabilities.
    for each in (field := list(candidates)):
        trials.run(each.feed, count)
    return {each: trials.evidence(each, count) for each in field}


def _gaps(field: dict[Candidate, Evidence]) -> dict[Candidate, float]:
    """How far each is behind: in scores, less any lead in right answers, or in those answers."""
    most_right = max(field.values(), key=lambda each: each.right)
    able = {
        candidate: each
        for candidate, each in field.items()
        if accuracy_lead(most_right, each) < _OUT
    }
    # Scores that say nothing tie all classes, which would rank above a model that is often wrong.
    contenders = [each for each in able.values() if each.right >= most_right.right / 2]
    is_censored = any(each.is_censored for each in contenders)
    leader = max(contenders, key=lambda each: each.merits(is_censored).mean())
    if not leader.is_censored:  # then it meets its like on margins, and must lead on those
        leader = max((x for x in contenders if not x.is_censored), key=lambda x: x.margins.mean())
    return {
        candidate: max(
            lead(leader, each) - accuracy_lead(each, leader), accuracy_lead(most_right, each)
        )
        for candidate, each in able.items()
    }
