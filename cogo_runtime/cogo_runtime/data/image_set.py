"""The images that a run takes, in whatever form they are kept."""

import logging
import math
from collections.abc import Container, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from cogo_engine.errors import CogoError
from cogo_runtime.data.class_folders import folder_labels
from cogo_runtime.data.classes import Classes, Model, read_class_names
from cogo_runtime.data.folder import FolderSource
from cogo_runtime.data.forms import open_source
from cogo_runtime.data.given import GivenClasses
from cogo_runtime.data.images import Inspection
from cogo_runtime.data.indices import class_indices
from cogo_runtime.data.labels import read_goals, read_labels
from cogo_runtime.data.options import DataOptions
from cogo_runtime.data.reading import describe_faults, inspect_images, load_images, unreadable_error
from cogo_runtime.data.source import Source

log = logging.getLogger("cogo")


@dataclass(frozen=True)
class ImageSet:
    """Holds no pixels. Use it from one thread, since a source keeps its place in a file."""

    names: list[str]
    hashes: list[str]
    labels: list[int] | None
    label_origin: str | None
    """The label file, or the data if that holds the labels. None exactly when `labels` is."""
    listed_goals: list[int] | None
    """If they were asked for, and stand beside the labels."""
    unreadable: list[str]
    """The names of the images that were left out."""
    source: Source
    positions: list[int]

    def take(self, places: Sequence[int]) -> "ImageSet":
        """These images, in this order."""
        columns = ("names", "hashes", "labels", "listed_goals", "positions")
        given = ((column, getattr(self, column)) for column in columns)
        taken: dict[str, Any] = {key: x and [x[n] for n in places] for key, x in given}
        return replace(self, **taken)

    def load(self, part: slice, size: tuple[int, int]) -> np.ndarray:
        """uint8 [images, 3, height, width]. Reads only that part."""
        positions = self.positions[part]
        later = self.positions[part.indices(len(self.positions))[1] :]
        hashes, pixels = load_images(self.source, positions, size, later)
        for position, now, before in zip(positions, hashes, self.hashes[part], strict=True):
            if now != before:
                raise CogoError(
                    f"{self.source.place(position)}: it has changed since the run began. Keep the "
                    "data as it is, without random augmentation, and repeat the command."
                )
        return pixels


class FoundImages:
    """The images alone. Their labels have a meaning only once the surrogates are open."""

    def __init__(
        self, options: DataOptions, trusted: Container[str] = (), show_progress: bool = False
    ) -> None:
        """`trusted` holds the hashes of images that have been decoded before."""
        self._options = options
        self._class_names = options.class_names and read_class_names(options.class_names)
        self._source = source = open_source(options.data)
        chosen = _choose(source, options)
        self._label_file = _label_file(source, options)
        self._listed = read_labels(self._label_file, source, chosen) if self._label_file else None

        self._readable, faults = inspect_images(
            source, chosen, trusted, options.skip_unreadable, show_progress
        )
        if faults and not options.skip_unreadable:
            raise unreadable_error(source, faults)
        if not self._readable:
            raise CogoError(f"{describe_faults(source, faults)}\nThat leaves none. Check --data.")
        self._positions = list(self._readable)
        self._unreadable = [source.names[position] for position in faults]
        if faults:
            log.warning("Skipping: %s", describe_faults(source, faults))
            if self._label_file:
                self._listed = read_labels(self._label_file, source, self._positions)

    def hashes(self) -> set[str]:
        return {each.hash for each in self._readable.values()}

    def common_size(self) -> tuple[int, int] | None:
        """Height and width, if all images have the same."""
        return sizes.pop() if len(sizes := self.sizes()) == 1 else None

    def sizes(self) -> set[tuple[int, int]]:
        inspected: list[Inspection] = list(self._readable.values())
        if unparsed := [position for position, each in self._readable.items() if not each.size]:
            inspected += inspect_images(self._source, unparsed)[0].values()
        return {each.size for each in inspected if each.size}

    def mean_pixels(self, most: int) -> int:
        """Of the images whose headers were read. Refuses one that has over `most`."""
        counts = {
            place: math.prod(each.size) for place, each in self._readable.items() if each.size
        }
        if (largest := max(counts, key=counts.__getitem__, default=None)) is None:
            return 0
        if counts[largest] > most:
            raise CogoError(
                f"{self._source.place(largest)}: over {most:,} pixels, which is too many to attack "
                "as it is. Give --resolution model, or a size such as 1024x1024."
            )
        return sum(counts.values()) // len(counts)

    def labelled_for(self, models: Sequence[Model], with_goals: bool = False) -> ImageSet:
        """All the models must give each label the same index."""
        names = [self._source.names[position] for position in self._positions]
        first, *others = (Classes(model, self._class_names or None) for model in models)
        given, labels = self._labels(first, names)
        for other in others:
            if self._labels(other, names)[1] != labels:
                raise CogoError(
                    f"{first.model} and {other.model} number the classes of {self._source.origin} "
                    "differently, so they cannot share labels. Run them separately."
                )
        self._explain(given, labels)
        return ImageSet(
            names=names,
            hashes=[each.hash for each in self._readable.values()],
            labels=labels,
            label_origin=given.origin if given else None,
            listed_goals=self._goals(first, names) if with_goals and given else None,
            unreadable=self._unreadable,
            source=self._source,
            positions=self._positions,
        )

    def _labels(
        self, classes: Classes, names: list[str]
    ) -> tuple[GivenClasses | None, list[int] | None]:
        if self._listed or self._options.no_labels:
            given = self._listed
        elif isinstance(self._source, FolderSource):
            given = folder_labels(self._source, self._positions, classes)
        else:
            given = self._source.labels(self._positions)
        if given is None:
            return None, None
        return given, class_indices(given, names, classes, self._options.label_base, "label")

    def _goals(self, classes: Classes, names: list[str]) -> list[int] | None:
        if self._label_file:
            given = read_goals(self._label_file, self._source, self._positions)
        else:
            given = self._source.goals(self._positions)
        if given is None:
            return None
        return class_indices(given, names, classes, self._options.label_base, "the goal")

    def _explain(self, given: GivenClasses | None, labels: list[int] | None) -> None:
        options, source = self._options, self._source
        is_folder = isinstance(source, FolderSource)
        if labels is not None and is_folder and not self._listed:
            log.info("The labels are the folders' names: %d classes", len(set(labels)))
        if given or options.no_labels:
            return
        cause = f"No labels were found in {source.origin}"
        if is_folder:
            cause = "There is no labels.csv"
            if any("/" in name for name in source.names):
                cause += ", and no folder has the name of a class (see --class-names)"
        if options.label_base is not None or options.class_names:
            raise CogoError(f"{cause}. Add --labels, or remove --label-base and --class-names.")
        log.warning("%s, so each model's clean prediction is the reference", cause)


def _choose(source: Source, options: DataOptions) -> range:
    chosen = range(len(source.names))[options.skip :][: options.limit]
    if not chosen:
        raise CogoError(
            f"{source.origin}: --skip {options.skip} leaves none of its {len(source.names)} "
            "images. Lower it."
        )
    if options.limit and len(chosen) < options.limit:
        log.warning("--limit is %d, but only %d images are there", options.limit, len(chosen))
    return chosen


def _label_file(source: Source, options: DataOptions) -> Path | None:
    if options.labels or options.no_labels:
        return options.labels
    return source.label_file() if isinstance(source, FolderSource) else None
