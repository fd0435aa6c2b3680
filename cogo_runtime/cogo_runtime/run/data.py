"""Opens a run's data, with what the run and its models know about it."""

from collections.abc import Iterable
from contextlib import suppress

from cogo_runtime.data.image_set import FoundImages
from cogo_runtime.models.classifier import brings_preprocessing
from cogo_runtime.run.options import RunOptions
from cogo_runtime.run.participants import EnsembleSpec, Model, PythonModel, members_of
from cogo_runtime.run.store import DamagedError, RunStore


def find_images(options: RunOptions, store: RunStore, show_progress: bool) -> FoundImages:
    """Images that the run has decoded before are only hashed, so that it resumes quickly."""
    manifest = store.read_manifest() if store.has_manifest() else None
    decoded = []
    if manifest:
        with suppress(DamagedError):  # a run writes its index again
            decoded = [
                row.sha256 for row in store.read_rows(manifest)[: store.images_begun(manifest)]
            ]
    return FoundImages(options, set(decoded), show_progress)


def usual_size(
    found: FoundImages, surrogates: Iterable[Model | EnsembleSpec]
) -> tuple[int, int] | None:
    """The images' common size, if a surrogate needs it: finding it may read every header."""
    members = (member for surrogate in surrogates for member in members_of(surrogate))
    modules = (member.model for member in members if isinstance(member, PythonModel))
    return None if all(map(brings_preprocessing, modules)) else found.common_size()
