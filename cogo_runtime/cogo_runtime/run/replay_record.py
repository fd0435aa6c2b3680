"""What travels from a bundle through cogo-replay's CSV back to the run."""

import hashlib
from typing import Any

import numpy as np
from pydantic import BaseModel

from cogo_engine.hashing import hash_values


class BundledTarget(BaseModel):
    """The model that a bundle is for."""

    fingerprint: str
    classes: int
    description: dict[str, Any]
    """The target's own, without where it ran."""

    def checks(self, images: np.ndarray) -> list[str]:
        """Ties each row to this model and to its image's pixels.

        Names cannot: runs with another seed have the same ones.
        """
        model = hash_values(self.fingerprint, self.classes, self.description).encode()
        # The letter keeps a spreadsheet from reading one as a number.
        return ["c" + hashlib.sha256(model + x.tobytes()).hexdigest()[:12] for x in images]


class ReplayRuntime(BaseModel):
    """What cogo-replay ran it with."""

    onnxruntime: str
    provider: str
    batch_size: int
