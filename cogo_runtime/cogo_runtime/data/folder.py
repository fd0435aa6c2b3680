"""A folder of image files."""

import os
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path

from cogo_engine.errors import CogoError
from cogo_runtime.data.images import Picture
from cogo_runtime.data.source import MAX_IMAGES, Source, check_count


class FolderSource(Source):
    read_ahead = 1024  # its pictures are only paths

    def __init__(self, root: Path, names: list[str]) -> None:
        check_count(root, len(names))
        self._root, self.origin, self.names = root, str(root), names

    def read(self, positions: Sequence[int]) -> Iterator[Picture]:
        for position in positions:
            try:
                self.names[position].encode()
            except UnicodeEncodeError:
                raise CogoError(
                    f"{self.origin}: the file name {self.names[position]!a} is not valid Unicode. "
                    "Rename it."
                ) from None
            yield f"{self.origin}/{self.names[position]}"

    def label_file(self) -> Path | None:
        return next(self._root.glob("[Ll][Aa][Bb][Ee][Ll][Ss].[Cc][Ss][Vv]"), None)

    def folders(self) -> set[Path]:
        # Subfolders too, since links may lead them elsewhere.
        return {self._root / each for each in {"", *map(folder_of, self.names)}}

    def place(self, position: int) -> str:
        return str(self._root / self.names[position])


def folder_of(name: str) -> str:
    return name.rpartition("/")[0]


def find_files(root: Path, suffixes: tuple[str, ...]) -> list[str]:
    """Paths from `root`, in order. Stops once there are too many."""
    return sorted(islice(_file_names(root, suffixes), MAX_IMAGES + 1))


def _file_names(root: Path, suffixes: tuple[str, ...]) -> Iterator[str]:
    def fail(error: OSError) -> None:
        raise error

    visited = set()
    for folder, subfolders, files in os.walk(root, onerror=fail, followlinks=True):
        visited.add(Path(folder).resolve())
        subfolders[:] = [
            name
            for name in sorted(subfolders)
            if not name.startswith(".") and Path(folder, name).resolve() not in visited
        ]
        prefix = "".join(f"{part}/" for part in Path(folder).relative_to(root).parts)
        for name in files:
            if not name.startswith(".") and name.lower().endswith(suffixes):
                yield prefix + name
