"""Checks a target that we compiled on a run's own images, before any score of it is kept."""

import logging

from torch import Tensor

from cogo_engine.cache import cache_directory
from cogo_engine.errors import CogoError, brief
from cogo_engine.hashing import hash_values
from cogo_engine.parity import batch_sizes, check_parity
from cogo_engine.target import ModelTarget, Target, scores_key
from cogo_runtime.run.environment import describe_environment

log = logging.getLogger("cogo")

_FEWEST_IMAGES = 4


def check_first_use(target: Target, pixels: Tensor, batch_size: int, adversarial: bool) -> None:
    """Once for each model, back end, batch size and machine."""
    if not isinstance(target, ModelTarget) or target.reference is None:
        return
    images = pixels[: max(batch_size, _FEWEST_IMAGES)]
    full, kind = min(batch_size, len(images)), "adversarial" if adversarial else "clean"
    machine = describe_environment(target.runner.device)
    record = cache_directory() / "checked" / hash_values(scores_key(target), machine, full, kind)
    if record.exists():
        return
    log.info("Checking %s on %s, with %s images (once)", target.name, target.runner.backend, kind)
    reference = target.reference()
    try:
        check_parity(target, reference, images, batch_sizes(full))
    except CogoError as error:
        raise CogoError(
            f"Target '{target.name}' failed its check on {kind} images: {brief(error)}. Score it "
            f"with --backend {reference.describe()['backend']}; the run keeps its images."
        ) from error
    record.parent.mkdir(parents=True, exist_ok=True)
    record.touch()
