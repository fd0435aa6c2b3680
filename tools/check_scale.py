"""Measures large runs: scaling, kills, a shard's cost on Ray, and the share of handling images.

The first three run the `cogo` command on a tiny model, each time in a process of its own.
"""

import argparse
import os
import random
import signal
import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path
from time import perf_counter, sleep

import numpy as np
import timm
from PIL import Image

COGO = [sys.executable, "-m", "cogo_runtime"]


def prepare(folder: Path, images: int) -> None:
    shape = {"img_size": 32, "patch_size": 8, "embed_dim": 32, "depth": 2, "num_heads": 2}
    model = timm.create_model("vit_tiny_patch16_224", num_classes=10, **shape)
    timm.models.save_for_hf(model, folder / "model", model_args=shape, safe_serialization=True)
    (folder / "data").mkdir()
    generator = np.random.default_rng(0)
    for index in range(images):
        pixels = generator.integers(0, 256, (32, 32, 3), np.uint8)
        Image.fromarray(pixels).save(folder / "data" / f"{index:06}.png", compress_level=0)
    rows = "".join(f"{index:06}.png,{index % 10}\n" for index in range(images))
    (folder / "data" / "labels.csv").write_text("filename,label\n" + rows)


def command(folder: Path, images: int, out: Path, *more: str) -> list[str]:
    models = "--surrogate", folder / "model", "--target", folder / "model"
    options = "--attack", "mim:steps=2", "--limit", images, "--out", out, "--no-preflight", *more
    return [*COGO, "run", "--data", *map(str, (folder / "data", *models, *options))]


def start(arguments: list[str]) -> subprocess.Popen[bytes]:
    return subprocess.Popen(arguments, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)


def measure(arguments: list[str]) -> tuple[float, float]:
    """Seconds, and peak memory in MB."""
    began = perf_counter()
    _, status, usage = os.wait4(start(arguments).pid, 0)
    if status:
        sys.exit(f"This failed: {' '.join(arguments)}")
    return perf_counter() - began, usage.ru_maxrss / 1000


def contents(run: Path) -> dict[Path, bytes]:
    return {file.relative_to(run): file.read_bytes() for file in run.rglob("*") if file.is_file()}


def scaling(folder: Path) -> None:
    measure(command(folder, 10, folder / "first"))  # exports the target
    for images in (5_000, 50_000):
        run = folder / str(images)
        seconds, memory = measure(command(folder, images, run))
        resumed, _ = measure(command(folder, images, run))
        reported, _ = measure([*COGO, "report", str(run)])
        print(
            f"{images} images: {seconds:.1f} s, {memory:.0f} MB; resuming {resumed:.1f} s, "
            f"the report {reported:.1f} s"
        )


def kills(folder: Path, small_disk: Path | None) -> None:
    measure(command(folder, 5_000, folder / "whole"))
    run, generator = (small_disk or folder) / "killed", random.Random(0)
    arguments = command(folder, 5_000, run)

    def stored() -> int:
        return sum(1 for _ in run.rglob("*.parquet"))

    total = sum(file.suffix == ".parquet" for file in contents(folder / "whole"))

    def working_at(files: int) -> subprocess.Popen[bytes]:
        process, wanted = start(arguments), max(files, stored() + 1)
        while stored() < wanted and process.poll() is None:
            sleep(0.01)
        sleep(generator.uniform(0, 0.03))
        return process

    # After a random number of files, so that every stage gets some.
    for number, files in enumerate(sorted(generator.sample(range(total - 200), 20))):
        if small_disk and number == 5:
            process = working_at(0)
            with (small_disk / "filler").open("wb", buffering=0) as filler, suppress(OSError):
                while filler.write(bytes(1 << 20)):
                    pass
            print(f"With a full disk: status {process.wait()} at {stored()} of {total} files")
            (small_disk / "filler").unlink()
        process = working_at(files)
        process.send_signal(signal.SIGINT if number % 5 == 4 else signal.SIGKILL)
        print(f"Stopped with status {process.wait()} at {stored()} of {total} files")
    measure(arguments)
    print("The same bytes:", contents(run) == contents(folder / "whole"))


def ray_overhead(folder: Path) -> None:
    """One worker against one process, at two sizes, which separates the start from the shards."""
    extra = []
    for images in (200, 5_000):
        local, _ = measure(command(folder, images, folder / f"local-{images}"))
        shared, _ = measure(command(folder, images, folder / f"ray-{images}", "--workers", "1"))
        extra.append(shared - local)
        print(f"{images} images: {local:.1f} s here, {shared:.1f} s on Ray")
    print(f"{1000 * (extra[1] - extra[0]) / (250 - 10):.1f} ms more for a shard and its scoring")


def handling_share(data: Path) -> None:
    """A run of `noise` on a constant target has all of a run's work but the models'."""
    import torch

    import cogo_runtime as cogo

    def seconds(attack: str, limit: int | None) -> float:
        began = perf_counter()
        report = cogo.evaluate(
            *(data, "vit_small_patch16_224", attack, lambda x: torch.zeros(len(x), 1000)),
            limit=limit,
            preflight=False,
            progress=False,
        )
        return (perf_counter() - began) / report.run.data.images

    seconds("noise", 1)  # loads the surrogate
    handling, whole = seconds("noise", None), seconds("mim", 20)
    print(f"{1000 * handling:.1f} of {1000 * whole:.0f} ms an image: {handling / whole:.1%}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=("scaling", "kills", "ray", "handling"))
    parser.add_argument("--data", type=Path, help="handling: a folder of real images")
    parser.add_argument("--small-disk", type=Path, help="kills: a 64 MB file system to fill up")
    arguments = parser.parse_args()
    if arguments.what == "handling":
        handling_share(arguments.data)
        return
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        prepare(folder, 50_000 if arguments.what == "scaling" else 5_000)
        if arguments.what == "kills":
            kills(folder, arguments.small_disk)
        else:
            {"scaling": scaling, "ray": ray_overhead}[arguments.what](folder)


if __name__ == "__main__":
    main()
