"""Multilinear interpolation in a table, the tape's one operation with data of its own."""

import math
from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np

from .arrays import Floats, frozen


@dataclass(frozen=True, eq=False)
class Table:
    """A function of positions in index units, constant beyond the edges. Each axis has 2 entries or more."""

    values: Floats

    def __post_init__(self) -> None:
        frozen(self.values)

    def __call__(self, xp: Any, *positions: Any) -> Any:
        return interpolate(self.values, positions, xp)


def corners(shape: tuple[int, ...], positions: Any, xp: Any) -> list[tuple[Any, Any]]:
    """The flat index and the weight of each corner of the cell that holds each position."""
    sides, stride = [], 1
    for size, position in zip(reversed(shape), reversed(list(positions)), strict=True):
        inside = xp.clip(position, 0, size - 1)
        cell = xp.minimum(xp.floor(xp.where(inside >= 0, inside, 0)), size - 2)  # NaN reads cell 0, and gives NaN
        index = cell.astype(int) * stride
        sides.append(((index, 1 - (inside - cell)), (index + stride, inside - cell)))
        stride *= size
    return [(sum(i for i, _ in corner), math.prod(w for _, w in corner)) for corner in product(*sides)]


def interpolate(values: Any, positions: Any, xp: Any) -> Any:
    flat = xp.asarray(values).ravel()
    return sum(flat[index] * weight for index, weight in corners(values.shape, positions, xp))


def rises(values: Floats, axis: int) -> tuple[Floats, Floats]:
    """The least and most slope along an axis in each cell, to rounding.

    Cells are counted from the one before the table's edge to the one after it, so that position p is in
    cell floor(p) + 1.
    """
    least = most = np.diff(np.pad(values, 1, mode="edge"), axis=axis)
    for other in range(values.ndim):
        if other != axis:
            least, most = np.minimum(*_pairs(least, other)), np.maximum(*_pairs(most, other))
    return least, most


def _pairs(array: Floats, axis: int) -> tuple[Floats, Floats]:
    return np.delete(array, -1, axis), np.delete(array, 0, axis)
