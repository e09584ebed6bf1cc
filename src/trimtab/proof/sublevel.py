"""The second layer: a higher level, below which V falls over some number of steps chosen cell by cell.

From each cell the loop keeps its limits and reaches a lower V (or the first layer), having spent no more
than the fall in V / share. Cells are boxes in y = Ce, where the sublevel sets are balls.
"""

from collections.abc import Iterator

import numpy as np
from flint import arb_mat

from ..core.arrays import Floats
from ..core.slopes import above, middle
from ..model.problem import Problem
from .atlas import Atlas
from .ellipsoid import Ellipsoid
from .goal import highest_level, inverse
from .kernel import Cells, Outcome
from .rules import ROUNDING
from .search import Runner, largest
from .tree import halves

_FALL = 0.99  # of V, at least, so that finitely many landings reach the first layer
_FINEST = 1 / 24  # of its distance from the goal: a cell this small that fails sets the level
_MOST_OPEN = 1_000_000


def raise_level(problem: Problem, core: Ellipsoid, run: Runner, most_steps: int) -> Iterator[Ellipsoid]:
    """Ever larger proven ellipsoids, one a round. Each lies below V on every cell not yet proved."""
    n, cap = len(core.factor), highest_level(problem, core.factor)
    boxes = np.tile([-1.0, 1.0], (1, n, 1)) * np.sqrt(cap) * (1 + ROUNDING)
    lowest = _lowest(boxes)
    to_error, padding = _coordinates(core.factor)
    blank = Atlas(problem.box).chart()
    while len(boxes) and len(boxes) < _MOST_OPEN:
        chosen = largest(-lowest, run.round_size)
        chosen = chosen[lowest[chosen] <= 16 * max(lowest.min(), core.level)]
        tried, floor = boxes[chosen], lowest[chosen]
        centre, half = tried.mean(axis=2), np.diff(tried)[..., 0] / 2
        half += ROUNDING * (np.abs(centre) + half)
        # V is convex, so it is at least its tangent at the centre.
        tangent, slope = (centre * centre).sum(axis=1) / core.share, 2 * centre * half / core.share
        cells = Cells(
            centre=centre @ to_error.T,
            axes=to_error * half[:, None],
            padding=(np.abs(centre) + half) @ padding.T,
            level=np.maximum(_FALL * floor, core.level),
            budget=tangent - ROUNDING * (tangent + np.abs(slope).sum(axis=1)),
            budget_slope=slope,
        )
        failed = run(cells, blank, most_steps).outcome != Outcome.LANDED
        hopeless = failed & (half.max(axis=1) < _FINEST * np.sqrt(floor))
        cap = floor[hopeless].min(initial=cap)
        new = halves(tried[failed], half[failed].argmax(axis=1))
        new = new[(np.abs(new).max(axis=2) ** 2).sum(axis=1) * (1 + ROUNDING) > core.level]
        boxes, lowest = (
            np.r_[np.delete(boxes, chosen, axis=0), new],
            np.r_[np.delete(lowest, chosen), _lowest(new)],
        )
        boxes, lowest = boxes[lowest < cap], lowest[lowest < cap]
        yield core._replace(level=max(core.level, float(lowest.min(initial=cap)) * (1 - ROUNDING)))


def _lowest(boxes: Floats) -> Floats:
    nearest = np.maximum(np.maximum(boxes[..., 0], -boxes[..., 1]), 0)
    return (nearest * nearest).sum(axis=1) * (1 - ROUNDING)


def _coordinates(factor: Floats) -> tuple[Floats, Floats]:
    """F and D such that e is within D|y| of Fy, even as Fy is rounded."""
    exact = inverse(factor)
    to_error = middle(exact)
    doubt = np.array([[above(abs(x)) for x in row] for row in (exact - arb_mat(to_error.tolist())).tolist()])
    return to_error, 2 * doubt + ROUNDING * np.abs(to_error)
