"""Holding the input for several samples while learning, for loops that are sampled very fast.

A rollout of a few dozen samples at 500 Hz sees too little of the motion to learn from.
"""

from dataclasses import replace

import numpy as np
from scipy.linalg import solve_discrete_lyapunov

from ..core.errors import ProblemError
from ..model.local import local_loop
from ..model.problem import Problem
from .bellman import System
from .lqr import regulator

_STEPS_A_TIME_CONSTANT = 12
_HARMLESS = 0.01  # the share by which holding may raise LQR's cost


def with_stride(problem: Problem, system: System) -> System:
    local = local_loop(problem.linear, regulator(problem).gain[:, : problem.order], 1e-3)
    assert local is not None
    stride = min(int(local.time_constant / _STEPS_A_TIME_CONSTANT), 256)
    while stride > 1 and not _cost_of_holding(problem, system, stride) <= 1 + _HARMLESS:
        stride = int(stride * 0.8)
    if stride <= 1:
        return system
    plant, repeats = problem.plant, stride * system.repeats
    if plant.is_continuous:
        try:
            coarse = problem.integrated(replace(plant, dt=stride * (plant.dt or 1), substeps=None))
        except ProblemError:
            return system
        if (coarse.substeps or 1) < repeats:
            plant, repeats = coarse, coarse.substeps or 1
    return replace(system, substep=plant.substep, repeats=repeats, stride=stride)


def _cost_of_holding(problem: Problem, system: System, stride: int) -> float:
    """The linearised cost with LQR's input held, over that without, averaged over directions."""
    (a, b, joint, x_scale, _), order = problem.linear, problem.order
    scale, gain, factor = np.r_[x_scale, system.u_scale[:, 0]], system.gain[:, :order], system.factor[:order, :order]
    a, b = a * x_scale / x_scale[:, None], b * scale[order:] / x_scale[:, None]
    weights = joint * np.outer(scale, scale) / system.unit
    state, cost = np.eye(len(a)), np.zeros_like(a)
    for _ in range(stride):
        both = np.r_[state, -gain]
        state, cost = a @ state - b @ gain, cost + both.T @ weights @ both
    if not np.abs(np.linalg.eigvals(state)).max() < 1:
        return np.inf
    return np.trace(np.linalg.solve(factor.T @ factor, solve_discrete_lyapunov(state.T, cost))) / len(a)
