"""Proofs that a new law may take over from the states that the plant is about to visit."""

from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import NamedTuple

import numpy as np

from ..core.arrays import Floats
from ..core.sampling import within
from ..model.controller import Controller
from ..model.evaluation import settling_steps
from ..model.rollout import run_home
from ..proof.atlas import Atlas
from ..proof.cells import try_boxes
from ..proof.crew import Crew
from ..proof.ellipsoid import Ellipsoid
from ..proof.goal import prove_near_goal
from ..proof.kernel import Outcome
from ..proof.search import Runner
from ..proof.tube import Loop

_SIZES = (1e-2, 1e-4, 1e-8)  # of the box: the wide ones allow for disturbances, the narrow ones nearly always pass


class Handover(NamedTuple):
    """A law, with the places from which it is proved to come home within the limits."""

    controller: Controller
    ellipsoid: Ellipsoid
    boxes: Floats  # (N, n, 2), in terms of e
    bounds: Floats  # the cost from a box is at most row[0] + row[1:] . e

    def cost_bound(self, e: Floats) -> float:
        """From one error; inf if nothing is proved there."""
        rows = self.bounds[((self.boxes[..., 0] <= e) & (e <= self.boxes[..., 1])).all(axis=1)]
        near_goal = self.ellipsoid.cost_bound(e[None], self.controller.problem.error_doubt)[0]
        return float((rows[:, 0] + rows[:, 1:] @ e).min(initial=near_goal))


def prove_handover(controller: Controller, expected: Floats) -> Handover:
    """Round each of the `expected` errors. Raises ProofError if the law is not even proved near the goal."""
    problem, ellipsoid, settling = controller.problem, prove_near_goal(controller), settling_steps(controller)
    runs = run_home(controller, expected, lambda e: ellipsoid.cost_bound(e, 0 * e) < np.inf, 2 * settling)
    expected = expected[runs.home & within(expected, problem.limits)]
    boxes = np.concatenate([expected[..., None] + np.outer(size * problem.x_scale, [-1, 1]) for size in _SIZES])
    if not len(boxes):
        return Handover(controller, ellipsoid, boxes, np.zeros((0, len(problem.goal) + 1)))
    with ThreadPoolExecutor(1) as thread:  # the other cores are left to the control loop
        run = Runner(Loop.of(controller, ellipsoid), Crew(thread, 1))
        follow = partial(run, chart=Atlas.blank(problem.box), most_steps=int(runs.steps[runs.home].max()) + settling)
        results, bounds = try_boxes(boxes, problem.error_doubt, ellipsoid.level, follow)
    landed = results.outcome == Outcome.LANDED
    return Handover(controller, ellipsoid, boxes[landed], bounds[landed])
