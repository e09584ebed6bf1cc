"""Under disturbances: an ellipsoid to which the loop always returns, and a box that it keeps to on the way.

This takes the place of the first two layers. Cells that land in the ellipsoid have settled, so it costs nothing.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from scipy.linalg import solve_discrete_lyapunov

from ..core import polynomials
from ..core.arrays import Bools, Floats, frozen
from ..core.errors import ProofError
from ..core.sampling import spread
from ..model.controller import Controller
from ..model.evaluation import admissible
from ..model.problem import Problem
from . import balls
from .atlas import Atlas
from .drift import drift
from .ellipsoid import Ellipsoid
from .goal import highest_level
from .kernel import Outcome
from .rules import ROUNDING
from .search import Runner

_ROOM = 1.1  # the box's size over the ellipsoid's
_GROWTH = 1.3  # of the level, from one attempt to the next
_MOST_WORK = 3e6  # cell-steps, on one attempt
_TOO_LARGE = (
    "No box could be proved in which the state settles: the uncertainty is too large for this law within these "
    "limits. per_step is a change of state over one sample, not a rate."
)


def disturbed_shape(controller: Controller) -> Ellipsoid:
    """At level 1, about the smallest ellipsoid that the linearised loop never leaves."""
    problem, gain, loop = controller.problem, controller.K, admissible(controller)
    (a, b, _, scale, _), order = problem.linear, problem.order
    per_step, measurement, actuator = problem.disturbances
    per_step, measurement = per_step[:order] + (drift(problem) if problem.drifts else 0), measurement[:order]
    closed = (a - b @ gain) * scale / scale[:, None]
    pushes = np.c_[np.diag(per_step), b * (actuator + np.abs(gain) @ measurement)] / scale[:, None]
    if not np.abs(pushes).max() < 1e6:
        raise ProofError(_TOO_LARGE)
    # A state that no push reaches still needs some room.
    pushes = np.c_[pushes, np.eye(len(a)) * (1e-3 * np.abs(pushes).max() + 1e-12)]
    factor = loop.factor * scale
    for _ in range(4):
        sizes = np.linalg.norm(factor @ pushes, axis=0) + 1e-300
        push = sizes.sum() * (pushes / sizes) @ pushes.T
        keeps = loop.radius**2 + (1 - loop.radius**2) * np.linspace(0.05, 0.95, 10)
        shapes = (solve_discrete_lyapunov(closed / keep**0.5, push / (1 - keep)) for keep in keeps)
        inverse = np.linalg.inv(min(shapes, key=lambda shape: np.linalg.slogdet(shape)[1]))
        factor = np.linalg.cholesky((inverse + inverse.T) / 2).T
    return Ellipsoid(frozen(factor / scale), 1.0, np.inf)


def prove_settling(problem: Problem, shape: Ellipsoid, run: Runner, most_steps: int) -> tuple[Ellipsoid, Floats]:
    """The ellipsoid, and the box in terms of e. They are as small as can be proved, give or take _GROWTH."""
    level, top, n = 1.0, highest_level(problem.box, shape.factor), len(shape.factor)
    edge = spread(np.tile([-1.0, 1.0], (n, 1)), 32 * n)
    edge /= np.linalg.norm(edge, axis=1, keepdims=True)
    constants = np.resize(polynomials.nodes(problem.constants, 9), (len(edge), problem.constants)) * problem.x_scale[n:]
    while level < top:
        ellipsoid = shape._replace(level=level)
        reach = _ROOM * np.sqrt(level * (np.linalg.inv(shape.factor) ** 2).sum(axis=1))
        box = _inside(problem, np.c_[-reach, reach])
        # Single states are quick to try. They must return with room to spare, or far cells would never land.
        inner = shape._replace(level=level / _GROWTH)
        points = np.c_[edge * level**0.5, constants][..., None].repeat(2, axis=2)
        if _return(problem, points, inner, box, run, most_steps).all():
            budget = run.work + _MOST_WORK
            for proved in returns(problem, ellipsoid, box, run, most_steps):
                if proved:
                    return ellipsoid, frozen(box)
                if run.work > budget:
                    break
        level *= _GROWTH
    raise ProofError(_TOO_LARGE + " Or there are too many states: above six, the search may give up first." * (n > 6))


def returns(problem: Problem, ellipsoid: Ellipsoid, box: Floats, run: Runner, most_steps: int) -> Iterator[bool]:
    """After each round, whether all of the ellipsoid is proved to come back to it without leaving the box."""
    if ellipsoid.level <= highest_level(_inside(problem, box), ellipsoid.factor):
        yield from balls.cover(
            problem, ellipsoid.level, lambda boxes: _return(problem, boxes, ellipsoid, box, run, most_steps), 0
        )


def _inside(problem: Problem, box: Floats) -> Floats:
    return np.clip(box, *problem.box[: len(box)].T[..., None])


def _return(problem: Problem, boxes: Floats, target: Ellipsoid, box: Floats, run: Runner, most_steps: int) -> Bools:
    limits = np.r_[_inside(problem, box), problem.limits[len(box) :]].T[:, :, None] * (1 - ROUNDING)
    loop = replace(run.loop, state_limits=limits)
    results = run(balls.cells_of(boxes, target), Atlas.blank(problem.box), most_steps, least_steps=1, loop=loop)
    return results.outcome == Outcome.LANDED
