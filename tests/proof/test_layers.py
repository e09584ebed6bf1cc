"""What the searches ask of the kernel and conclude from it. A stand-in answers, so that no slack hides a lost term."""

from fractions import Fraction
from itertools import product

import numpy as np
from plants import box, discrete

from trimtab.proof import ladder, sublevel
from trimtab.proof.atlas import Atlas
from trimtab.proof.cells import try_boxes
from trimtab.proof.ellipsoid import Ellipsoid
from trimtab.proof.kernel import Outcome, Results

PROBLEM = discrete(lambda x, u: x / 2 + u, 2, 2, x_bounds=box(4, 4))
CORE = Ellipsoid(np.array([[1, 0.5], [0, 2]]), 0.01, 0.8)
CORNERS = np.array(list(product([-1.0, 1.0], repeat=2)))
TRAP = np.array([1.3, -0.4])


def value(e):
    return ((e @ CORE.factor.T) ** 2).sum(axis=-1)


class Kernel:
    """Every cell lands unless it holds TRAP, and its cost is its first state plus 5."""

    round_size = 256

    def __init__(self):
        self.asked = []

    def __call__(self, cells, *_):
        self.asked.append(cells)
        trapped = (np.abs(np.linalg.solve(cells.axes, (TRAP - cells.centre)[..., None])) <= 1).all(axis=(1, 2))
        outcome, none = np.where(trapped, Outcome.UNDECIDED, Outcome.LANDED), np.zeros(len(trapped), int)
        return Results(outcome, none + 1, 5 + cells.centre[:, 0], cells.axes[:, 0], none, none)


def test_the_sublevel_set_stays_below_a_trap_and_asks_each_cell_to_fall_and_to_pay():
    kernel = Kernel()
    levels = [ellipsoid.level for ellipsoid in sublevel.raise_level(PROBLEM, CORE, kernel, 9)]
    assert max(levels) < value(TRAP) < 1.3 * levels[-1]
    for cells in kernel.asked:
        for s in np.r_[CORNERS, np.random.default_rng(0).uniform(-1, 1, (20, 2))]:
            values = value(cells.centre + cells.axes @ s)
            assert ((cells.level <= CORE.level) | (cells.level < 0.995 * values)).all()
            assert (cells.budget + cells.budget_slope @ s <= values / CORE.share).all()


def test_the_ladder_stops_below_a_trap_and_each_rung_covers_its_dearest_state():
    atlas = Atlas(PROBLEM.box)
    list(ladder.climb(PROBLEM, CORE, atlas, Kernel(), 9))
    levels, costs = atlas.rungs[atlas.rungs[:, 1] < np.inf].T
    assert len(levels) > 3 and value(TRAP) / 2.5 < levels.max() < value(TRAP)
    assert (costs >= 5 + np.sqrt(levels) * np.linalg.norm(np.linalg.inv(CORE.factor)[0])).all()


def test_a_box_is_widened_by_the_doubt_and_priced_for_any_error_within_that():
    exact = np.vectorize(Fraction, otypes=[object])
    boxes = np.sort(np.random.default_rng(0).uniform(-4, 4, (50, 2, 2)))
    for doubt in 0.0, 0.01:
        _, bounds = try_boxes(boxes, np.full(2, doubt), 1.0, kernel := Kernel())
        (cells,) = kernel.asked
        reach = exact(cells.centre)[..., None] + exact(cells.axes.sum(axis=2))[..., None] * [-1, 1]
        widened = exact(boxes) + exact([-doubt, doubt])
        assert (reach[..., 0] <= widened[..., 0]).all() and (widened[..., 1] <= reach[..., 1]).all()
        for end in exact(boxes[:, 0].T):
            assert (exact(bounds[:, 0]) + exact(bounds[:, 1]) * end >= 5 + end + Fraction(doubt)).all()
