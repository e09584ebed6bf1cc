"""Many runs of a controller at once, for estimates. No proof relies on them."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ..core.arrays import Bools, Floats, Ints
from ..core.sampling import within
from .controller import Controller


class Runs(NamedTuple):
    home: Bools
    steps: Ints  # until it came home, broke a limit, or was given up
    cost: Floats  # until then
    last: Floats  # the error then


@np.errstate(all="ignore")
def run_home(
    controller: Controller,
    e: Floats,
    is_home: Callable[[Floats], Bools],
    patience: int,
    tick: Callable[[], None] = lambda: None,
    within_limits: bool = True,
) -> Runs:
    """Run from each error until `is_home`.

    Runs are given up once none has come home for `patience` steps, nor in the second half of the time so far.
    `tick` is called at each step, and may raise.
    """
    problem = controller.problem
    runs = Runs(np.zeros(len(e), bool), np.zeros(len(e), int), np.zeros(len(e)), e.copy())
    rows, step, latest = np.arange(len(e)), 0, 0
    while len(rows) and step <= latest + max(patience, latest):
        tick()
        runs.steps[rows], runs.last[rows] = step, e
        inside = problem.allows(e) if within_limits else within(e, 1e3 * problem.box)
        arrived = inside & is_home(e)
        runs.home[rows[arrived]] = True
        latest = step if arrived.any() else latest
        rows, e = rows[inside & ~arrived], e[inside & ~arrived]
        u = controller.act(e)
        runs.cost[rows] += problem.cost(np.c_[e, u])[:, 0]
        e = problem.error(problem.plant.advance(problem.goal + e, u))
        step += 1
    return runs
