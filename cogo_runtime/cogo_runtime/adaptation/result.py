"""What `cogo adapt` made, and how good it is."""

import json
from dataclasses import asdict, dataclass
from pathlib import Path

_LISTED = 12


@dataclass(frozen=True)
class Adaptation:
    """Stands for its folder wherever a path is taken, as in `cogo.attack(surrogate=...)`."""

    path: Path
    backbone: str
    class_names: list[str]
    class_order: str
    images: int
    available_images: int
    accuracy: float
    """On held-out images, with its 95% Wilson interval."""
    accuracy_low: float
    accuracy_high: float
    chance: float
    ridge_strength: float
    absent_classes: list[str]
    weak_classes: list[str]
    """Those with under half of their held-out images right."""

    def __fspath__(self) -> str:
        return str(self.path)

    def as_json(self) -> str:
        return json.dumps({k: v for k, v in asdict(self).items() if k != "path"}, indent=2) + "\n"

    def describe_accuracy(self) -> str:
        interval = f"95% interval {self.accuracy_low:.1%} to {self.accuracy_high:.1%}"
        return f"{self.accuracy:.1%} ({interval}; chance is {self.chance:.1%})"

    def __str__(self) -> str:
        rows = {
            "Surrogate": self.path,
            "Backbone": self.backbone,
            "Classes": f"{len(self.class_names):,}: {some_of(self.class_names)}",
            "Their order": f"{self.class_order}; the target must have the same",
            "Images": f"{self.images:,} of {self.available_images:,}",
            "Held-out accuracy": self.describe_accuracy(),
        }
        return "\n".join(f"{name:<19}{value}" for name, value in rows.items())


def some_of(names: list[str]) -> str:
    more = f" and {len(names) - _LISTED:,} more" if len(names) > _LISTED else ""
    return ", ".join(names[:_LISTED]) + more
