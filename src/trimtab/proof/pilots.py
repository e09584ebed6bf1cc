"""Simulated runs, which decide where a search's effort goes and never what is proved."""

from typing import NamedTuple

import numpy as np

from ..core.arrays import Bools, Floats, Ints
from ..core.sampling import spread
from ..model.controller import Controller
from ..model.problem import Problem
from ..model.rollout import run_home
from .certificate import Certificate
from .ellipsoid import Ellipsoid
from .search import Runner

EVEN = 8192


class Pilots(NamedTuple):
    errors: Floats
    home: Bools
    steps: Ints
    least_cost: Floats  # of the run as far as it was followed; inf if it broke a limit


def starts(problem: Problem) -> Floats:
    """EVEN spread over the box, some that close in on the goal in case the basin is a speck, and `natural` ones."""
    even, moving = spread(problem.box, EVEN), np.arange(len(problem.goal)) < problem.order
    return np.r_[even, even[:512] * 2 ** -np.outer(np.linspace(1, 16, 512), moving), natural(problem)]


def natural(problem: Problem) -> Floats:
    """Starts that users ask about first."""
    return np.r_[problem.opposites, -problem.opposites]


def fly(controller: Controller, errors: Floats, target: Ellipsoid, patience: int, run: Runner) -> Pilots:
    runs = run_home(controller, errors, lambda e: target.cost_bound(e, 0 * e) < np.inf, patience, run.check_time)
    least_cost = np.where(controller.problem.allows(runs.last), runs.cost, np.inf)
    return Pilots(errors, runs.home, runs.steps, least_cost)


def contradiction(certificate: Certificate, pilots: Pilots) -> Floats | None:
    """A state from which a run does worse than is claimed."""
    x = certificate.controller.problem.goal + pilots.errors
    bounds = certificate.cost_bound(x)
    refuted = bounds + 1e-6 * np.abs(bounds) < pilots.least_cost
    return x[refuted.argmax()] if refuted.any() else None
