"""Cells in the coordinates y = Ce, where the sublevel sets of V are balls. Any constants follow y as they are."""

from collections.abc import Callable, Iterator

import numpy as np
from flint import arb_mat
from scipy.linalg import block_diag

from ..core.arrays import Bools, Floats
from ..core.slopes import above, middle
from ..model.problem import Problem
from .cells import widened
from .ellipsoid import Ellipsoid
from .goal import inverse
from .kernel import Cells
from .rules import ROUNDING
from .tree import halves

_MOST_OPEN, _MOST_DEPTH = 20_000, 12  # cells, and halvings a state, at which a cover is given up


def cube(size: int, level: float) -> Floats:
    """One box round the ball."""
    return np.tile([-1.0, 1.0], (1, size, 1)) * np.sqrt(level) * (1 + ROUNDING)


def halved(boxes: Floats, units: Floats | float = 1.0) -> Floats:
    return halves(boxes, (np.diff(boxes)[..., 0] / units).argmax(axis=1))


def cells_of(boxes: Floats, target: Ellipsoid) -> Cells:
    """They are asked to land in the target, at any cost."""
    (centre, half, _), (to_error, padding) = widened(boxes), _coordinates(target.factor, boxes.shape[1])
    return Cells(
        centre=centre @ to_error.T,
        axes=to_error * half[:, None],
        padding=(np.abs(centre) + half) @ padding.T,
        level=np.full(len(boxes), target.level),
        budget=np.full(len(boxes), np.inf),
        budget_slope=0 * half,
    )


def cover(problem: Problem, level: float, passes: Callable[[Floats], Bools], first_depth: int) -> Iterator[bool]:
    """Halves the ball's boxes until all pass. After each round, it yields whether they have."""
    order = problem.order
    boxes = np.concatenate([cube(order, level), problem.box[None, order:]], axis=1)
    units = np.diff(boxes[0])[:, 0] / np.diff(boxes[0, 0])
    for depth in range(_MOST_DEPTH * len(units)):
        if depth >= first_depth:
            boxes = boxes[~passes(boxes)]
            yield not len(boxes)
        if not 0 < len(boxes) <= _MOST_OPEN:
            return
        boxes = halved(boxes, units)
        boxes = boxes[lowest(boxes[:, :order]) <= level]


def lowest(boxes: Floats) -> Floats:
    """At most V anywhere in each box."""
    nearest = np.maximum(np.maximum(boxes[..., 0], -boxes[..., 1]), 0)
    return (nearest * nearest).sum(axis=1) * (1 - ROUNDING)


def _coordinates(factor: Floats, size: int) -> tuple[Floats, Floats]:
    """F and D such that e is within D|y| of Fy, even as Fy is rounded."""
    exact = inverse(block_diag(factor, np.eye(size - len(factor))))
    to_error = middle(exact)
    doubt = np.array([[above(abs(x)) for x in row] for row in (exact - arb_mat(to_error.tolist())).tolist()])
    return to_error, 2 * doubt + ROUNDING * np.abs(to_error)
