"""Users' numbers, in whatever container they come, as plain float arrays."""

import math
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from numbers import Integral, Real
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .errors import ProblemError
from .machine import cores, one_blas_thread

Floats = NDArray[np.float64]
Bools = NDArray[np.bool_]
Ints = NDArray[Any]  # of any integer type

_MANY_BLOCKS = 8  # from here threads pay for themselves


def floats(value: Any, name: str, *, copy: bool = True) -> Floats:
    """A float array, which shares no memory with `value` unless `copy` is off."""
    try:
        if value is None or np.iscomplexobj(value):
            raise TypeError
        return np.array(value, dtype=float, copy=copy or None)
    except (TypeError, ValueError, OverflowError):
        raise ProblemError(f"{name} must be real numbers in a regular shape, not {value!r:.80}.") from None


def frozen(array: Any) -> Any:
    """The array, made read-only: a change to it would falsify the proofs that rest on it."""
    array.flags.writeable = False
    return array


def rows(value: Any, length: int, name: str) -> tuple[Floats, bool]:
    """One vector or a batch as shape (N, length), and whether it was one vector. A batch may be a view of `value`."""
    array = floats(value, name, copy=False)
    if array.ndim == 2 and array.shape[1] == length:
        return frozen(array.view()), False
    if array.size == length and array.shape in ((), (length,), (length, 1)):
        return array.reshape(1, length).copy(), True
    found = f"{array.size} entries" if array.ndim < 2 else f"shape {array.shape}"
    raise ProblemError(f"{name} has {found}; expected {length}, or shape (N, {length}) for a batch.")


def aligned(**parts: tuple[Floats, bool]) -> tuple[list[Floats], bool]:
    """Results of `rows`, with equally many rows. One vector goes with every row of a batch."""
    batches = {name: len(array) for name, (array, one) in parts.items() if not one}
    if len(set(batches.values())) > 1:
        raise ProblemError(" but ".join(f"{name} has {count} rows" for name, count in batches.items()) + ".")
    count, arrays = max(batches.values(), default=1), (array for array, _ in parts.values())
    return [a if len(a) == count else np.broadcast_to(a, (count, a.shape[1])) for a in arrays], not batches


def side_by_side(**parts: tuple[Floats, bool]) -> tuple[Floats, bool]:
    """`aligned`, and joined."""
    arrays, one = aligned(**parts)
    filled = [array for array in arrays if array.shape[1]]
    return filled[0] if len(filled) == 1 else np.hstack(arrays), one


def in_blocks(function: Callable[..., Floats], size: int, *batches: Floats) -> Floats:
    """function(*batches), `size` rows at a time on each core, so that its temporaries do not grow with the batch."""
    count = len(batches[0])
    if count <= size:
        return function(*batches)
    first, settings = function(*(batch[:size] for batch in batches)), np.geterr()
    result = np.empty((count, *first.shape[1:]))
    result[:size] = first

    def fill(start: int) -> None:
        with np.errstate(**settings):  # the caller's, which a thread does not inherit
            result[start : start + size] = function(*(batch[start : start + size] for batch in batches))

    starts = range(size, count, size)
    if len(starts) < _MANY_BLOCKS:
        list(map(fill, starts))
    else:
        with one_blas_thread, ThreadPoolExecutor(cores()) as threads:
            list(threads.map(fill, starts))
    return result


def vector(value: Any, length: int, name: str) -> Floats:
    """Exactly one finite vector."""
    array = floats(value, name)
    if array.size != length or array.squeeze().ndim > 1:
        raise ProblemError(f"{name} has {array.size} entries, in shape {array.shape}; expected {length}.")
    if not np.isfinite(array).all():
        raise ProblemError(f"{name} must be finite, not {array.ravel().tolist()}.")
    return array.ravel()


def whole(value: Any, name: str, least: int) -> int:
    """A count."""
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        raise ProblemError(f"{name} must be a whole number, at least {least}, not {value!r}.")
    return int(value)


def positive(value: Any, name: str) -> float:
    """A duration or a size."""
    if isinstance(value, bool) or not isinstance(value, Real) or not 0 < float(value) < math.inf:
        raise ProblemError(f"{name} must be a positive, finite number, not {value!r}.")
    return float(value)


def named(names: Sequence[str], values: Any) -> str:
    """A vector for a message, such as "angle = 0.5, rate = -1"."""
    return ", ".join(f"{name} = {value + 0.0:.5g}" for name, value in zip(names, values, strict=True))
