"""Boxes of errors as cells: putting them to the kernel, and where to halve those that fail."""

from collections.abc import Callable
from functools import partial

import numpy as np

from ..core.arrays import Bools, Floats, Ints
from ..model.problem import Problem
from .kernel import Cells, Results
from .rows import by_rows
from .rules import ROUNDING

Follow = Callable[[Cells], Results]


def centres(boxes: Floats) -> Floats:
    return (boxes[..., 0] + boxes[..., 1]) / 2


def widened(boxes: Floats, doubt: Floats | float = 0.0) -> tuple[Floats, Floats, Floats]:
    """Centres, half-widths that hold all that is within `doubt` of each box, and how much was added for that."""
    centre, half = centres(boxes), np.diff(boxes)[..., 0] / 2
    added = ROUNDING * (np.abs(centre) + half) + doubt
    return centre, half + added, added


def finest(problem: Problem) -> float:
    """The narrowest cell, as a share of the box's width. Disturbances spread a run however small its cell."""
    return 2.0**-12 if problem.uncertainty else 2.0**-36


def cuts(boxes: Floats, box: Floats, blame: Ints, narrowest: float) -> tuple[Ints, Bools]:
    """The axis along which to halve each cell, and whether it is large enough for that."""
    widths = (boxes[..., 1] - boxes[..., 0]) / np.diff(box)[:, 0]
    blamed = widths[np.arange(len(widths)), blame]
    # Blame can overlook an axis, so no cell gets very much longer than it is wide.
    return np.where(widths.max(axis=1) > 32 * blamed, widths.argmax(axis=1), blame), blamed > narrowest


def try_boxes(
    boxes: Floats, error_doubt: Floats, level: float, follow: Follow, aims: Floats | None = None
) -> tuple[Results, Floats]:
    """The kernel's results, and each cost bound as an affine function of e. Cells go on until near their `aims`."""
    # Wide enough to hold the true error of each state whose computed error is in the box.
    (centre, half, doubt), (count, n) = by_rows(partial(widened, doubt=error_doubt), boxes), boxes.shape[:2]
    axes, zeros = np.zeros((count, n, n)), np.zeros((count, n))
    np.einsum("ijj->ij", axes)[:] = half
    cells = Cells(centre, axes, zeros, np.full(count, level), np.full(count, np.inf), zeros)
    if aims is not None:
        budget = aims[:, 0] + (aims[:, 1:] * centre).sum(axis=1)
        cells = cells._replace(budget=budget * (1 - 1e-4), budget_slope=aims[:, 1:] * half)
    results = follow(cells)
    return results, by_rows(_in_errors, results, centre, half, doubt)


def _in_errors(results: Results, centre: Floats, half: Floats, doubt: Floats) -> Floats:
    with np.errstate(all="ignore"):  # only the rows of cells that landed mean anything
        slope = results.bound_slope / half
        rounding = ROUNDING * np.abs(results.bound) + 2 * (np.abs(slope) * doubt).sum(axis=1)
        return np.c_[results.bound - (slope * centre).sum(axis=1) + rounding, slope]
