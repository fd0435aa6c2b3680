"""run.json: everything about a run but its pixels and predictions."""

from collections.abc import Iterable
from itertools import pairwise
from typing import Any, Literal

from pydantic import BaseModel

from cogo_engine.hashing import hash_values

FORMAT_VERSION = 2
READABLE_VERSIONS = (1, 2)
"""Version 2 adds `earlier_ends` and `first_hash`, which a reader must not overlook."""


class DataRecord(BaseModel):
    folder: str
    """Or the data's file, or what stands for a Python data set."""
    label_file: str | None
    """The data itself where that holds the labels. None only in an unlabelled run."""
    skip: int
    limit: int | None
    images: int
    images_hash: str
    """Of every image's name, bytes and label."""
    shard_images: int
    goals: str | None = None
    """In a targeted run, where the classes that the attacks aim for came from."""
    goals_hash: str | None = None
    label_base: int | None = None
    unreadable: list[str] = []
    """The images that --skip-unreadable left out. They are not counted in `images`."""
    earlier_ends: list[int] = []
    """How many images the run had each time that it gained more. A shard ends at each."""
    first_hash: str | None = None
    """The `images_hash` from before it gained any."""

    @property
    def key(self) -> str:
        return self.first_hash or self.images_hash

    @property
    def has_classes(self) -> bool:
        """Whether labels or goals tie every model to the same classes."""
        return self.label_file is not None or self.goals is not None

    def shards(self) -> list[slice]:
        return [
            slice(start, min(start + self.shard_images, end))
            for begin, end in pairwise((0, *self.earlier_ends, self.images))
            for start in range(begin, end, self.shard_images)
        ]

    def shard_sizes(self) -> list[int]:
        return [part.stop - part.start for part in self.shards()]

    def count(self, shards: Iterable[int]) -> int:
        """How many images these shards hold."""
        return sum(map(self.shard_sizes().__getitem__, shards))


class SurrogateRecord(BaseModel):
    fingerprint: str
    weights_hash: str
    member_hashes: list[str] = []
    """The `unordered_hash` of each of its models."""
    size: tuple[int, int]
    classes: int
    """The labels', which need not be the model's own if none of its attacks reads them."""
    mean: tuple[float, ...]
    std: tuple[float, ...]
    device: str
    precision: str
    backend: str = "torch"
    batch_size: int
    behaviour: list[float] | None
    """For a Python module: sums of its gradient on a fixed image."""
    clean_sample: tuple[int, int] | None = None
    """How many it had right, of how many labelled clean images."""


class TargetRecord(BaseModel):
    fingerprint: str | None
    scores_key: str
    weights_hash: str | None
    unordered_hash: str | None = None
    """Of the weights' values in any arrangement."""
    backend: str
    device: str
    hardware: str | None = None
    """That scored it first."""
    precision: str | None = None
    batch_size: int
    preprocessing: dict[str, Any] | None = None
    family: Literal["vit", "cnn", "defended", "other"] = "other"


class AdversarialSet(BaseModel):
    """The images of one surrogate, attack and budget, and the targets that score them."""

    key: str
    surrogate: str
    attack: str
    parameters: dict[str, Any]
    levels: int
    gradient_passes: int
    queries: int = 0
    """The most that an image may cost, in an attack on a target's own scores."""
    own_success: tuple[int, int] | None = None
    """A gate's control: on how many of a sample's images it worked on its own surrogate."""
    targets: list[str] = []


class PresetRecord(BaseModel):
    """What stands for each part of one of the paper's experiments. Keys are the paper's names."""

    name: str
    surrogates: dict[str, str]
    targets: dict[str, str]
    attacks: dict[str, str]
    levels: list[int]
    replaced: dict[str, str]
    skipped: list[str]


class Manifest(BaseModel):
    format_version: int = FORMAT_VERSION
    seed: int
    data: DataRecord
    surrogates: dict[str, SurrogateRecord] = {}
    targets: dict[str, TargetRecord] = {}
    sets: list[AdversarialSet] = []
    presets: list[PresetRecord] = []
    environments: list[dict[str, str]] = []
    """The versions and hardware of each process that worked on the run."""

    def add_environment(self, environment: dict[str, str]) -> None:
        if environment not in self.environments:
            self.environments.append(environment)

    def clean_key(self, size: tuple[int, int]) -> str:
        return hash_values(self.data.key, self.data.shard_images, size)[:16]

    def clean_key_of(self, images: AdversarialSet) -> str:
        return self.clean_key(self.surrogates[images.surrogate].size)
