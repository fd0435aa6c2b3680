"""Times each command on 1 image and on thousands, from the command line and from Python.

The model is tiny, so what is timed is the work around it. Each command gets a process of its own,
and the Python calls share this one.
"""

import argparse
import shlex
import subprocess
import sys
import tempfile
from collections.abc import Callable
from contextlib import chdir
from functools import partial
from pathlib import Path
from time import perf_counter

import numpy as np
import timm
import torch
from PIL import Image

import cogo_runtime as cogo
from cogo_runtime.analysis import analyze

CLASSES = 10
FEWEST_TO_FIT = 100
ATTACK = "mim:steps=2"


def prepare(images: int, size: int) -> None:
    """Each class has a tint, which a fitted head can learn."""
    torch.manual_seed(0)
    shape = {"img_size": size, "patch_size": 32, "embed_dim": 32, "depth": 2, "num_heads": 2}
    backbone = timm.create_model("vit_tiny_patch16_224", num_classes=CLASSES, **shape)
    backbone.pretrained_cfg["input_size"] = (3, size, size)
    timm.models.save_for_hf(backbone, "backbone", model_args=shape, safe_serialization=True)
    generator, data = np.random.default_rng(0), Path("data")
    data.mkdir()
    tints, rows = generator.integers(0, 192, (CLASSES, 3)), ["filename,label"]
    for index in range(max(images, FEWEST_TO_FIT)):
        coarse = tints[index % CLASSES] + generator.integers(0, 64, (32, 32, 3))
        Image.fromarray(coarse.astype(np.uint8)).resize((500, 375)).save(data / f"{index:06}.jpg")
        rows.append(f"{index:06}.jpg,{index % CLASSES}")
    (data / "labels.csv").write_text("\n".join(rows))
    cogo.adapt("backbone", data, "model", limit=FEWEST_TO_FIT, progress=False)
    cogo.export_target("model", "model.onnx", progress=False)
    cogo.evaluate(data, "model", ATTACK, "model", limit=2, progress=False)  # fills the caches


def jobs(images: int, run: str) -> dict[str, Callable[[], object] | None]:
    """Each command, and the call that does the same. Their outputs are named after `run`."""
    few, many = min(images, 8), max(images, FEWEST_TO_FIT)
    attack = f"--data data --surrogate model --attack {ATTACK}"
    quiet = {"progress": False}
    return {
        f"run {attack} --target model --limit {images} --out {run}": partial(
            cogo.evaluate, "data", "model", ATTACK, "model", run, limit=images, **quiet
        ),
        f"score {run} --target model.onnx": partial(cogo.score, run, "model.onnx", **quiet),
        f"report {run} --output {run}.html": lambda: cogo.load_report(run).render("html"),
        f"images {run} --out {run}-png": None,
        f"parity {run} --target model --target model.onnx": partial(
            cogo.parity, run, ["model", "model.onnx"], **quiet
        ),
        f"bundle {run} --target model.onnx --out {run}-bundle": partial(
            cogo.bundle, run, "model.onnx", f"{run}-bundle", **quiet
        ),
        f"gate {attack} --target model.onnx --limit {images} --min-robust 50% --out {run}-gate": (
            partial(
                cogo.gate,
                "model.onnx",
                "data",
                "model",
                ATTACK,
                f"{run}-gate",
                min_robust=0.5,
                limit=images,
                **quiet,
            )
        ),
        f"inspect model.onnx --data data --limit {many}": partial(
            cogo.inspect, "model.onnx", "data", limit=many, **quiet
        ),
        f"adapt backbone --data data --limit {many} --out {run}-head": partial(
            cogo.adapt, "backbone", "data", f"{run}-head", limit=many, **quiet
        ),
        f"analyze {attack} --limit {few} --out {run}-figures": partial(
            analyze, "data", "model", ATTACK, out=f"{run}-figures", limit=few, **quiet
        ),
        f"export target model --out {run}.onnx": partial(
            cogo.export_target, "model", f"{run}.onnx", **quiet
        ),
        f"export surrogate model --out {run}-gradient.onnx": partial(
            cogo.export_surrogate, "model", f"{run}-gradient.onnx"
        ),
    }


def run_command(command: str) -> None:
    words = [sys.executable, "-m", "cogo_runtime", *shlex.split(command)]
    result = subprocess.run(words, capture_output=True, text=True, check=False)
    if result.returncode == 2 or "Traceback" in result.stderr:  # 1 and 3 are verdicts
        sys.exit(f"cogo {command} failed:\n{result.stderr}")


def seconds(call: Callable[[], object] | None) -> str:
    if call is None:
        return ""
    began = perf_counter()
    call()
    return f"{perf_counter() - began:.1f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--images", type=int, nargs="+", default=[1, 2000])
    parser.add_argument("--size", type=int, default=224, help="of the model's input")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch, chdir(scratch):
        prepare(max(arguments.images), arguments.size)
        print("| command | images | seconds | from Python |\n|---|---:|---:|---:|")
        for images in arguments.images:
            calls = jobs(images, f"python-{images}").values()
            for command, call in zip(jobs(images, f"shell-{images}"), calls, strict=True):
                name = " ".join(command.split()[: 1 + command.startswith("export")])
                times = seconds(partial(run_command, command)), seconds(call)
                print(f"| `{name}` | {images} | {' | '.join(times)} |", flush=True)


if __name__ == "__main__":
    main()
