"""Writes a run's images as a target's input tensors. docs/replay.md describes the format."""

import csv
import io
import json
import os
import zlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

import numpy as np
import torch
from torch import Tensor

from cogo_engine.errors import CogoError
from cogo_engine.files import atomic_write
from cogo_engine.graph_runner import GraphRunner
from cogo_engine.onnx_graph import read_onnx
from cogo_engine.target import ModelTarget
from cogo_engine.text import spreadsheet_text
from cogo_runtime.models.spec import resolve_spec
from cogo_runtime.models.targets import open_target
from cogo_runtime.progress import progress_bar
from cogo_runtime.run.checks import check_target_in_run
from cogo_runtime.run.image_paths import StoredFolder, distinct, image_folders, png_names
from cogo_runtime.run.manifest import Manifest
from cogo_runtime.run.prediction_files import refuse_prediction_files
from cogo_runtime.run.replay_record import BundledTarget
from cogo_runtime.run.space import check_room
from cogo_runtime.run.store import RunStore

BUNDLE_FORMAT = 1

_HEADER, _TENSORS, _ROWS = "bundle.txt", "tensors.bin", "rows.csv"


@dataclass
class _Summed:
    """A file's length and CRC-32, by which cogo-replay knows that it has the same file."""

    name: str
    size: int = 0
    checksum: int = 0

    def add(self, content: bytes) -> bytes:
        self.size, self.checksum = self.size + len(content), zlib.crc32(content, self.checksum)
        return content

    def __str__(self) -> str:
        return f"{self.size} {self.checksum} {self.name}"


def write_bundle(run: Path, model: str | os.PathLike[str], out: Path, show_progress: bool) -> Path:
    """Returns the ONNX file that the bundle is for."""
    store = RunStore(run)
    manifest = store.read_manifest()
    folders = distinct(image_folders(store, manifest))
    if out.is_file() or any(out.glob("[!.]*")):
        raise CogoError(f"{out} exists and is not empty. Give --out a new or empty folder.")
    model_file, target, runner = _open(model)
    check_target_in_run(target, manifest)

    blank = torch.zeros(1, 3, *target.preprocessing.size, dtype=torch.uint8)
    sample = _tensors(target, runner, blank)[0]
    record = BundledTarget(
        fingerprint=target.fingerprint,
        classes=target(blank).shape[1],
        description={k: v for k, v in target.describe().items() if k not in ("backend", "device")},
    )
    count = len(folders) * manifest.data.images
    check_room(out, count * sample.nbytes, "the bundle")
    weight_files = read_onnx(model_file).weight_files
    fields: list[tuple[str, object]] = [
        ("cogo-bundle", BUNDLE_FORMAT),
        ("images", count),
        ("input", runner.input.name),
        ("type", sample.dtype.name),
        ("shape", " ".join(map(str, sample.shape))),
        ("batch", runner.input.batch or 0),
        ("output", runner.output),
        ("classes", record.classes),
        ("class_offset", target.class_offset),
        ("target", json.dumps(record.model_dump(), separators=(",", ":"))),
        ("model", _sum_file(model_file.parent, model_file.name)),
        *(("weights", _sum_file(model_file.parent, name)) for name in weight_files),
    ]

    tensors, rows = _Summed(_TENSORS), _Summed(_ROWS)
    # The header is renamed last, so a folder that has one is whole.
    with (
        atomic_write(out / _HEADER) as header_file,
        atomic_write(out / _ROWS) as rows_file,
        atomic_write(out / _TENSORS) as tensors_file,
        progress_bar("Bundling", count, "image", show_progress) as bar,
    ):
        rows_file.write(rows.add(_csv([("image", "cogo_check")])))
        for paths, pixels in _shards(store, manifest, folders):
            rows_file.write(rows.add(_csv(zip(paths, record.checks(pixels), strict=True))))
            for image in (torch.tensor(each[None]) for each in pixels):
                tensors_file.write(tensors.add(_tensors(target, runner, image).tobytes()))
            bar.update(len(paths))
        _write_header(header_file, [*fields, ("tensors", tensors), ("rows", rows)])
    return model_file


def _open(model: str | os.PathLike[str]) -> tuple[Path, ModelTarget, GraphRunner]:
    refuse_prediction_files(model, "target")
    spec = resolve_spec(model) if isinstance(model, str | os.PathLike) else None
    if spec is None or not spec.is_onnx:
        raise CogoError(
            f"{spec.name if spec else type(model).__name__} is not an ONNX file, which is all that "
            "cogo-replay runs. Give the .onnx file that the device will run, or its .toml."
        )
    # The device's back end need not exist here.
    target = open_target(spec.model_copy(update={"backend": "auto"}), "onnxruntime", "cpu")
    assert isinstance(target, ModelTarget)
    assert isinstance(target.runner, GraphRunner)
    return Path(spec.model), target, target.runner


def _tensors(target: ModelTarget, runner: GraphRunner, images: Tensor) -> np.ndarray:
    values = runner.feed(target.inputs(images)).numpy()
    return values.astype(values.dtype.newbyteorder("<"), copy=False)


def _shards(
    store: RunStore, manifest: Manifest, folders: list[StoredFolder]
) -> Iterator[tuple[list[str], np.ndarray]]:
    files = png_names(store.read_index(manifest)[0])
    for folder in folders:
        prefix = spreadsheet_text(folder.lasting_path, "./")
        for shard, part in enumerate(manifest.data.shards()):
            yield [f"{prefix}/{file}" for file in files[part]], folder.read(shard)


def _sum_file(folder: Path, name: str) -> _Summed:
    summed = _Summed(name)
    with (folder / name).open("rb") as file:
        while block := file.read(1 << 20):
            summed.add(block)
    return summed


def _csv(rows: Iterable[tuple[str, str]]) -> bytes:
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(rows)
    return text.getvalue().encode()


def _write_header(file: BinaryIO, fields: list[tuple[str, object]]) -> None:
    content = "".join(f"{key} {value}\n" for key, value in fields).encode()
    file.write(content + f"checksum {zlib.crc32(content)}\n".encode())
