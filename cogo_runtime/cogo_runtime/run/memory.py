"""Lowers a batch size when memory runs out."""

import gc
import logging
import re
from collections.abc import Callable

import torch

from cogo_engine.errors import CogoError

log = logging.getLogger("cogo")

# Only PyTorch's CUDA allocator raises a type of its own.
_OUT_OF_MEMORY = re.compile(
    r"out ?of ?memory|can't allocate memory|failed to allocate|bad[_ ]alloc|ALLOC_FAILED",
    re.IGNORECASE,
)


def is_out_of_memory(error: BaseException | None) -> bool:
    if error is None:
        return False
    is_typed = isinstance(error, MemoryError | torch.OutOfMemoryError)
    return is_typed or bool(_OUT_OF_MEMORY.search(str(error))) or is_out_of_memory(error.__cause__)


def within_memory[T](work: Callable[[int], T], batch_size: int, model: str) -> tuple[T, int]:
    """Calls `work` with half the batch size until it fits. Also returns the size that did."""
    while True:
        try:
            return work(batch_size), batch_size
        except Exception as error:
            if not is_out_of_memory(error):
                raise
            if batch_size == 1:
                raise CogoError(
                    f"{model} runs out of memory on a single image. Free some, or use another "
                    "--device; a run keeps what it has done."
                ) from error
        # Only here, past the handler, has the traceback let go of the failed pass's tensors.
        gc.collect()
        torch.cuda.empty_cache()
        batch_size //= 2
        log.warning("%s ran out of memory, and goes on with a batch of %d", model, batch_size)
