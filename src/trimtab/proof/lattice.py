"""A regular grid over the domain, and functions that are multilinear in its cells.

Such a function is an array of its values at the nodes. They are never negative, and are the same on both
sides of a seam.
"""

from itertools import product
from typing import Any, NamedTuple

import numpy as np

from ..core.arrays import Floats, Ints
from ..model.problem import Problem
from .rules import ROUNDING

LEVELS = 14  # more than any pyramid has


def corners(n: int) -> list[tuple[int, ...]]:
    return list(product((0, 1), repeat=n))


class Lattice(NamedTuple):
    """Node i is at exactly low + i * width / count. Vectors are columns."""

    low: Any
    width: Any
    wraps: Any
    count: Any  # of cells along each axis: a power of two

    @staticmethod
    def of(problem: Problem, count: int) -> "Lattice":
        wraps = problem.period[:, None] > 0
        # Widened, so that it holds the whole domain in spite of rounding.
        margin = np.where(wraps, 0, 2.0**-30 * problem.x_scale[:, None])
        low, high = problem.box[:, :1] - margin, problem.box[:, 1:] + margin
        return Lattice(low, high - low, wraps, np.int64(count))

    def indexes(self, extra: int = 0) -> Ints:
        """Those of each cell's first node, as columns. With one extra, those of all nodes."""
        return np.indices((self.count + extra,) * len(self.low)).reshape(len(self.low), -1)

    def farthest(self) -> Floats:
        """Shape (n, cells): a bound on |e| in each cell."""
        side = self.width / self.count
        return np.abs(self.low + (self.indexes() + 0.5) * side) + side

    def at_corners(self, values: Floats) -> Floats:
        """Shape (corners, cells)."""
        return np.stack([values[self._nodes(corner)].ravel() for corner in corners(values.ndim)])

    def under(self, at_corners: Floats) -> Floats:
        """The highest function that is under these values at the corners of each cell."""
        n = len(self.low)
        values = np.full((self.count + 1,) * n, np.inf)
        for corner, bounds in zip(corners(n), at_corners, strict=True):
            nodes = values[self._nodes(corner)]
            np.minimum(nodes, bounds.reshape(nodes.shape), out=nodes)
        for axis in np.flatnonzero(self.wraps):
            lines = values.swapaxes(0, axis)
            lines[0] = lines[-1] = np.minimum(lines[0], lines[-1])
        return values

    def _nodes(self, corner: tuple[int, ...]) -> tuple[slice, ...]:
        return tuple(slice(side, side + self.count) for side in corner)

    def pyramid(self, values: Floats) -> Floats:
        """Functions under this one, with cells 1, 2, 4... times as wide, laid end to end along each axis."""
        for axis, wraps in enumerate(self.wraps.flat):
            levels = [values.swapaxes(0, axis)]
            while len(levels[-1]) > 2:
                levels.append(_coarser(levels[-1], wraps))
            values = np.concatenate(levels).swapaxes(0, axis)
        return values * (1 - ROUNDING)


def _coarser(values: Floats, wraps: bool) -> Floats:
    """Every other node, lowered until the chords pass under the rest. At a cliff only the top is lowered."""
    left, middle, right = values[:-1:2], values[1::2], values[2::2]
    kept = values[::2].copy()
    kept[:-1] = np.minimum(kept[:-1], middle + np.maximum(middle - right, 0))
    kept[1:] = np.minimum(kept[1:], middle + np.maximum(middle - left, 0))
    if wraps:
        kept[0] = kept[-1] = np.minimum(kept[0], kept[-1])
    return kept


def finer(values: Floats) -> Floats:
    """The same function, rounded down, on cells half as wide."""
    for axis in range(values.ndim):
        twice = values.swapaxes(0, axis).repeat(2, axis=0)
        values = ((twice[:-1] + twice[1:]) / 2).swapaxes(0, axis)
    return values * (1 - ROUNDING)
