"""NumPy on many rows at once. A GPU's rounds are so large that one core would keep it waiting."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

import jax
import numpy as np

from ..core.machine import cores
from .tree import CHUNK

T = TypeVar("T")


def together(parts: list[T]) -> T:
    """Arrays, or tuples of them, end to end."""
    return jax.tree.map(lambda *arrays: np.concatenate(arrays), *parts)


def by_rows(function: Callable[..., T], *args: Any, size: int = CHUNK) -> T:
    """function(*args), a chunk on each core. The arguments and the result are arrays, or tuples of them."""
    count = len(jax.tree.leaves(args)[0])
    if count <= size:
        return function(*args)

    def chunk(start: int) -> T:
        return function(*jax.tree.map(lambda array: array[start : start + size], args))

    with ThreadPoolExecutor(cores()) as threads:
        return together(list(threads.map(chunk, range(0, count, size))))
