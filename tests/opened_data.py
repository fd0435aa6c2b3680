"""Opens data as a run does, for a model that has only classes."""

from dataclasses import dataclass

from PIL import Image

from cogo_runtime.data.image_set import FoundImages
from cogo_runtime.data.options import DataOptions


@dataclass
class OnlyClasses:
    classes: int = 1000
    names: list[str] | None = None
    name: str = "model"

    def class_names(self):
        return self.names


def open_data(data, labels=None, *, models=None, with_goals=False, **options):
    found = FoundImages(DataOptions.parse({"data": data, "labels": labels, **options}, "Options"))
    return found.labelled_for(models or [OnlyClasses()], with_goals)


def write_images(root, names):
    for number, name in enumerate(names):
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        Image.new("RGB", (8, 8), (number, 0, 0)).save(root / name)
    return root
