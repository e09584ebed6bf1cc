"""The proven cells, as a binary tree of halvings of the box."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ..core.arrays import Bools, Floats, Ints, frozen

PROVED, UNPROVED = -1, -2
CHUNK = 2**14  # nodes whose boxes are made at a time


def halves(boxes: Floats, axes: Ints) -> Floats:
    """Boxes of shape (N, n, 2), each cut in two: the lower half, then the upper."""
    rows = np.arange(len(boxes))
    both = np.repeat(boxes[:, None], 2, axis=1)
    both[rows, 0, axes, 1] = both[rows, 1, axes, 0] = (boxes[rows, axes, 0] + boxes[rows, axes, 1]) / 2
    return both.reshape(-1, *boxes.shape[1:])


def children(splits: Ints) -> Ints:
    """The nodes that these splits make, in the order of `halves`."""
    return (2 * splits[:, None] + np.array([1, 2], splits.dtype)).ravel()


@dataclass(frozen=True, eq=False)
class Tree:
    """Nodes in breadth-first order: the k-th that is cut has the children 2k + 1 and 2k + 2.

    A proved leaf has the cost bound of the nearest priced node above it, or its own.
    """

    box: Floats  # (n, 2), in terms of e
    axes: Ints  # a node's cut, or for a leaf PROVED or UNPROVED
    priced: Ints  # nodes, in order
    bounds: Floats  # a row for each: the cost is at most row[0] + row[1:] . e, with room for rounding that sum

    def __post_init__(self) -> None:
        for array in (self.box, self.axes, self.priced, self.bounds):
            frozen(array)

    @cached_property
    def _splits(self) -> Ints:
        splits = (self.axes >= 0).astype(np.int32)
        splits[0] -= 1
        return np.cumsum(splits, out=splits, dtype=np.int32)

    def _generations(self) -> Iterator[tuple[slice, slice]]:
        """Runs of nodes from the root down, each with its children."""
        done, made = 0, 1
        while done < made <= len(self.axes):
            parents = slice(done, done := min(made, done + 16 * CHUNK))
            yield parents, slice(made, made := 2 * int(self._splits[done - 1]) + 3)

    @property
    def is_connected(self) -> bool:
        """Whether the nodes are just the root and its descendants."""
        return len(self.axes) > 0 and max(below.stop for _, below in self._generations()) == len(self.axes)

    @cached_property
    def bound_rows(self) -> Ints:
        """Each node's row of `bounds`, or -1 if it has none or is an unproved leaf."""
        rows = np.full(len(self.axes), -1, np.int32)
        rows[self.priced] = np.arange(len(self.priced))
        for parents, below in self._generations():
            inherited = rows[parents][self.axes[parents] >= 0].repeat(2)
            rows[below] = np.where(rows[below] < 0, inherited, rows[below])
            rows[parents] = np.where(self.axes[parents] == UNPROVED, -1, rows[parents])
        return rows

    def proofs(self, nodes: Ints) -> tuple[Bools, Floats]:
        """Which of these nodes are proved leaves, and the bounds of those."""
        proved = (self.axes[nodes] < 0) & (self.bound_rows[nodes] >= 0)
        return proved, self.bounds[self.bound_rows[nodes[proved]]]

    def cells(self) -> Iterator[tuple[Floats, Floats]]:
        """The proven boxes and their bounds, some thousands at a time."""
        waiting = [(np.zeros(1, np.int32), self.box[None])]
        while waiting:
            nodes, boxes = waiting.pop()
            cut, (proved, bounds) = self.axes[nodes] >= 0, self.proofs(nodes)
            yield boxes[proved], bounds
            nodes, boxes = children(self._splits[nodes[cut]]), halves(boxes[cut], self.axes[nodes[cut]])
            waiting += [(nodes[i : i + CHUNK], boxes[i : i + CHUNK]) for i in range(0, len(nodes), CHUNK)]

    @cached_property
    def volume(self) -> float:
        """From below."""
        return sum(float(np.diff(boxes)[..., 0].prod(axis=1).sum()) for boxes, _ in self.cells()) * (1 - 1e-9)

    def covers(self, box: Floats) -> bool:
        """Whether all of this box of errors is proved."""
        wanted, waiting = box.tolist(), [(0, self.box.tolist())]
        while waiting:
            node, cell = waiting.pop()
            if (axis := int(self.axes[node])) < 0:
                if self.bound_rows[node] < 0:
                    return False
                continue
            (low, high), first = cell[axis], 2 * int(self._splits[node]) + 1
            cut = (low + high) / 2
            if wanted[axis][0] < cut:
                waiting.append((first, [*cell[:axis], [low, cut], *cell[axis + 1 :]]))
            if wanted[axis][1] >= cut:
                waiting.append((first + 1, [*cell[:axis], [cut, high], *cell[axis + 1 :]]))
        return bool(((self.box[:, 0] <= box[:, 0]) & (box[:, 1] <= self.box[:, 1])).all())

    def cost_bound(self, e: Floats) -> Floats:
        """For rows in the box; inf outside the proven cells."""
        leaves, n = np.zeros(len(e), np.int32), len(self.box)
        points, (lows, highs) = e.ravel(), np.tile(self.box.T, len(e))
        starts, nodes = np.arange(0, e.size, n), leaves.copy()
        while len(nodes):
            axes = self.axes.take(nodes)
            if (done := axes < 0).any():
                leaves[starts[done] // n] = nodes[done]
                starts, nodes, axes = starts[~done], nodes[~done], axes[~done]
            at = starts + axes
            low, high = lows.take(at), highs.take(at)
            cut = (low + high) / 2
            above = points.take(at) >= cut
            lows[at], highs[at] = np.where(above, cut, low), np.where(above, high, cut)
            nodes = 2 * self._splits.take(nodes) + 1 + above
        rows, result = self.bound_rows[leaves], np.full(len(e), np.inf)
        proved = rows >= 0
        bounds = self.bounds[rows[proved]]
        result[proved] = bounds[:, 0] + (bounds[:, 1:] * e[proved]).sum(axis=1)
        return result
