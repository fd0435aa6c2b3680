"""What a reader must know before quoting a report's figures."""

from collections import defaultdict

from cogo_runtime.report.cells import OVERALL, Cell, Row
from cogo_runtime.report.published import replacement_notes
from cogo_runtime.run.manifest import Manifest


def write_notes(manifest: Manifest, rows: list[Row], complete: bool) -> list[str]:
    cells = [cell for row in rows for cell in row.cells.values()]
    notes = []
    if not complete:
        planned = sum(len(images.targets) for images in manifest.sets)
        notes.append(
            f"This run is unfinished: {len(cells)} of {planned} cells are done. "
            "Repeat the 'cogo run' or 'cogo score' command that started it."
        )
    if unreadable := manifest.data.unreadable:
        listed = ", ".join(unreadable[:3]) + (" and others" if len(unreadable) > 3 else "")
        notes.append(
            f"{len(unreadable)} of {len(unreadable) + manifest.data.images} images could not be "
            f"read, and no rate counts them: {listed}."
        )
    if any(cell.reference != "labels" for cell in cells):
        notes.append(
            "The images are unlabelled: each target's own clean prediction is the reference, "
            "so a rate counts changed answers, not errors."
        )
    if any(cell.white_box for cell in cells):
        notes.append("A white-box target has the surrogate's own weights and is in no mean.")
    target_lists = defaultdict(set)
    for row in rows:
        if OVERALL in row.entries:
            target_lists[row.images.surrogate].add(row.entries[OVERALL].targets)
    if any(len(lists) > 1 for lists in target_lists.values()):
        notes.append(
            "The means cover different targets and cannot be compared. "
            "'cogo score' fills in the missing cells."
        )
    return notes + replacement_notes(manifest) + _doubts(manifest, rows, cells)


def _doubts(manifest: Manifest, rows: list[Row], cells: list[Cell]) -> list[str]:
    """Signs that a model was fed wrongly, which makes targets look robust."""
    accuracy = {f"Target {cell.target}": (cell.clean_correct, cell.images) for cell in cells}
    for name, surrogate in manifest.surrogates.items():
        if surrogate.clean_sample:
            accuracy[f"Surrogate {name}"] = surrogate.clean_sample
    constant = {
        target: clean[0]
        for row in rows
        for target, (clean, _) in row.answers.items()
        if manifest.data.label_file is None and len(clean) >= 5 and (clean == clean[0]).all()
    }
    return [
        f"{model} has only {right} of {tried} clean images right. "
        "Check its preprocessing, and that the labels count from 0."
        for model, (right, tried) in accuracy.items()
        if right < tried / 2
    ] + [
        f"Target {target} gives class {answer} for every clean image. Unless they all show one "
        "thing, check its preprocessing."
        for target, answer in constant.items()
    ]
