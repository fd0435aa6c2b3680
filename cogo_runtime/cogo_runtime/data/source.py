"""What each form of data provides."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import islice
from pathlib import Path, PurePosixPath

from cogo_engine.errors import CogoError
from cogo_runtime.data.given import GivenClasses
from cogo_runtime.data.images import Picture
from cogo_runtime.data.table import normal_name

MAX_IMAGES = 2_000_000


class Source(ABC):
    """Every image that the data holds, whichever of them a run takes."""

    origin: str
    """The path, or what stands for one in messages."""
    names: list[str]
    read_ahead = 16
    """How many pictures may be in memory at once."""

    @abstractmethod
    def read(self, positions: Sequence[int]) -> Iterator[Picture]:
        """Fastest when each call goes on from where the last one ended."""

    def labels(self, positions: Sequence[int]) -> GivenClasses | None:
        """Those that the data itself holds."""
        return None

    def goals(self, positions: Sequence[int]) -> GivenClasses | None:
        return None

    def folders(self) -> set[Path]:
        """Where a picture written now would be taken for data by a later run."""
        return set()

    def place(self, position: int) -> str:
        return f"{self.origin}, image '{self.names[position]}'"


def check_count(origin: object, count: int) -> None:
    if count > MAX_IMAGES:
        raise CogoError(f"{origin}: over {MAX_IMAGES:,} images. Point --data at fewer.")
    if not count:
        raise CogoError(
            f"{origin}: no images in it. Point --data at a folder of PNG or JPEG files, or at a "
            ".npy, .npz or .parquet file."
        )


def position_name(position: int) -> str:
    """As wide as MAX_IMAGES, so that names sort in order and stay when the data grows."""
    return f"{position:07}"


def distinct_names(candidates: Iterable[tuple[str | None, str]]) -> list[str]:
    """For each image its file's name; or its second, unique name if that is absent or taken."""
    names: dict[str, None] = {}
    for file, otherwise in candidates:
        path = PurePosixPath(normal_name(file or ""))
        name = path.name if path.is_absolute() or ".." in path.parts else str(path)
        if name in ("", ".", "..") or name in names:
            name = otherwise
        while name in names:
            name += "_"
        names[name] = None
    return list(names)


class Cursor[T]:
    """Keeps its place in a stream, so that reading it shard by shard is one pass in all."""

    def __init__(self, stream_from: Callable[[int], Iterator[T]]) -> None:
        self._stream_from = stream_from
        self._stream: Iterator[T] | None = None
        self._next = 0

    def take(self, position: int) -> T:
        # Set aside while it is read, since a stream that has raised cannot go on.
        stream, self._stream = self._stream, None
        if stream is None or position < self._next:
            stream, self._next = self._stream_from(position), position
        item = next(islice(stream, position - self._next, None))
        self._stream, self._next = stream, position + 1
        return item
