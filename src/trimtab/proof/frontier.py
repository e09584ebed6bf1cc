"""The cells that are still to be tried, and the order in which to try them."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from ..core.arrays import Bools, Floats, Ints
from .search import largest

MOST_OPEN = 2_000_000  # this bounds the memory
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

    @property
    def gain(self) -> float:
        return float((self.size * self.promise).sum())


def _together(parts: list[Open]) -> Open:
    return Open._make(map(np.concatenate, zip(*parts, strict=True)))


class Frontier:
    """The best cells are kept at hand, so that a round does not cost a pass over millions."""

    def __init__(self, cells: Open) -> None:
        self._at_hand, self._bar = cells, 0.0
        self._later: list[Open] = []  # all worth less than the bar
        self._later_gain, self._later_count = 0.0, 0

    def __len__(self) -> int:
        return len(self._at_hand.nodes) + self._later_count

    @property
    def has_wanted(self) -> bool:
        return bool(self._at_hand.wanted.any())

    @property
    def gain(self) -> float:
        """An estimate of the share of the box that is left to prove."""
        return self._at_hand.gain + self._later_gain

    def add(self, cells: Open) -> None:
        soon = cells.worth >= self._bar
        self._at_hand = _together([self._at_hand, cells.rows(soon)])
        self._put_off(cells.rows(~soon))

    def take(self, least: int, most: int) -> Open:
        """More than `least` only where many are nearly as good as the best."""
        running_out = len(self._at_hand.nodes) < most // 2 and self._later_count and not self.has_wanted
        if running_out or len(self._at_hand.nodes) > 3 * _AT_HAND * most or len(self) > MOST_OPEN:
            self.sort(most)
        cells, worth = self._at_hand, self._at_hand.worth
        best = worth[~cells.wanted].max(initial=0)
        counts = least, min((worth >= best / 16).sum(), 256), (worth >= best / 4).sum() // 4, cells.wanted.sum()
        chosen = largest(worth, min(max(counts), most))
        self._at_hand = cells.rows(np.delete(np.arange(len(worth)), chosen))
        return cells.rows(chosen)

    def sort(self, most: int, judged: Callable[[Open], Open] = lambda cells: cells) -> None:
        """Set the bar anew, and drop the least promising cells if there are too many."""
        parts = [judged(part) for part in (self._at_hand, *self._later)]
        self._later, self._later_gain, self._later_count = [], 0.0, 0
        worth = np.concatenate([part.worth for part in parts])
        ranks = np.zeros(len(worth), np.int8)  # dropped, for later, at hand
        ranks[largest(worth, MOST_OPEN * 3 // 4)] = 1
        ranks[best := largest(np.where(worth == np.inf, 0, worth), _AT_HAND * most)] = 2
        ranks[worth == np.inf] = 2
        self._bar, at_hand = float(worth[best].min()) if len(best) < len(worth) else 0.0, []
        for own in np.split(ranks, np.cumsum([len(part.nodes) for part in parts[:-1]], dtype=int)):
            part = parts.pop(0)
            at_hand.append(part.rows(own == 2))
            self._put_off(part.rows(own == 1))
        self._at_hand = _together(at_hand)

    def _put_off(self, cells: Open) -> None:
        self._later_gain, self._later_count = self._later_gain + cells.gain, self._later_count + len(cells.nodes)
        if self._later and len(self._later[-1].nodes) < 2**14:
            cells = _together([self._later.pop(), cells])
        self._later.append(cells)
