"""Why an inspection has no settings to offer."""

from dataclasses import replace
from pathlib import Path

from cogo_engine.errors import CogoError
from cogo_runtime.inspection.candidate import Candidate
from cogo_runtime.inspection.evidence import CLEAR, Evidence, accuracy_lead
from cogo_runtime.inspection.search import Search
from cogo_runtime.inspection.trials import Trials

_FEW_IMAGES = 32
_CAUSES = (
    "Likely causes: the labels number the classes in another order than the model's (see "
    "--class-names and --label-base); the images are not of its classes; it is untrained, or "
    "gives features rather than class scores; or its preprocessing is none of the usual ones."
)


def refuse_unless_usable(model: Path, trials: Trials, found: Search) -> None:
    _check_label_base(model, trials, found)
    winner, evidence = found.outcome.winner, found.evidence
    result = f"{evidence.right} of {evidence.images} images right"
    if not evidence.beats_chance:
        more = "Give more images. " if evidence.images < _FEW_IMAGES else ""
        raise CogoError(
            f"{model}: no convention does clearly better than chance, so nothing was written. "
            f"The best has {result}. {more}{_CAUSES}"
        )
    if winner.feed.is_inverted:
        raise CogoError(
            f"{model} fits these images best when they are inverted, black for white: {result} "
            f"as {winner.feed.convention}. A .toml cannot invert, so nothing was written. "
            "Invert the images (255 - pixel), and inspect it again."
        )


def _check_label_base(model: Path, trials: Trials, found: Search) -> None:
    """Also after a success: where classes are levels, a wrong mean can shift them all by one."""

    def shifted(candidate: Candidate, count: int) -> Evidence:
        evidence = trials.evidence(candidate, count)
        return replace(evidence, labels=evidence.labels - 1)

    tried = found.outcome.images
    best = max(tried, key=lambda each: shifted(each, tried[each]).above_chance)
    if shifted(best, tried[best]).above_chance <= found.evidence.above_chance:
        return
    evidence = shifted(best, trials.images)
    if evidence.beats_chance and accuracy_lead(evidence, found.evidence) > CLEAR:
        raise CogoError(
            f"{model} has at best {found.evidence.right} of {evidence.images} images right, but "
            f"{evidence.right} with labels one lower. If they count from 1, add --label-base 1."
        )
