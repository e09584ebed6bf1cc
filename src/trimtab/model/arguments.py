"""Reading weights, bounds, ranges and lists of states."""

from collections.abc import Mapping, Sequence
from numbers import Integral
from typing import Any

import numpy as np

from ..core.arrays import Floats, floats, frozen, rows
from ..core.errors import ProblemError

ROUNDING = 1e-10  # what a matrix with a unit diagonal may be off by, and still count as symmetric or definite
LARGEST = 1e30  # a bound past this is no bound


def weight(value: Any, size: int, name: str, *, definite: bool) -> Floats:
    """A scalar, a diagonal or a matrix, as a symmetric matrix."""
    matrix = floats(value, name)
    if matrix.size == 1 or (matrix.size == size and matrix.squeeze().ndim == 1):
        matrix = np.diag(np.broadcast_to(matrix.ravel(), size))
    if matrix.shape != (size, size):
        raise ProblemError(
            f"{name} has shape {matrix.shape}; expected a scalar, {size} diagonal entries, or {size} by {size}."
        )
    if not np.isfinite(matrix).all():
        raise ProblemError(f"{name} must be finite, not {matrix.tolist()}.")
    if np.abs(_unit_diagonal(matrix - matrix.T, matrix)).max() > ROUNDING:
        raise ProblemError(f"{name} is not symmetric: {matrix.tolist()}. Pass ({name} + {name}.T) / 2.")
    matrix = (matrix + matrix.T) / 2
    if least_eigenvalue(matrix) < (ROUNDING if definite else -ROUNDING):
        raise ProblemError(
            f"{name} must be positive {'definite' if definite else 'semidefinite'}, but has the eigenvalue "
            f"{np.linalg.eigvalsh(matrix)[0]:.3g}."
        )
    return matrix


def _unit_diagonal(matrix: Floats, like: Floats) -> Floats:
    """The matrix in units that give `like` a unit diagonal, so that tests on it do not depend on units."""
    size = np.abs(np.diag(like))
    size = np.sqrt(np.where(size > 0, size, 1e-3 * size.max() or 1.0))
    return matrix / np.outer(size, size)


def least_eigenvalue(matrix: Floats) -> float:
    return float(np.linalg.eigvalsh(_unit_diagonal(matrix, matrix))[0])


def finite_matrix(value: Any, height: int, width: int, name: str) -> Floats:
    """A single row or column may come in any shape."""
    matrix = floats(value, name)
    if matrix.size == height * width and min(height, width) == 1:
        matrix = matrix.reshape(height, width)
    if matrix.shape != (height, width) or not np.isfinite(matrix).all():
        raise ProblemError(f"{name} must be finite and {height} by {width}, not {matrix.tolist()!r:.200}.")
    return matrix


def bounds(value: Any, names: Sequence[str], name: str) -> Floats:
    """One (low, high) a variable. None on one side means no limit there."""
    box = floats(value, name)
    if box.shape == (2,) and len(names) == 1:
        box = box[None]
    if box.shape != (len(names), 2):
        raise ProblemError(f"{name} has shape {box.shape}; expected one (low, high) for each of {list(names)}.")
    box = np.where(np.equal(np.array(value, dtype=object), np.array(None)), [-np.inf, np.inf], box)
    for variable, (low, high) in zip(names, box, strict=True):
        if not low < high:
            raise ProblemError(f"{name} gives {variable} the range ({low:g}, {high:g}); low must be below high.")
    return box


def rates(value: Any, inputs: Sequence[str]) -> Floats:
    box = bounds(value, inputs, "rate_bounds")
    if not ((box[:, 0] < 0) & (box[:, 1] > 0)).all():
        raise ProblemError(f"Each of rate_bounds must let its input both fall and rise, unlike {box.tolist()}.")
    return box


def ranges(given: Any, name: str) -> tuple[tuple[str, ...], Floats]:
    """The names and the box of {name: (low, high)}."""
    given = {} if given is None else given
    if not isinstance(given, Mapping) or not all(isinstance(key, str) and key for key in given):
        raise ProblemError(f'{name} must be names with their ranges, such as {{"mass": (1, 3)}}, not {given!r:.80}.')
    box = bounds(list(given.values()), list(given), name) if given else np.zeros((0, 2))
    if not (np.abs(box) < LARGEST).all():
        raise ProblemError(f"Each range in {name} must be finite, not {box.tolist()}.")
    return tuple(given), frozen(box)


def values_in(given: Any, names: Sequence[str], box: Floats, name: str) -> tuple[Floats, bool]:
    """Values by name or in order, as rows, and whether they were one vector. Their ranges are not checked."""
    if not names:
        if given is not None and np.size(given):
            raise ProblemError(f"{name} was given, but the problem has none.")
        return np.zeros((1, 0)), True
    if given is None or (isinstance(given, Mapping) and set(given) != set(names)):
        listed = ", ".join(f"{each} from {low:g} to {high:g}" for each, (low, high) in zip(names, box, strict=True))
        raise ProblemError(f"Pass {name}=, with a value for each of: {listed}.")
    if isinstance(given, Mapping):
        columns = {each: floats(given[each], name) for each in names}
        try:
            given = np.stack(np.broadcast_arrays(*columns.values()), axis=-1)
        except ValueError:
            shapes = ", ".join(f"{each} has {column.shape}" for each, column in columns.items())
            raise ProblemError(f"The values in {name} must be single or of one shape, but {shapes}.") from None
    values = floats(given, name, copy=False)
    return rows(values[:, None] if len(names) == 1 < values.size and values.ndim == 1 else values, len(names), name)


def state_indexes(given: Any, states: Sequence[str], name: str) -> tuple[int, ...]:
    indexes: dict[int, None] = {}  # in the order given
    for entry in [given] if isinstance(given, str | Integral) else () if given is None else given:
        if isinstance(entry, str) and entry in states:
            indexes[states.index(entry)] = None
        elif isinstance(entry, Integral) and not isinstance(entry, bool) and 0 <= int(entry) < len(states):
            indexes[int(entry)] = None
        else:
            raise ProblemError(f"{name} has {entry!r}; expected one of {list(states)}, or an index from 0.")
    return tuple(indexes)
