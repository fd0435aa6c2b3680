"""The words and number styles that the formats share."""

from cogo_runtime.report.cells import Column
from cogo_runtime.report.statistics import Estimate

BEST = (
    "significantly better than every other attack with that surrogate, budget and target "
    "(paired tests on the same images, each at p < 0.05, with no correction across targets)"
)
PAIRS = (
    "Differences are in percentage points, on the same images. The p-values are two-sided and "
    "uncorrected: McNemar's exact test for one target, and a sign-flip test over images for a mean."
)
PUBLISHED = (
    "Ours / the paper's. Both are the percentage of all adversarial images that the target has "
    "wrong, clean errors included."
)
UNLIKE = "not like for like: a model was replaced or skipped, or a setting differs"

_FAMILY_NAMES = {None: "black-box", "vit": "ViT", "cnn": "CNN"}


def rate_name(targeted: bool) -> str:
    return "targeted ASR" if targeted else "ASR"


def rate_meaning(targeted: bool) -> str:
    if targeted:
        return (
            "Targeted attack success rate (targeted ASR): the share of the images that the target "
            "did not already put in the goal class and now does."
        )
    return (
        "Attack success rate (ASR): the share of the images that the target had right and now "
        "has wrong."
    )


def column_name(column: Column) -> str:
    if column.target is not None:
        return column.target
    return f"{_FAMILY_NAMES.get(column.family, column.family)} mean"


def percent(share: float | None, sign: str = "") -> str:
    return "n/a" if share is None else f"{100 * share:{sign}z.1f}"


def interval(rate: Estimate | None) -> str:
    return "n/a" if rate is None else f"{percent(rate.low)} to {percent(rate.high)}"


def printable(text: str) -> str:
    if text.isprintable():  # a page's pictures are megabytes of text
        return text
    return "".join(character if character.isprintable() else " " for character in text)
