"""Runs the demo."""

from pathlib import Path

import skimage.data
from PIL import Image

from cogo_engine.files import atomic_write
from cogo_runtime.api import evaluate
from cogo_runtime.demo.picture import draw_comparison
from cogo_runtime.report.results import Report
from cogo_runtime.run.store import RunStore

SURROGATE = "vit_small_patch16_224.augreg_in21k_ft_in1k"
TARGETS = {
    "vit_base_patch16_224.augreg2_in21k_ft_in1k": "ViT-B/16",
    "resnet50.a1_in1k": "ResNet-50",
    "resnet18.a1_in1k": "ResNet-18",
}
# All CC0 or public domain, and inside scikit-image's wheel.
PHOTOGRAPHS = ("astronaut", "cat", "coffee", "rocket")


def run_demo(out: Path, device: str) -> tuple[Report, Path]:
    """Returns the report and the path of the picture."""
    photos, run, picture = out / "photos", out / "run", out / "demo.png"
    for name in PHOTOGRAPHS:
        with atomic_write(photos / f"{name}.png") as file:
            Image.fromarray(getattr(skimage.data, name)()).save(file, "PNG")
    attacks = ["noise", "mim", "cogo"]
    report = evaluate(photos, SURROGATE, attacks, list(TARGETS), run, device=device)
    draw_comparison(RunStore(run), "cogo", TARGETS, picture)
    return report, picture
