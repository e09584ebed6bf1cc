"""Ever larger ellipsoids round the goal that provably lead into it, each with one cost bound.

Above three states the second layer needs too many cells, since it bounds the cost by V. These rungs are cheap,
and a cell that lands on one is spared the slow last half of its way home.
"""

from collections.abc import Iterator

import numpy as np

from ..core.arrays import Bools, Floats
from ..model.problem import Problem
from ..synthesis.scheme import FEW_STATES
from .atlas import RUNGS, Atlas
from .balls import cells_of, cover
from .ellipsoid import Ellipsoid
from .goal import highest_level
from .kernel import Outcome
from .rules import ROUNDING
from .search import Runner

_RISE = 2.0  # of V, from rung to rung
_FIRST_DEPTH = 9  # coarser cells would overprice a rung


def has_ladder(problem: Problem) -> bool:
    return len(problem.goal) > FEW_STATES or bool(problem.constants)


def climb(problem: Problem, target: Ellipsoid, atlas: Atlas, run: Runner, most_steps: int) -> Iterator[Ellipsoid]:
    """Adds rungs to the atlas until one fails. After each round it yields the target, which stays as it is."""
    chart = atlas.chart()
    levels = highest_level(problem.box, target.factor) / _RISE ** np.arange(RUNGS, 0, -1)
    for level in levels[levels > target.level]:
        costs: list[float] = []
        done = False

        def lands(boxes: Floats, costs: list[float] = costs) -> Bools:
            results = run(cells_of(boxes, target), chart._replace(rungs=atlas.rungs), most_steps)
            landed = results.outcome == Outcome.LANDED
            bounds, reach = results.bound[landed], np.abs(results.bound_slope[landed]).sum(axis=1)
            costs.append((bounds + reach + ROUNDING * (np.abs(bounds) + reach)).max(initial=0))
            return landed

        for done in cover(problem, level, lands, _FIRST_DEPTH):
            if done:
                atlas.add_rung(level, max(costs))
            yield target
        if not done:
            return
