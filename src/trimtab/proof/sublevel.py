"""The second layer: a higher level, below which V falls over some number of steps chosen cell by cell.

From each cell the loop keeps its limits and reaches a lower V (or the first layer), having spent no more
than the fall in V / share.
"""

from collections.abc import Iterator

import numpy as np

from ..model.problem import Problem
from . import balls
from .atlas import Atlas
from .cells import widened
from .ellipsoid import Ellipsoid
from .frontier import largest
from .goal import highest_level
from .kernel import Outcome
from .rules import ROUNDING
from .search import Runner

_FALL = 0.99  # of V, at least, so that finitely many landings reach the first layer
_FINEST = 1 / 24  # of its distance from the goal: a cell this small that fails sets the level
_MOST_OPEN = 1_000_000


def raise_level(
    problem: Problem, core: Ellipsoid, run: Runner, most_steps: int, enough: float = np.inf
) -> Iterator[Ellipsoid]:
    """Ever larger proven ellipsoids, one a round. Each lies below V on every cell not yet proved.

    Given the level that is `enough`, it looks no further, and tries harder.
    """
    top, finest = highest_level(problem.box, core.factor), _FINEST / (1 if enough == np.inf else 8)
    boxes, cap = balls.cube(len(core.factor), top), min(enough * (1 + 4 * ROUNDING), top)
    lowest = balls.lowest(boxes)
    blank = Atlas.blank(problem.box)
    while len(boxes) and len(boxes) < _MOST_OPEN:
        chosen = largest(-lowest, run.round_size)
        chosen = chosen[lowest[chosen] <= 16 * max(lowest.min(), core.level)]
        tried, floor = boxes[chosen], lowest[chosen]
        centre, half, _ = widened(tried)
        # V is convex, so it is at least its tangent at the centre.
        tangent, slope = (centre * centre).sum(axis=1) / core.share, 2 * centre * half / core.share
        cells = balls.cells_of(tried, core)._replace(
            level=np.maximum(_FALL * floor, core.level),
            budget=tangent - ROUNDING * (tangent + np.abs(slope).sum(axis=1)),
            budget_slope=slope,
        )
        failed = run(cells, blank, most_steps).outcome != Outcome.LANDED
        hopeless = failed & (half.max(axis=1) < finest * np.sqrt(floor))
        cap = floor[hopeless].min(initial=cap)
        new = balls.halved(tried[failed])
        new = new[(np.abs(new).max(axis=2) ** 2).sum(axis=1) * (1 + ROUNDING) > core.level]
        boxes, lowest = (
            np.r_[np.delete(boxes, chosen, axis=0), new],
            np.r_[np.delete(lowest, chosen), balls.lowest(new)],
        )
        boxes, lowest = boxes[lowest < cap], lowest[lowest < cap]
        yield core._replace(level=max(core.level, float(lowest.min(initial=cap)) * (1 - ROUNDING)))
