"""Reads a file of predictions, and matches its rows to the images that a run gave out."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from cogo_engine.errors import CogoError
from cogo_runtime.data.table import (
    ClassRow,
    Table,
    loose_name,
    normal_name,
    open_table,
    whole_number,
)

# The fullest path first: a bare file name beside it would not tell the folders apart.
_NAME_HEADERS = ("path", "filepath", "imagepath", "filename", "file", "image", "imagename", "name")
_CLASS_WORDS = ("", "class", "label", "index", "idx", "id", "classid", "classindex", "classidx")
_PREDICTION_HEADERS = (
    *(verb + word for verb in ("prediction", "predicted", "pred", "top1") for word in _CLASS_WORDS),
    "ypred",
)
# These may as well hold the ground truth.
_DOUBTFUL_HEADERS = ("class", "label", "classid", "classindex", "classidx")
_CHECK, _TARGET, _RUNTIME = "cogocheck", "cogotarget", "cogoruntime"
_NO_ROW = 0


@dataclass
class Answers:
    """For each image in a folder, its class, and the line that gave it."""

    classes: np.ndarray
    lines: np.ndarray
    checks: dict[int, str] = field(default_factory=dict)
    """By image, what cogo-replay copied from its bundle."""


@dataclass(frozen=True)
class Predictions:
    answers: dict[str, Answers]
    """By the folder's key."""
    doubtful_column: str | None
    is_replay: bool
    targets: set[str]
    runtimes: set[str]
    """With `targets`, what cogo-replay noted in its first row."""


def read_predictions(path: Path, folders: Mapping[str, str], files: Sequence[str]) -> Predictions:
    """Every one of the `files` in every folder must have a row, and every row such an image.

    `folders` maps each <surrogate>/<attack> to a key. Those with one key hold the same images.
    """
    no_header = (
        "no header with the columns 'image' and 'prediction'. Start the file with the line "
        "image,prediction and give each image's path and its predicted class index."
    )
    class_headers = (*_PREDICTION_HEADERS, *_DOUBTFUL_HEADERS)
    images = _Images(folders, files)
    answers = {
        key: Answers(np.zeros(len(files), np.int64), np.full(len(files), _NO_ROW))
        for key in folders.values()
    }
    notes: dict[str, set[str]] = {_TARGET: set(), _RUNTIME: set()}
    with open_table(path, _NAME_HEADERS, class_headers, no_header=no_header) as table:
        column = _prediction_column(table)
        own = {w: n for w in (_CHECK, *notes) if (n := table.column([w])) is not None}
        for row in table.class_rows(_NAME_HEADERS, [column], whole_number):
            key, image = images.find(path, row)
            check = row.cells[own[_CHECK]].lower() if _CHECK in own else ""
            _add(path, answers[key], image, row, check)
            for word in notes.keys() & own.keys():
                notes[word].update(filter(None, [row.cells[own[word]]]))
    _require_all(path, answers, folders, files)
    doubtful = column if column in _DOUBTFUL_HEADERS else None
    return Predictions(answers, doubtful, bool(own), notes[_TARGET], notes[_RUNTIME])


def _prediction_column(table: Table) -> str:
    if "prediction" in table.header:
        return "prediction"
    found = [word for word in table.header if word in _PREDICTION_HEADERS]
    found = found or [word for word in table.header if word in _DOUBTFUL_HEADERS]
    if len(found) > 1:
        raise CogoError(
            f"{table.path}: the predictions could be in the column '{found[0]}' or '{found[1]}'. "
            "Call the right one 'prediction'."
        )
    return found[0]


class _Spellings[T]:
    """Finds a name as it is, or else regardless of letter case and extension if that is clear."""

    def __init__(self, values: Mapping[str, T]) -> None:
        self._exact = {normal_name(name): value for name, value in values.items()}
        self._loose: dict[str, set[T]] = defaultdict(set)
        for name, value in self._exact.items():
            self._loose[loose_name(name)].add(value)

    def find(self, name: str) -> set[T]:
        if name in self._exact:
            return {self._exact[name]}
        return self._loose.get(loose_name(name), set())


class _Images:
    def __init__(self, folders: Mapping[str, str], files: Sequence[str]) -> None:
        self._folders = _Spellings(folders)
        self._files = _Spellings({file: index for index, file in enumerate(files)})
        self._deepest = max(normal_name(file).count("/") + 1 for file in files)
        self._example = f"{next(iter(folders))}/{files[0]}"

    def find(self, path: Path, row: ClassRow[int]) -> tuple[str, int]:
        """The folder's key and the image's position. Whatever precedes the folder is ignored."""
        parts = [part for part in row.name.split("/") if part not in ("", ".")]
        keys = {
            depth: self._folders.find("/".join(parts[-depth - 2 : -depth]))
            for depth in range(1, self._deepest + 1)
        }
        found = {
            (key, image)
            for depth in keys
            for key in keys[depth]
            for image in self._files.find("/".join(parts[-depth:]))
        }
        if len(found) == 1:
            return found.pop()
        where = f"{path}, line {row.line}: {row.name[-200:]!r}"
        if found:
            raise CogoError(f"{where} fits several images. Spell it as 'cogo images' did.")
        if any(keys.values()):
            raise CogoError(f"{where} is not an image of this run. Check which run it is from.")
        raise CogoError(
            f"{where} is in none of this run's folders. Check which run it is from, and that each "
            f"path ends as 'cogo images' writes it now, like '{self._example}'."
        )


def _add(path: Path, answers: Answers, image: int, row: ClassRow[int], check: str) -> None:
    if answers.lines[image] == _NO_ROW:
        answers.classes[image], answers.lines[image] = row.value, row.line
        if check:
            answers.checks[image] = check
    elif (answers.classes[image], answers.checks.get(image, "")) != (row.value, check):
        raise CogoError(
            f"{path}: lines {answers.lines[image]} and {row.line} disagree about the image "
            f"'{row.name}'. Give each image one row, with one model's top class."
        )


def _require_all(
    path: Path, answers: dict[str, Answers], folders: Mapping[str, str], files: Sequence[str]
) -> None:
    """A rate over the rows that happen to be there would leave out the images that failed."""
    for folder, key in folders.items():
        missing = np.flatnonzero(answers[key].lines == _NO_ROW).tolist()
        if len(missing) == len(files) and folder.endswith("/clean"):
            raise CogoError(
                f"{path}: no rows for the clean images in '{folder}', and a rate needs the answers "
                "before the attack. Write them with 'cogo images --clean', and add their rows."
            )
        if missing:
            raise CogoError(
                f"{path}: no row for {len(missing)} of the {len(files)} images in '{folder}', such "
                f"as '{files[missing[0]]}'. Every image needs one; if the run has gained attacks "
                "since, repeat 'cogo bundle' or 'cogo images --clean' and score all of them."
            )
