"""The cells that are still to be tried, and the order in which to try them."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from ..core.arrays import Bools, Floats, Ints
from .rows import by_rows
from .tree import CHUNK

MOST_OPEN = 2_000_000  # this bounds the memory
_KEPT = MOST_OPEN * 3 // 4  # when there are more
_AT_HAND = 8  # rounds


class Open(NamedTuple):
    nodes: Ints
    boxes: Floats
    size: Floats  # share of the box
    promise: Floats  # how much of that size is likely to be gained
    distance: Floats  # roughly how many steps it is from the ellipsoid
    wanted: Bools  # it goes first
    covered: Bools  # already proved as part of a larger cell, with a loose bound
    charted: Bools  # and that cell is in the atlas

    def rows(self, index: Any) -> "Open":
        return Open(*(part[index] for part in self))

    @property
    def worth(self) -> Floats:
        """Near cells go first, since far ones can then land in them."""
        return np.where(self.wanted, np.inf, self.size * self.promise / (self.distance + 10) ** 1.5)


def largest(scores: Floats, count: int) -> Ints:
    """The indexes of the highest scores, in index order."""
    return np.sort(np.argpartition(-scores, count)[:count]) if count < len(scores) else np.arange(len(scores))


def _grown(array: np.ndarray, size: int) -> np.ndarray:
    grown = np.empty((size, *array.shape[1:]), array.dtype)
    grown[: len(array)] = array
    return grown


class Frontier:
    """The best cells are kept at hand, so that a round does not cost a pass over millions.

    A cell keeps its row of the store until it is taken. Only the numbers of rows move about.
    """

    def __init__(self, cells: Open) -> None:
        self._store, self._worth, self._gains = cells.rows(slice(0)), np.zeros(0), np.zeros(0)
        self._free = self._at_hand = np.zeros(0, int)
        self._later: list[Ints] = []  # all worth less than the bar
        self._bar, self._later_gain, self._later_count = 0.0, 0.0, 0
        self.add(cells)

    def __len__(self) -> int:
        return len(self._at_hand) + self._later_count

    @property
    def has_wanted(self) -> bool:
        return bool(self._store.wanted[self._at_hand].any())

    @property
    def gain(self) -> float:
        """An estimate of the share of the box that is left to prove."""
        return float(self._gains[self._at_hand].sum()) + self._later_gain

    def add(self, cells: Open) -> None:
        rows = self._claim(len(cells.nodes))
        by_rows(self._write, rows, cells)
        soon = self._worth[rows] >= self._bar
        self._at_hand = np.r_[self._at_hand, rows[soon]]
        self._put_off(rows[~soon])

    def cells(self) -> Iterator[Open]:
        """Some at a time. Added in this order to another frontier, they make one that sorts as this does."""
        rows = np.concatenate([self._at_hand, *self._later])
        return map(self._store.rows, np.array_split(rows, 1 + len(rows) // CHUNK))

    def take(self, least: int, most: int) -> Open:
        """More than `least` only where many are nearly as good as the best."""
        running_out = len(self._at_hand) < most // 2 and self._later_count and not self.has_wanted
        if running_out or len(self._at_hand) > 3 * _AT_HAND * most or len(self) > MOST_OPEN:
            self.sort(most)
        worth = self._worth[self._at_hand]
        wanted = worth == np.inf
        best = worth[~wanted].max(initial=0)
        counts = least, min((worth >= best / 16).sum(), 256), (worth >= best / 4).sum() // 4, wanted.sum()
        chosen = largest(worth, min(max(counts), most))
        rows, self._at_hand = self._at_hand[chosen], np.delete(self._at_hand, chosen)
        self._free = np.r_[self._free, rows]
        return by_rows(self._store.rows, rows)

    def sort(self, most: int, judged: Callable[[Open], Open] | None = None) -> None:
        """Set the bar anew, and drop the least promising cells if there are too many."""
        rows = np.concatenate([self._at_hand, *self._later])
        if judged:
            by_rows(lambda some: self._write(some, judged(self._store.rows(some))), rows)
        self._later, self._later_gain, self._later_count = [], 0.0, 0
        worth = self._worth[rows]
        ranks = np.zeros(len(worth), np.int8)  # dropped, for later, at hand
        ranks[largest(worth, _KEPT)] = 1
        ranks[best := largest(np.where(worth == np.inf, 0, worth), min(_AT_HAND * most, _KEPT))] = 2
        ranks[worth == np.inf] = 2
        self._bar = float(worth[best].min()) if len(best) < len(worth) else 0.0
        self._free, self._at_hand = np.r_[self._free, rows[ranks == 0]], rows[ranks == 2]
        self._put_off(rows[ranks == 1])

    def _claim(self, count: int) -> Ints:
        """Free rows. The store grows if there are too few."""
        if count > len(self._free):
            old = len(self._worth)
            size = old + max(count, min(old, MOST_OPEN // 4))
            self._worth, self._gains, *parts = (_grown(a, size) for a in (self._worth, self._gains, *self._store))
            self._store, self._free = Open(*parts), np.r_[self._free, old:size]
        rows, self._free = np.split(self._free, [count])
        return rows

    def _write(self, rows: Ints, cells: Open) -> None:
        self._worth[rows], self._gains[rows] = cells.worth, cells.size * cells.promise
        for part, new in zip(self._store, cells, strict=True):
            part[rows] = new

    def _put_off(self, rows: Ints) -> None:
        self._later_gain += float(self._gains[rows].sum())
        self._later_count += len(rows)
        self._later.append(rows)
