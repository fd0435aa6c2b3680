"""Runs the demo."""

import tempfile
from pathlib import Path

import skimage.data
from PIL import Image

from cogo_runtime.api import evaluate
from cogo_runtime.demo.picture import draw_comparison
from cogo_runtime.report.results import Report
from cogo_runtime.run.store import RunStore

SURROGATE = "vit_small_patch16_224.augreg_in21k_ft_in1k"
TARGETS = {
    SURROGATE: "ViT-S/16 (the surrogate)",
    "vit_base_patch16_224.augreg2_in21k_ft_in1k": "ViT-B/16",
    "resnet50.a1_in1k": "ResNet-50",
    "resnet18.a1_in1k": "ResNet-18",
}
SHOWN = ("cogo", "cogo-plus:passes=20")
# All CC0 or public domain, and inside scikit-image's wheel.
PHOTOGRAPHS = ("astronaut", "cat", "coffee", "rocket")


def run_demo(out: Path, device: str) -> tuple[Report, Path]:
    """Returns the report and the path of the picture."""
    with tempfile.TemporaryDirectory(prefix="sample-photos-") as photos:
        for name in PHOTOGRAPHS:
            Image.fromarray(getattr(skimage.data, name)()).save(Path(photos, f"{name}.png"))
        attacks = ["noise", "mim", *SHOWN]
        report = evaluate(photos, SURROGATE, attacks, list(TARGETS), out, device=device)
    picture = out / "demo.png"
    draw_comparison(RunStore(out), SHOWN, TARGETS, picture)
    return report, picture
