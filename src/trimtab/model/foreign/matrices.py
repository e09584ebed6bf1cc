"""A linear plant from its matrices, in the forms that a .mat file gives."""

from typing import Any

import numpy as np
from scipy.sparse import issparse

from ...core.arrays import Floats, floats
from ...core.errors import ProblemError
from ...core.foreign.translation import Translation
from ...core.symbolic_numpy import array
from ..plant import Plant
from .common import plant_of


def linear_plant(A: Any, B: Any, continuous: bool, dt: Any, settings: dict[str, Any]) -> Plant:
    if not isinstance(continuous, bool | np.bool_):
        raise ProblemError(f"continuous must be True or False, not {continuous!r:.60}.")
    a, b = _matrix(A, "A"), _matrix(B, "B")
    if a.shape != (len(a), len(a)):
        raise ProblemError(f"A must be square, not of shape {a.shape}.")
    if b.shape == (1, len(a)):
        b = b.T  # a vector is saved as a row
    if b.ndim != 2 or len(b) != len(a):
        raise ProblemError(f"B has shape {b.shape}; expected a row for each of the {len(a)} states.")
    both = np.c_[a, b]

    def on_symbols(x: Any, u: Any, p: Any = ()) -> Any:
        if (len(x), len(u)) != b.shape:
            raise ProblemError(f"B is {len(b)} by {b.shape[1]}, but {len(x)} states and {len(u)} inputs are named.")
        return times(both, [*x, *u])

    f = Translation(on_symbols, lambda x, u, p=(): a @ x + b @ u)
    period = dt.item() if isinstance(dt, np.ndarray) and dt.size == 1 else dt
    return plant_of(f, continuous, period, {"states": len(a), "inputs": b.shape[1]} | settings)


def times(matrix: Floats, vector: Any) -> Any:
    """matrix @ vector, for symbols. A zero in the matrix means no connection, even to what is undefined."""
    return array([sum((row[i] * vector[i] for i in np.flatnonzero(row)), 0.0) for row in matrix])


def _matrix(value: Any, name: str) -> Floats:
    matrix = np.atleast_2d(floats(value.toarray() if issparse(value) else value, name))
    if not np.isfinite(matrix).all():
        raise ProblemError(f"{name} must be finite, not {matrix.tolist()!r:.80}.")
    return matrix
