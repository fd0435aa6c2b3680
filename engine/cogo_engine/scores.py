"""What a model's scores say of the true class."""

import numpy as np


def class_leads(scores: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Of each image's true class over its best rival."""
    is_true = np.arange(scores.shape[1]) == labels[:, None]
    return scores[is_true] - np.where(is_true, -np.inf, scores).max(1)
