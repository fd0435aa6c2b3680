"""The labelled images that a head is fitted to."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

from cogo_engine.errors import CogoError
from cogo_runtime.adaptation.class_list import ClassList, classes_of_folders, classes_of_labels
from cogo_runtime.adaptation.options import AdaptOptions
from cogo_runtime.data.class_folders import folder_labels
from cogo_runtime.data.classes import Classes, read_class_names
from cogo_runtime.data.folder import FolderSource
from cogo_runtime.data.given import GivenClasses
from cogo_runtime.data.image_set import FoundImages, ImageSet
from cogo_runtime.data.indices import class_indices
from cogo_runtime.data.labels import read_labels
from cogo_runtime.data.sampling import spread

_USUAL_CAP, _USUAL_FOR_A_CLASS = 2000, 5
_FEWEST_IMAGES = 10


@dataclass(frozen=True)
class Examples:
    classes: ClassList
    images: ImageSet
    labels: list[int]
    available: int
    """How many different images there were to choose from."""


def open_examples(options: AdaptOptions, show_progress: bool) -> Examples:
    # Labels come second, as there is no model yet whose classes could give them a meaning.
    bare = {"no_labels": True, "labels": None, "label_base": None, "class_names": None}
    found = FoundImages(options.model_copy(update=bare), show_progress=show_progress)
    images = found.labelled_for([ClassList([], "")])
    classes, labels = _classes_and_labels(images, options)

    # A copy of an image among those that a head was fitted to would not be held out.
    distinct = {each: place for place, each in enumerate(images.hashes)}.values()
    by_class: dict[int, list[int]] = defaultdict(list)
    for place in sorted(distinct):
        by_class[labels[place]].append(place)
    cap = options.max_images or max(_USUAL_CAP, _USUAL_FOR_A_CLASS * len(by_class))
    chosen = _even_choice(list(by_class.values()), cap)
    if len(by_class) < 2 or len(chosen) < max(_FEWEST_IMAGES, 2 * len(by_class)):
        raise CogoError(
            f"{images.source.origin}: {len(chosen)} different images of {len(by_class)} classes "
            f"are too few to fit and check a head. Give two or more classes, with at least "
            f"{_FEWEST_IMAGES} images in all and two to a class; check --limit and --max-images."
        )
    chosen_labels = [labels[place] for place in chosen]
    return Examples(classes, images.take(chosen), chosen_labels, len(distinct))


def _classes_and_labels(images: ImageSet, options: AdaptOptions) -> tuple[ClassList, list[int]]:
    source, label_file = images.source, options.labels
    if isinstance(source, FolderSource):
        label_file = label_file or source.label_file()

    def required(given: GivenClasses | None) -> GivenClasses:
        if given is None:
            raise CogoError(
                f"{source.origin}: no labels were found, and a head is fitted to labelled images. "
                "Give --labels, or put the images in folders with their classes' names."
            )
        return given

    @cache
    def listed(positions: tuple[int, ...]) -> GivenClasses:
        if label_file:
            return read_labels(label_file, source, positions)
        return required(source.labels(positions))

    folders = source if isinstance(source, FolderSource) and not label_file else None
    base = options.label_base
    if options.class_names:
        classes = ClassList(read_class_names(options.class_names), options.class_names.name)
    elif folders:
        classes = classes_of_folders(folders, options)
    else:
        # All of the data, so that --skip and --limit cannot renumber the classes.
        left_out = set(images.unreadable)
        everything = tuple(n for n, name in enumerate(source.names) if name not in left_out)
        classes = classes_of_labels(listed(everything), options)

    matcher = Classes(classes)
    if folders:
        given = required(folder_labels(folders, images.positions, matcher))
    else:
        given = listed(tuple(images.positions))
    if set(classes.names).issuperset(given.values) and all(map(str.isdecimal, classes.names)):
        base = None  # the classes are named after their numbers, so it has been applied
    return classes, class_indices(given, images.names, matcher, base, "label")


def _even_choice(groups: Sequence[list[int]], cap: int) -> list[int]:
    """Each group gets an equal share, and what a small one cannot use goes to the others."""
    chosen: list[int] = []
    for done, group in enumerate(sorted(groups, key=len)):
        chosen += spread(group, (cap - len(chosen)) // (len(groups) - done))
    return sorted(chosen)
