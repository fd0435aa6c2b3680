"""Recounts a run's cell from its exported PNGs with plain timm, and no code of cogo-runtime.

cogo images RUN --out png --clean
python tools/recount.py png/SURROGATE/clean png/SURROGATE/cogo resnet50.a1_in1k
"""

import argparse
import csv
import json
from pathlib import Path

import numpy as np
import timm
import torch
from PIL import Image


def recount(clean: Path, adversarial: Path, name: str) -> dict[str, int | str]:
    model = timm.create_model(name, pretrained=True).eval()
    config = timm.data.resolve_model_data_config(model) | {"crop_pct": 1.0}
    transform = timm.data.create_transform(**config)
    with (adversarial / "labels.csv").open(encoding="utf-8", newline="") as file:
        rows = list(csv.DictReader(file))

    right, largest_change = [], 0
    for row in rows:
        pair = [Image.open(folder / row["filename"]) for folder in (clean, adversarial)]
        before, after = (np.asarray(image, dtype=int) for image in pair)
        largest_change = max(largest_change, int(np.abs(after - before).max()))
        with torch.no_grad():
            answers = model(torch.stack([transform(image) for image in pair])).argmax(1)
        right.append((answers == int(row["label"])).tolist())
    return {
        "target": name,
        "images": len(rows),
        "clean_correct": sum(before for before, _ in right),
        "fooled": sum(before and not after for before, after in right),
        "adversarial_wrong": sum(not after for _, after in right),
        "largest_change": largest_change,
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("clean", type=Path)
    parser.add_argument("adversarial", type=Path)
    parser.add_argument("targets", nargs="+")
    arguments = parser.parse_args()
    for target in arguments.targets:
        print(json.dumps(recount(arguments.clean, arguments.adversarial, target)), flush=True)
