"""Tries candidates on more and more images, and spends no more on those that fall behind."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from cogo_runtime.inspection.candidate import Candidate
from cogo_runtime.inspection.evidence import CLEAR, Evidence, accuracy_lead, lead
from cogo_runtime.inspection.trials import Trials

_FIRST_IMAGES = 8
_FAIR_TRIAL = 64
# Stricter than CLEAR, since every round is one more chance to drop the right candidate.
_OUT = 3.72
_MORE_ACCURATE = 2.33  # significant at 0.01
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
    winner = min(behind, key=lambda each: behind[each] ** 2 / 2 - math.log(each.share))
    unbeaten = [x for x in behind if x != winner and lead(field[winner], field[x]) < CLEAR]
    return Outcome(winner, images, unbeaten)


def challenge(trials: Trials, holder: Candidate, rivals: Iterable[Candidate]) -> Outcome:
    """The holder stays unless a rival is clearly ahead and also has more right answers.

    Many models are a little surer of a zoomed or sharpened image than of the one they are given.
    """
    images = dict.fromkeys(rivals, 0)
    running, unbeaten, better = list(images), [], {}
    for count in _rounds(trials.images):
        held = trials.evidence(holder, count)
        for rival, evidence in _tried(trials, running, count).items():
            images[rival], ahead = count, lead(evidence, held)
            is_last = count == trials.images
            if is_last and ahead > CLEAR and accuracy_lead(evidence, held) > _MORE_ACCURATE:
                better[rival] = ahead
            elif is_last or ahead < -_OUT or (count >= _FAIR_TRIAL and ahead < _PROMISING):
                running.remove(rival)
                unbeaten += [rival] if ahead > -CLEAR else []
        if not running:
            break
    images[holder] = count
    if not better:
        return Outcome(holder, images, unbeaten)
    winner = max(better, key=better.__getitem__)
    field = _tried(trials, better, count)
    unbeaten = [x for x in better if x != winner and lead(field[winner], field[x]) < CLEAR]
    return Outcome(winner, images, unbeaten)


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
    """How far each is behind the leader. Scores never make up for clearly fewer right answers."""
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
    return {
        candidate: max(lead(leader, each), accuracy_lead(leader, each))
        for candidate, each in able.items()
    }
