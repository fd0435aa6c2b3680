"""Finds a model's class by its name or its WordNet synset."""

import re
import unicodedata
from collections import defaultdict
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path
from typing import Protocol

from timm.data import ImageNetInfo

from cogo_engine.errors import CogoError, suggestion
from cogo_runtime.data.table import open_text

# Also at the start of a longer name, as in 'n02085620-Chihuahua'.
_SYNSET = re.compile(r"n[0-9]{8}(?![0-9])")


class Model(Protocol):
    @property
    def name(self) -> str: ...

    @property
    def classes(self) -> int: ...

    def class_names(self) -> list[str] | None: ...


@dataclass(frozen=True)
class ModelClasses:
    """Stands for a model where only its classes matter."""

    name: str
    classes: int
    names: list[str] | None

    def class_names(self) -> list[str] | None:
        """None unless there is one for each class."""
        return self.names if self.names and len(self.names) == self.classes else None


class Classes:
    def __init__(self, model: Model, listed: list[str] | None = None) -> None:
        """`listed` takes the place of the model's own names."""
        self.model, self.count = model.name, model.classes
        self._model, self._listed = model, listed
        if listed and len(listed) != self.count:
            raise CogoError(
                f"--class-names lists {len(listed)} classes, but {self.model} has {self.count}. "
                "List all of them, one to a line, in the order of its scores."
            )

    @cached_property
    def names(self) -> list[str]:
        """Empty if they are not known."""
        names = self._listed or self._model.class_names() or []
        if all(re.fullmatch(r"LABEL_[0-9]+", name) for name in names):  # transformers' default
            return _imagenet().label_names() if self.count == 1000 else []
        return names

    def find(self, name: str) -> list[int]:
        """Every class that it could mean. A class's first name counts before another's synonym."""
        main, synonyms = self._spellings
        key = plain_name(name)
        if key not in main and (synset := _SYNSET.match(key)):
            key = synset[0]
        return sorted(main.get(key) or synonyms.get(key) or ())

    def describe(self, index: int) -> str:
        return f"{self.names[index]} (class {index})"

    def title(self, index: int) -> str:
        """For a reader: a synset becomes its first word."""
        name = self.names[index] if self.names else str(index)
        return (
            "class " + name
            if name == str(index)
            else f"{(_lemmas(name) or name).split(',')[0]} ({index})"
        )

    def suggestion(self, name: str) -> str:
        return "" if _SYNSET.match(name) else suggestion(plain_name(name), self._spellings[0])

    @cached_property
    def _spellings(self) -> tuple[dict[str, set[int]], dict[str, set[int]]]:
        main, synonyms = defaultdict(set), defaultdict(set)
        for index, (name, synset) in enumerate(zip(self.names, self._synsets(), strict=True)):
            for text in filter(None, (name, synset, synset and _lemmas(synset))):
                first, *others = text.split(",")
                main[plain_name(text)].add(index)
                main[plain_name(first)].add(index)
                for other in others:
                    synonyms[plain_name(other)].add(index)
        return main, synonyms

    def _synsets(self) -> list[str | None]:
        """Hugging Face's ImageNet models have only words, and some a background class first."""
        if len(self.names) in (1000, 1001):
            synsets = _imagenet().label_names()
            pairs = zip(self.names[-1000:], synsets, strict=True)
            alike = sum(_first_name(name) == _first_name(_lemmas(each)) for name, each in pairs)
            if alike >= 900:
                return [None] * (len(self.names) - 1000) + list(synsets)
        return [found[0] if (found := _SYNSET.match(name)) else None for name in self.names]


def read_class_names(path: Path) -> list[str]:
    if not path.is_file():
        raise CogoError(f"{path}: no such file. Check --class-names.")
    with open_text(path) as lines:
        names = list(filter(None, map(str.strip, lines)))
    if not names:
        raise CogoError(f"{path}: it is empty. List the model's classes, one to a line.")
    return names


@cache
def _imagenet() -> ImageNetInfo:
    return ImageNetInfo()


def _lemmas(synset: str) -> str:
    try:
        return _imagenet().label_name_to_description(synset)
    except KeyError:
        return ""


def _first_name(text: str) -> str:
    return plain_name(text.partition(",")[0])


def plain_name(name: str) -> str:
    """Signs stay, which tell the classes 'A+' and 'A' apart."""
    return re.sub(r"[\s_,'.-]+", " ", unicodedata.normalize("NFC", name).casefold()).strip()
