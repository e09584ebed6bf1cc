"""The proven cells, as a binary tree of halvings of the box."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ..core.arrays import Floats, Ints, frozen

LEAF = UNPROVED = -1


def halves(boxes: Floats, axes: Ints) -> Floats:
    """Boxes of shape (N, n, 2), each cut in two: the lower half, then the upper."""
    rows = np.arange(len(boxes))
    both = np.repeat(boxes[:, None], 2, axis=1)
    both[rows, 0, axes, 1] = both[rows, 1, axes, 0] = boxes[rows, axes].mean(axis=-1)
    return both.reshape(-1, *boxes.shape[1:])


def children(splits: Ints) -> Ints:
    """The nodes that these splits make, in the order of `halves`."""
    return (2 * splits[:, None] + [1, 2]).ravel()


@dataclass(frozen=True, eq=False)
class Tree:
    """Nodes in breadth-first order: the k-th that is not a leaf has the children 2k + 1 and 2k + 2."""

    box: Floats  # (n, 2), in terms of e
    axes: np.ndarray  # a node's cut, or LEAF
    proofs: np.ndarray  # a node's row of `bounds`, or UNPROVED; only leaves have one
    bounds: Floats  # the cost is at most row[0] + row[1:] . e, with room for rounding that sum

    def __post_init__(self) -> None:
        for array in (self.box, self.axes, self.proofs, self.bounds):
            frozen(array)

    @staticmethod
    def of(box: Floats, parents: Ints, axes: Ints, proved: Ints, bounds: Floats) -> "Tree":
        """From a search's log, where split k cuts node parents[k] along axes[k].

        A cell that is not proved itself takes its nearest proved ancestor's bound. Splits that led to
        no proof are dropped.
        """
        count = 2 * len(parents) + 1
        split_of, proof_of = np.full(count, LEAF, np.int32), np.full(count, UNPROVED, np.int32)
        split_of[parents], proof_of[proved] = np.arange(len(parents)), np.arange(len(proved))
        useful, nodes = np.zeros(count, bool), proved
        while len(nodes := parents[(nodes[nodes > 0] - 1) // 2]):
            nodes = np.unique(nodes[~useful[nodes]])
            useful[nodes] = True
        cuts, rows, nodes, inherited = [], [], np.zeros(1, int), np.full(1, UNPROVED)
        while len(nodes):
            proof, cut = np.where(proof_of[nodes] >= 0, proof_of[nodes], inherited), useful[nodes]
            cuts.append(np.full(len(nodes), LEAF, np.int8))
            cuts[-1][cut] = axes[split_of[nodes[cut]]]
            rows.append(np.where(cut, UNPROVED, proof))
            nodes, inherited = children(split_of[nodes[cut]]), np.repeat(proof[cut], 2)
        proofs = np.concatenate(rows).astype(np.int32)
        kept, proofs[proofs >= 0] = np.unique(proofs[proofs >= 0], return_inverse=True)
        return Tree(box, np.concatenate(cuts), proofs, bounds[kept])

    def levels(self) -> Iterator[tuple[slice, Floats]]:
        """Each depth's nodes, and their boxes."""
        start, boxes = 0, self.box[None]
        while len(boxes):
            nodes = slice(start, start + len(boxes))
            yield nodes, boxes
            axes = self.axes[nodes]
            start, boxes = nodes.stop, halves(boxes[axes != LEAF], axes[axes != LEAF])

    def cells(self) -> Iterator[Floats]:
        """The proven boxes, a depth at a time."""
        return (boxes[self.proofs[nodes] != UNPROVED] for nodes, boxes in self.levels())

    @cached_property
    def volume(self) -> float:
        """From below."""
        return sum(float(np.diff(boxes)[..., 0].prod(axis=1).sum()) for boxes in self.cells()) * (1 - 1e-9)

    @cached_property
    def _routes(self) -> tuple[Floats, Ints]:
        """Where each node is cut, and its lower child."""
        cuts = [boxes[np.arange(len(boxes)), self.axes[nodes]].mean(axis=-1) for nodes, boxes in self.levels()]
        return np.concatenate(cuts), 2 * np.cumsum(self.axes != LEAF) - 1

    def cost_bound(self, e: Floats) -> Floats:
        """For rows in the box; inf outside the proven cells."""
        cuts, lower_child = self._routes
        leaves = np.zeros(len(e), int)
        rows, nodes = np.arange(len(e)), leaves.copy()
        while len(rows):
            axes = self.axes[nodes]
            if (done := axes == LEAF).any():
                leaves[rows[done]] = nodes[done]
                rows, nodes, axes = rows[~done], nodes[~done], axes[~done]
            nodes = lower_child[nodes] + (e[rows, axes] >= cuts[nodes])
        proofs, result = self.proofs[leaves], np.full(len(e), np.inf)
        proved = proofs != UNPROVED
        bounds = self.bounds[proofs[proved]]
        result[proved] = bounds[:, 0] + (bounds[:, 1:] * e[proved]).sum(axis=1)
        return result
