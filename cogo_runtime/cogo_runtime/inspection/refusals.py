"""Why an inspection has no settings to offer."""

from dataclasses import replace
from pathlib import Path

from cogo_engine.errors import CogoError
from cogo_runtime.inspection.evidence import CLEAR, accuracy_lead
from cogo_runtime.inspection.search import Search
from cogo_runtime.inspection.trials import Trials

_FEW_IMAGES = 32


def refuse_unless_usable(model: Path, trials: Trials, found: Search) -> None:
    winner, evidence = found.outcome.winner, found.evidence
    result = f"{evidence.right} of {evidence.images} images right"
    if not found.beats_chance:
        raise CogoError(
            f"{model}: no convention does clearly better than chance, so nothing was written. "
            f"The best has {result}. {_likely_cause(trials, found)}"
        )
    if winner.feed.is_inverted:
        raise CogoError(
            f"{model} fits these images best when they are inverted, black for white: {result} "
            f"as {winner.feed.convention}. A .toml cannot invert, so nothing was written. "
            "Invert the images (255 - pixel), and inspect it again."
        )


def _likely_cause(trials: Trials, found: Search) -> str:
    for candidate, count in found.outcome.images.items():
        evidence = trials.evidence(candidate, count)
        shifted = replace(evidence, labels=evidence.labels - 1)
        if shifted.above_chance > 0.25 and accuracy_lead(shifted, evidence) > CLEAR:
            return "The labels seem to count from 1: add --label-base 1."
    causes = (
        "Likely causes: the labels number the classes in another order than the model's (see "
        "--class-names and --label-base); the images are not of its classes; it is untrained, or "
        "gives features rather than class scores; or it needs a step that a .toml cannot state, "
        "such as normalising each image by itself."
    )
    return f"Give more images. {causes}" if trials.images < _FEW_IMAGES else causes
