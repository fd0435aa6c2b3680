"""Reads a source's pictures on several threads, and names those that cannot be read."""

import logging
import os
from collections.abc import Callable, Container, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import batched

import numpy as np

from cogo_engine.errors import CogoError
from cogo_runtime.data.batches import pack
from cogo_runtime.data.images import (
    Inspection,
    Picture,
    UnreadableError,
    inspect_picture,
    load_picture,
)
from cogo_runtime.data.source import Source
from cogo_runtime.progress import progress_bar

log = logging.getLogger("cogo")

_THREADS = min(os.cpu_count() or 1, 8)
_LISTED = 50


def inspect_images(
    source: Source,
    positions: Sequence[int],
    trusted: Container[str] = (),
    decode: bool = False,
    show_progress: bool = False,
) -> tuple[dict[int, Inspection], dict[int, str]]:
    """By position: the readable images, and what is wrong with each of the others."""
    readable, faults = {}, {}
    results = _each(partial(inspect_picture, trusted=trusted, decode=decode), source, positions)
    with progress_bar("Checking", len(positions), "image", show_progress) as bar:
        for position, result in zip(positions, results, strict=True):
            if isinstance(result, UnreadableError):
                faults[position] = str(result)
            else:
                readable[position] = result
            bar.update()
    return readable, faults


def load_images(
    source: Source, positions: Sequence[int], size: tuple[int, int], later: Sequence[int] = ()
) -> tuple[list[str], np.ndarray]:
    """Their hashes and pixels. If one is unreadable, so may be the `later` ones: all are named."""
    hashes, pixels = [], []
    for index, result in enumerate(_each(partial(load_picture, size=size), source, positions)):
        if isinstance(result, UnreadableError):
            faults, rest = {positions[index]: str(result)}, [*positions[index + 1 :], *later]
            log.warning("%s is unreadable; looking for more", source.place(positions[index]))
            raise unreadable_error(source, faults | inspect_images(source, rest, decode=True)[1])
        hashes.append(result[0])
        pixels.append(np.ascontiguousarray(result[1]))
    return hashes, pack(pixels)


def unreadable_error(source: Source, faults: Mapping[int, str]) -> CogoError:
    them = "them" if len(faults) > 1 else "it"
    return CogoError(
        f"{describe_faults(source, faults)}\nReplace or remove {them}, or let a run leave "
        f"{them} out with --skip-unreadable."
    )


def describe_faults(source: Source, faults: Mapping[int, str]) -> str:
    lines = [f"{source.place(position)}: {cause}." for position, cause in faults.items()]
    if len(lines) == 1:
        return lines[0]
    more = [f"and {len(lines) - _LISTED:,} more."] if len(lines) > _LISTED else []
    return "\n  ".join([f"{len(lines):,} images are unreadable:", *lines[:_LISTED], *more])


def _each[T](
    work: Callable[[Picture], T], source: Source, positions: Sequence[int]
) -> Iterator[T | UnreadableError]:
    def attempt(picture: Picture) -> T | UnreadableError:
        try:
            return work(picture)
        except UnreadableError as error:
            return UnreadableError(str(error))  # the original's traceback holds the picture

    with ThreadPoolExecutor(_THREADS) as pool:
        for pictures in batched(source.read(positions), source.read_ahead):
            # A task for each small file would cost more than reading it.
            shares = batched(pictures, -(-len(pictures) // _THREADS))
            for results in pool.map(lambda share: list(map(attempt, share)), shares):
                yield from results
