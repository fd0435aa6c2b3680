"""One complete guess at how a file is used."""

from dataclasses import dataclass
from typing import Any

from cogo_engine.graph_runner import Layout
from cogo_engine.preprocessing import Interpolation, Preprocessing
from cogo_runtime.inspection.conventions import Convention

Size = tuple[int, int]

_RELATED = 0.15  # of the input's range: ImageNet's, CLIP's and CIFAR's statistics are this close


@dataclass(frozen=True)
class Feed:
    """How the images go in."""

    convention: Convention
    layout: Layout
    size: Size
    interpolation: Interpolation = "bilinear"
    crop: float = 1.0
    is_inverted: bool = False
    """No .toml can say this, so it only ever explains a failure."""

    def resizes(self, size: Size) -> bool:
        return size != self.size or self.crop != 1

    @property
    def preprocessing(self) -> Preprocessing:
        each = self.convention
        return Preprocessing(
            self.size,
            each.mean,
            each.std,
            each.pixel_range,
            each.channels,
            self.interpolation,
            self.crop,
        )


@dataclass(frozen=True)
class Reading:
    """How the scores come out."""

    output: str
    class_offset: int
    classes: int
    """Left after the offset."""

    @property
    def share(self) -> float:
        has_background = self.classes + self.class_offset == 1001
        return 1 if self.class_offset == has_background else 0.05


@dataclass(frozen=True)
class Candidate:
    feed: Feed
    reading: Reading

    @property
    def share(self) -> float:
        inversion = 0.01 if self.feed.is_inverted else 1
        return self.feed.convention.share * self.reading.share * inversion

    @property
    def wiring(self) -> tuple[Reading, Layout, bool]:
        """All but its convention and its resizing."""
        return self.reading, self.feed.layout, self.feed.is_inverted

    def is_related(self, other: "Candidate") -> bool:
        ours, theirs = self.feed.convention, other.feed.convention
        return self.wiring == other.wiring and ours.resembles(theirs, _RELATED)

    def settings(self) -> dict[str, Any]:
        """Keys of a model's .toml."""
        feed, convention = self.feed, self.feed.convention
        return {
            "pixel_range": int(convention.pixel_range),
            "mean": list(convention.mean),
            "std": list(convention.std),
            "channels": convention.channels,
            "layout": feed.layout,
            "size": list(feed.size),
            "interpolation": feed.interpolation,
            "crop": feed.crop,
            "output": self.reading.output,
            "class_offset": self.reading.class_offset,
        }

    def described_beside(self, chosen: "Candidate") -> str:
        """Its convention, and whatever else it does not share with the chosen one."""
        ours, theirs = self.settings(), chosen.settings()
        keys = "layout", "size", "interpolation", "crop", "output", "class_offset"
        others = [f"{key} {ours[key]}" for key in keys if ours[key] != theirs[key]]
        inverted = ["inverted"] if self.feed.is_inverted else []
        return ", ".join([str(self.feed.convention), *inverted, *others])
