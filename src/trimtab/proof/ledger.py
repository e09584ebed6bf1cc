"""A search's record of splits and proofs, and the far smaller tree that it comes to.

Neighbouring cells share one cost bound where that loosens it little, and a subtree that is all proved under
one bound becomes a leaf.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from ..core.arrays import Bools, Floats, Ints
from ..core.machine import cores
from .rows import by_rows, together
from .rules import ROUNDING
from .tree import CHUNK, PROVED, UNPROVED, Tree, children, halves

_LOOSENING = 0.02  # of a cell's bound, at most, unless there would be too many bounds
_MOST_NUMBERS = 1_000_000  # in a tree's bounds


class Entry(NamedTuple):
    parents: Ints  # split k of the whole search cuts node parents[k], and makes nodes 2k + 1 and 2k + 2
    axes: Ints
    proved: Ints
    constants: Floats
    slopes: np.ndarray  # in single precision, since these are most of the record
    generations: Ints  # how many of the splits are in each. Only a later one cuts a node that another made


class _Summary(NamedTuple):
    """Of the proved cells below each of some nodes."""

    whole: Bools  # they fill the node
    shares: Bools  # they may have one bound
    hull: Floats
    size: Floats
    bound: Floats
    loosened: Floats  # the most by which it is above a cell's own
    least: Floats  # of the cells' own bounds at their centres

    def rows(self, index: np.ndarray) -> "_Summary":
        return _Summary(*(part[index] for part in self))


def highest(bounds: Floats, boxes: Floats) -> Floats:
    """The most that each affine bound reaches in its box, apart from rounding."""
    slopes = bounds[:, 1:]
    return bounds[:, 0] + np.einsum("ij,ij->i", slopes, np.where(slopes > 0, boxes[..., 1], boxes[..., 0]))


def rounding(a: Floats, b: Floats, boxes: Floats) -> Floats:
    """Covers the rounding in `highest(a - b, boxes)`, and in evaluating either bound."""
    terms, farthest = np.abs(a) + np.abs(b), np.maximum(-boxes[..., 0], boxes[..., 1])
    return ROUNDING * (terms[:, 0] + np.einsum("ij,ij->i", terms[:, 1:], farthest))


def _constant_for(slopes: Floats, bounds: Floats, boxes: Floats) -> Floats:
    """The constant that puts a bound with these slopes above `bounds` throughout the boxes."""
    sloped = np.c_[np.zeros(len(slopes)), slopes]
    return highest(bounds - sloped, boxes) + rounding(bounds, sloped, boxes)


def _joined(a: _Summary, b: _Summary) -> _Summary:
    size = a.size + b.size
    slopes = a.bound[:, 1:] + (b.size / size)[:, None] * (b.bound[:, 1:] - a.bound[:, 1:])
    bound = np.c_[np.maximum(*(_constant_for(slopes, part.bound, part.hull) for part in (a, b))), slopes]
    loosened = np.maximum(*(part.loosened + highest(bound - part.bound, part.hull) for part in (a, b)))
    hull, least = np.maximum(a.hull, b.hull), np.minimum(a.least, b.least)
    hull[..., 0] = np.minimum(a.hull[..., 0], b.hull[..., 0])
    shares = a.shares & b.shares & (loosened <= _LOOSENING * least)
    return _Summary(a.whole & b.whole, shares, hull, size, bound, loosened, least)


class Ledger:
    """It grows by whole entries, so `tree` is sound wherever the search is interrupted.

    A task keeps a ledger of its own, which sets out from the search's count of `splits`.
    """

    def __init__(self, box: Floats, splits: int = 0) -> None:
        self.box, self.splits = box, splits
        self.entries: list[Entry] = []
        none = np.zeros(0, int)
        self.add(none, none, none, box[None][:0], np.zeros((0, len(box) + 1)))

    def add(self, parents: Ints, axes: Ints, proved: Ints, boxes: Floats, bounds: Floats) -> Ints:
        """Splits, and proofs with their boxes and bounds. Returns the new nodes."""
        slopes = np.clip(bounds[:, 1:], -1e38, 1e38).astype(np.float32)
        constants = by_rows(_constant_for, slopes.astype(float), bounds, boxes)
        parents, proved = parents.astype(np.int32), proved.astype(np.int32)
        self.entries.append(Entry(parents, axes.astype(np.int8), proved, constants, slopes, np.array([len(parents)])))
        self.splits += len(parents)
        return children(np.arange(self.splits - len(parents), self.splits, dtype=np.int32))

    def entry(self) -> Entry:
        """All that was added."""
        return together(self.entries)

    def graft(self, entry: Entry, splits: int) -> Callable[[Ints], Ints]:
        """Adds the entry of a ledger that set out from `splits`. Returns what gives its nodes their numbers here."""
        shift = 2 * (self.splits - splits)

        def renumbered(nodes: Ints) -> Ints:
            return np.where(nodes > 2 * splits, nodes + shift, nodes)

        self.entries.append(entry._replace(parents=renumbered(entry.parents), proved=renumbered(entry.proved)))
        self.splits += len(entry.parents)
        return renumbered

    def restore(self, entries: list[Entry]) -> None:
        self.entries, self.splits = entries, sum(len(entry.parents) for entry in entries)

    def tree(self, room: float) -> Tree:
        """With its bounds raised by the factor `room`."""
        return _Merger(self.box, self.entry(), room).tree()


class _Merger:
    def __init__(self, box: Floats, record: Entry, room: float) -> None:
        self.box, self.record, self.room = box, record, room
        count = 2 * len(self.record.parents) + 1
        self.split_of, self.proof_of = np.full((2, count), -1, np.int32)
        self.proof_of[self.record.proved] = np.arange(len(self.record.proved))
        self.useful, end = self.proof_of >= 0, len(self.record.parents)
        for size in reversed(record.generations):  # splits that led to no proof are dropped
            splits, parents, end = np.arange(end - size, end), record.parents[end - size : end], end - size
            led = self.useful[2 * splits + 1] | self.useful[2 * splits + 2]
            self.useful[parents[led]], self.split_of[parents[led]] = True, splits[led]
        # From this depth down all cells share, which limits the number of bounds.
        counts = np.cumsum([np.count_nonzero(self.split_of[nodes] >= 0) for nodes in self._levels()])
        self.deepest = np.searchsorted(counts, _MOST_NUMBERS // (len(box) + 1))
        self.prices: list[tuple[Ints, Floats]] = []

    def _levels(self) -> list[Ints]:
        levels = [np.zeros(1, np.int32)]
        while len(splits := self.split_of[levels[-1]]):
            levels.append(children(splits[splits >= 0]))
        return levels

    def _price(self, nodes: Ints, summary: _Summary) -> None:
        """A factor alone would leave no room where a bound is 0, and would lower one that is negative."""
        bounds, size = summary.bound * self.room, np.abs(highest(summary.bound, summary.hull))
        bounds[:, 0] += (self.room - 1) * (size / 10 + 2 * np.maximum(highest(-summary.bound, summary.hull), 0))
        self.prices.append((nodes, bounds))

    def tree(self) -> Tree:
        root = np.flatnonzero(self.useful[:1])
        summary = self._summary(root, self.box[None][root], 0)
        self._price(root[summary.shares], summary.rows(summary.shares))
        nodes = np.concatenate(self._levels())
        axes = np.where(self.useful[nodes], np.int8(PROVED), np.int8(UNPROVED))
        cut = self.split_of[nodes] >= 0
        axes[cut] = self.record.axes[self.split_of[nodes[cut]]]
        priced, bounds = map(np.concatenate, zip(*self.prices, strict=True))
        rows = np.full(len(self.useful), -1, np.int32)
        rows[priced] = np.arange(len(priced))
        rows = rows[nodes]
        return Tree(self.box, axes, np.flatnonzero(rows >= 0).astype(np.int32), bounds[rows[rows >= 0]])

    def _summary(self, nodes: Ints, boxes: Floats, depth: int, alone: bool = True) -> _Summary:
        """Prices what cannot share, and makes leaves of what is whole and can."""
        if len(nodes) > CHUNK:
            summary_of = partial(self._summary, depth=depth, alone=False)
            if alone:  # subtrees share nothing, and differ much in size
                return by_rows(summary_of, nodes, boxes, size=CHUNK // (2 * cores()) + 1)
            return together(
                [summary_of(nodes[i : i + CHUNK], boxes[i : i + CHUNK]) for i in range(0, len(nodes), CHUNK)]
            )
        summary, proofs = self._own(nodes, boxes), self.proof_of[nodes]
        if not len(cut := np.flatnonzero(self.split_of[nodes] >= 0)):
            return summary
        splits = self.split_of[nodes[cut]]
        below, boxes = children(splits), halves(boxes[cut], self.record.axes[splits])
        useful = self.useful[below]
        lower = self._summary(below := below[useful], boxes[useful], depth + 1, alone)

        counts = useful[::2].astype(int) + useful[1::2]
        firsts, pairs = np.cumsum(counts) - counts, counts == 2
        merged = lower.rows(firsts)
        merged.whole[~pairs] = False
        for part, new in zip(merged, _joined(merged.rows(pairs), lower.rows(firsts[pairs] + 1)), strict=True):
            part[pairs] = new
        merged.shares[:] |= depth >= self.deepest
        refined = merged.whole | (proofs[cut] < 0)  # else the node's own, looser proof covers more
        for part, new in zip(summary, merged.rows(refined), strict=True):
            part[cut[refined]] = new
        priced = lower.shares & ~summary.shares[cut].repeat(counts)
        self._price(below[priced], lower.rows(priced))
        self.split_of[nodes[summary.whole & summary.shares]] = -1
        return summary

    def _own(self, nodes: Ints, boxes: Floats) -> _Summary:
        """Rows for nodes without a proof of their own mean nothing."""
        proofs, yes = self.proof_of[nodes], np.ones(len(nodes), bool)
        bound = np.c_[self.record.constants[proofs], self.record.slopes[proofs]]
        size = ((boxes[..., 1] - boxes[..., 0]) / np.diff(self.box)[:, 0]).prod(axis=1)
        least = bound[:, 0] + np.einsum("ij,ij->i", bound[:, 1:], boxes[..., 0] + boxes[..., 1]) / 2
        return _Summary(yes, yes.copy(), boxes.copy(), size, bound, 0 * size, least)
