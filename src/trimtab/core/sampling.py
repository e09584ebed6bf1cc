"""Points spread evenly over a box."""

from typing import Any

import numpy as np

from .arrays import Floats


def spread(box: Floats, count: int, offset: float = 0.5) -> Floats:
    """`count` points of a box of shape (n, 2): an additive recurrence on the generalised golden ratio."""
    ratio = 2.0
    for _ in range(60):
        ratio = (1 + ratio) ** (1 / (len(box) + 1))
    unit = (offset + np.outer(np.arange(1, count + 1), ratio ** -np.arange(1.0, len(box) + 1))) % 1
    return box[:, 0] + unit * (box[:, 1] - box[:, 0])


def within(points: Floats, box: Floats) -> Any:
    """Which points lie in the box. NaN does not."""
    return ((points >= box[:, 0]) & (points <= box[:, 1])).all(axis=-1)
