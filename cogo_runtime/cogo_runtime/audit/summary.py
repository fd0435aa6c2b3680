"""A gate's result in words and tables, for the terminal, Markdown and the page."""

import math
from collections.abc import Iterator

from cogo_runtime.audit.result import Criterion, GateResult
from cogo_runtime.report.text import Section, draw_sections, markdown_sections
from cogo_runtime.report.wording import percent

UPPER_BOUND = (
    "Robust accuracy is the share of all images that the target has right when clean and under "
    "every attack here. It is an upper bound on robustness: a stronger attack can only lower it."
)
_CLASS_MODES = {
    "shared": "has the target's classes",
    "map": "takes the target's classes from a class map",
    "features": "uses the feature loss, which needs no classes",
}
_LISTED = 10


def headline(result: GateResult) -> str:
    before = result.baseline_robust
    is_transfer = all(each.role in ("noise", "transfer") for each in result.attacks)
    return (
        f"{result.verdict.upper()}: {result.target} withstands {result.robust} of {result.images} "
        f"images ({percent(result.robust / result.images)}%) at eps {result.eps_levels}/255"
        + " under transfer attacks alone" * is_transfer
        + ("." if before is None else f"; the baseline {result.baseline} withstands {before}.")
    )


def criterion_name(criterion: Criterion) -> str:
    limit = f"{100 * criterion.threshold:g}"
    is_floor = criterion.kind == "floor"
    return (
        f"robust accuracy of at least {limit}%" if is_floor else f"a drop of at most {limit} points"
    )


def criterion_finding(criterion: Criterion, confidence: float) -> str:
    bounds = criterion.bounds
    unit = "%" if criterion.kind == "floor" else " points"
    # Rounded outwards, or a bound just past its limit would seem to meet it.
    outer = math.floor(1000 * bounds.low) / 1000, math.ceil(1000 * bounds.high) / 1000
    value, low, high = (percent(each) + unit for each in (bounds.value, *outer))
    finding = f"It is {value}: at least {low} and at most {high}, each {100 * confidence:g}% sure."
    if criterion.verdict != "inconclusive":
        return finding
    if criterion.more_images is None:
        return f"{finding} It lies too near the limit for any number of images to settle."
    return f"{finding} About {criterion.more_images:,} more images would settle it, at these rates."


def checks(result: GateResult) -> Iterator[tuple[str, str, str]]:
    """The name, verdict and finding of each criterion, and then of each control."""
    for criterion in result.criteria:
        finding = criterion_finding(criterion, result.confidence)
        yield criterion_name(criterion), criterion.verdict, finding
    for control in result.controls:
        yield (
            f"control: {control.name}",
            "pass" if control.held else "inconclusive",
            control.finding,
        )


def attack_section(result: GateResult) -> Section:
    def counted(part: int, whole: int) -> str:
        return f"{part} of {whole}"

    rows = [
        (
            *(each.role, each.attack, "" if each.role == "noise" else each.surrogate),
            counted(*each.own_success) if each.own_success else "",
            counted(each.fooled, result.clean_correct),
        )
        for each in result.attacks
    ]
    worst = counted(result.clean_correct - result.robust, result.clean_correct)
    blocks: list[list[tuple[str, ...]]] = [list(rows), [("worst case", "", "", "", worst)]]
    return Section(
        "Attacks", ("kind", "attack", "made on"), ("works there", "fools the target"), blocks
    )


def class_section(result: GateResult, most: int | None = None) -> Section:
    earlier = ("baseline",) if result.baseline else ()
    rows = [
        (
            each.name,
            *map(str, (each.images, each.clean_correct, each.robust, each.baseline_robust)),
        )[: 4 + len(earlier)]
        for each in result.classes[:most]
    ]
    title = _title("Classes, those that lost most first", len(rows), len(result.classes))
    return Section(title, ("class",), ("images", "clean", "robust", *earlier), [list(rows)])


def failure_section(result: GateResult, most: int | None = None) -> Section:
    rows = [
        (each.image, each.label, each.answer, each.attack or "none: wrong when clean")
        for each in result.newly_failing[:most]
    ]
    what = "Images that newly fail" if result.baseline else "Images that an attack made wrong"
    title = _title(what, len(rows), len(result.newly_failing))
    return Section(title, ("image", "label", "answer", "attack"), (), [list(rows)])


def remarks(result: GateResult) -> list[str]:
    modes = {(each.surrogate, each.classes): None for each in result.attacks if each.classes}
    return [
        UPPER_BOUND,
        *(f"The surrogate {name} {_CLASS_MODES[mode]}." for name, mode in modes),
        *result.notes,
    ]


def as_table(result: GateResult) -> str:
    lines = (f"[{verdict}] {name}. {finding}" for name, verdict, finding in checks(result))
    notes = [*remarks(result), "", *lines, "", headline(result)]
    return draw_sections([attack_section(result)], notes).rstrip()


def as_markdown(result: GateResult) -> str:
    verdicts = Section(
        headline(result), ("check", "verdict", "finding"), (), [list(checks(result))]
    )
    sections = [verdicts, attack_section(result), class_section(result, _LISTED)]
    sections += [failure_section(result, _LISTED)] if result.newly_failing else []
    return "### " + markdown_sections(sections, remarks(result))


def _title(text: str, shown: int, count: int) -> str:
    return f"{text} ({count})" if shown == count else f"{text} ({shown} of {count})"
