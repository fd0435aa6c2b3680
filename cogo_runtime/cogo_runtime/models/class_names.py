"""The names of a model's classes, where it states them."""

from typing import Any

from timm.data import ImageNetInfo, infer_imagenet_subset


def class_names(module: Any, classes: int) -> list[str] | None:
    names = stated_names(module)
    return names if len(names) == classes else None


def stated_names(module: Any) -> list[str]:
    """In the order of its scores. timm's ImageNet models give synsets."""
    config = getattr(module, "pretrained_cfg", None)
    names: Any = None
    if config is None:
        names = getattr(getattr(getattr(module, "model", None), "config", None), "id2label", None)
    elif config.get("label_names"):
        names = config["label_names"]
    elif subset := infer_imagenet_subset(module):
        names = ImageNetInfo(subset).label_names()
    if isinstance(names, dict):
        names = [name for _, name in sorted(names.items(), key=lambda pair: int(pair[0]))]
    return list(map(str, names or ()))
