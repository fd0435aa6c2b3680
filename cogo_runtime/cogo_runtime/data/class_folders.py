"""Labels from the folders that the images are in."""

from collections.abc import Sequence

from cogo_engine.errors import CogoError
from cogo_runtime.data.classes import Classes
from cogo_runtime.data.folder import FolderSource, folder_of
from cogo_runtime.data.given import GivenClasses
from cogo_runtime.data.table import whole_number


def folder_labels(
    source: FolderSource, positions: Sequence[int], classes: Classes
) -> GivenClasses | None:
    """None if no folder is a class. All folders decide that, whichever images are taken."""
    folders = set(map(folder_of, source.names))
    if folders == {""}:
        return None
    named = {folder: list(filter(classes.find, folder.split("/"))) for folder in folders}
    if not any(named.values()):
        named = {folder: [folder.rpartition("/")[2]] for folder in folders}
        numbers = [whole_number(name) for (name,) in named.values()]
        if not all(number is not None and number <= classes.count for number in numbers):
            return None
        # Up to ten, sorting them as text, as torchvision does, gives the same order.
        if set(numbers) == set(range(classes.count)) and classes.count <= 10:
            by_folder = dict(zip(named, numbers, strict=True))
            found = (by_folder[folder_of(source.names[position])] for position in positions)
            return GivenClasses(source.origin, [number or 0 for number in found])

    for folder in sorted({folder_of(source.names[position]) for position in positions}):
        if not named[folder]:
            example = min(name for names in named.values() for name in names)
            subject = f"the folder '{folder}' is not" if folder else "some images are not in"
            raise CogoError(
                f"{source.origin}: '{example}' is a class of {classes.model}, but {subject} one. "
                "Put each image in a folder with its class's name or synset, or give --labels; "
                "if the folders are not classes, add --no-labels."
            )
        if len({tuple(classes.find(name)) for name in named[folder]}) > 1:
            raise CogoError(
                f"{source.origin}: in '{folder}', both '{named[folder][0]}' and "
                f"'{named[folder][-1]}' are classes. Rename one, or give --labels or --no-labels."
            )
    values = [named[folder_of(source.names[position])][0] for position in positions]
    return GivenClasses(source.origin, values)
