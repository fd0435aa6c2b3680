"""From the evidence to a verdict."""

from collections.abc import Callable, Mapping

import numpy as np

from cogo_runtime.audit import controls
from cogo_runtime.audit.bounds import (
    Bounds,
    Verdict,
    at_least,
    at_most,
    drop_bounds,
    more_images,
    share_bounds,
)
from cogo_runtime.audit.evidence import Attempt, Evidence
from cogo_runtime.audit.options import GateOptions
from cogo_runtime.audit.result import (
    AttackResult,
    ClassMode,
    ClassResult,
    Criterion,
    Failure,
    GateResult,
)


def judge(
    evidence: Evidence,
    baseline: Evidence | None,
    options: GateOptions,
    class_modes: Mapping[str, ClassMode],
    title: Callable[[int], str],
) -> GateResult:
    """`class_modes` is by the key of a transfer attack's images. `title` names a class."""
    criteria = _criteria(evidence, baseline, options)
    checks = [
        controls.clean_control(evidence),
        *controls.attack_controls(evidence),
        controls.noise_control(evidence),
    ]
    if baseline and options.max_drop:
        checks.append(controls.room_control(baseline, options.max_drop))
    if options.skip or options.limit == evidence.manifest.data.images:
        checks.append(controls.selection_control(evidence))
    verdicts = {each.verdict for each in criteria}
    # A weak attack cannot excuse a failure: a stronger one would only fool it more.
    verdict: Verdict = "fail" if "fail" in verdicts else "inconclusive"
    if verdicts == {"pass"} and all(each.held for each in checks):
        verdict = "pass"
    return GateResult(
        verdict=verdict,
        target=evidence.target,
        eps_levels=evidence.attempts[0].images.levels,
        confidence=options.confidence,
        images=len(evidence.rows),
        clean_correct=int(evidence.clean_correct.sum()),
        robust=int(evidence.robust.sum()),
        baseline=baseline.target if baseline else None,
        baseline_robust=int(baseline.robust.sum()) if baseline else None,
        criteria=criteria,
        controls=checks,
        attacks=[
            AttackResult(
                role=each.role,
                classes=class_modes.get(each.images.key),
                fooled=int(evidence.fooled(each).sum()),
                **each.images.model_dump(include={"attack", "surrogate", "key", "own_success"}),
            )
            for each in evidence.attempts
        ],
        classes=_by_class(evidence, baseline, title),
        newly_failing=[
            Failure(
                image=evidence.rows[row].name,
                label=title(int(evidence.labels[row])),
                answer=title(int((each.attacked if is_attack else each.clean)[row])),
                attack=each.images.attack if is_attack else None,
            )
            for row, each, is_attack in newly_failing(evidence, baseline)
        ],
        notes=_notes(evidence, baseline, options.preflight),
    )


def newly_failing(evidence: Evidence, baseline: Evidence | None) -> list[tuple[int, Attempt, bool]]:
    """Each such row, the first attempt that shows it, and whether that took the attack."""
    held = baseline.robust if baseline else evidence.clean_correct
    found = []
    for row in np.flatnonzero(held & ~evidence.robust).tolist():
        is_attack = bool(evidence.clean_correct[row])
        answers = ((a, (a.attacked if is_attack else a.clean)[row]) for a in evidence.attempts)
        found.append((row, next(a for a, x in answers if x != evidence.labels[row]), is_attack))
    return found


def _criteria(
    evidence: Evidence, baseline: Evidence | None, options: GateOptions
) -> list[Criterion]:
    images, robust, level = len(evidence.rows), evidence.robust, options.confidence

    def criterion(kind: str, threshold: float, bounds_at: Callable[[float], Bounds]) -> Criterion:
        def verdict_at(scale: float) -> Verdict:
            return (at_least if kind == "floor" else at_most)(bounds_at(scale), threshold)

        verdict = verdict_at(1)
        more = more_images(verdict_at, images) if verdict == "inconclusive" else None
        found = {"bounds": bounds_at(1), "verdict": verdict, "more_images": more}
        return Criterion.model_validate({"kind": kind, "threshold": threshold} | found)

    criteria = []
    if options.min_robust:
        held = int(robust.sum())
        criteria.append(
            criterion(
                "floor", options.min_robust, lambda k: share_bounds(k * held, k * images, level)
            )
        )
    if baseline and options.max_drop:
        lost, gained = (
            int((baseline.robust & ~robust).sum()),
            int((robust & ~baseline.robust).sum()),
        )
        criteria.append(
            criterion(
                "drop",
                options.max_drop,
                lambda k: drop_bounds(k * lost, k * gained, k * images, level),
            )
        )
    return criteria


def _by_class(
    evidence: Evidence, baseline: Evidence | None, title: Callable[[int], str]
) -> list[ClassResult]:
    """Those that lost most come first."""
    labels = evidence.labels

    def counts(chosen: np.ndarray) -> list[int]:
        return np.bincount(labels[chosen], minlength=labels.max() + 1).tolist()

    images, right, robust = (
        np.bincount(labels),
        counts(evidence.clean_correct),
        counts(evidence.robust),
    )
    before = counts(baseline.robust) if baseline else right
    present = sorted(
        np.flatnonzero(images).tolist(), key=lambda label: robust[label] - before[label]
    )
    return [
        ClassResult(
            label=label,
            name=title(label),
            images=int(images[label]),
            clean_correct=right[label],
            robust=robust[label],
            baseline_robust=before[label] if baseline else None,
        )
        for label in present
    ]


def _notes(evidence: Evidence, baseline: Evidence | None, preflight: bool) -> list[str]:
    manifest, notes = evidence.manifest, []
    if not any(each.role in ("white-box", "query") for each in evidence.attempts):
        notes.append(
            "Only transfer attacks were tried. An attacker who has the model, or can query it, "
            "will do far better: --float-model and --attack square show how much."
        )
    classes = manifest.surrogates[evidence.attempts[0].images.surrogate].classes
    if (covered := len(set(evidence.labels))) < classes:
        notes.append(f"The images cover {covered} of the target's {classes} classes.")
    if not preflight:
        notes.append("The preflight, which looks for wrongly fed models, was switched off.")
    if copies := manifest.data.images - len(evidence.rows):
        notes.append(f"{copies} images are copies of others, and are not counted.")
    if manifest.data.unreadable:
        notes.append(f"{len(manifest.data.unreadable)} unreadable images were left out.")
    if baseline:
        old, new = (each.manifest.targets[each.target].fingerprint for each in (baseline, evidence))
        if new and old == new:
            notes.append("The target is the very model that the baseline judged.")
        then, now = (_ran_on(each) for each in (baseline, evidence))
        if then != now:
            notes.append(
                f"The baseline ran on {then}, and this target on {now}. fp16 and int8 answers can "
                "differ for that reason alone."
            )
    return notes


def _ran_on(evidence: Evidence) -> str:
    record = evidence.manifest.targets[evidence.target]
    return f"{record.backend} ({record.hardware or record.device})"
