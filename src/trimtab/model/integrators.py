"""Integral action: sums of chosen states' errors, which the law reads and the cost weighs."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from ..core.arrays import Floats, frozen, positive
from ..core.errors import ProblemError
from ..core.symbols import Symbol
from . import arguments
from .riccati import Linear, riccati

if TYPE_CHECKING:
    from .problem import Problem

_BAND = 0.125  # half-widths of the box: an error beyond this winds an integral no faster. Saved laws rely on it
_SLOWER = 2.0  # than the loop without them


class Integrators(NamedTuple):
    states: tuple[int, ...]
    weights: Floats  # of each squared integral in the stage cost
    caps: Floats  # an integral stops here, where it could drive an input across its whole range

    def after(self, problem: Problem, integrals: Any, errors: Any) -> list[Symbol]:
        """From the errors of the integrated states. Each step's gain in an error is at most dt."""
        result = []
        for i, integral, error, cap in zip(self.states, integrals, errors, self.caps, strict=True):
            if turn := problem.period[i] / (2 * np.pi):  # so that nothing jumps at the seam
                error = turn * (error * (1 / turn)).apply("sin")
            band = _BAND * problem.x_scale[i]
            total = integral + (problem.plant.dt or 1.0) * band * (error * (1 / band)).apply("tanh")
            result.append(-(-total.apply("max", -cap)).apply("max", -cap))
        return result


def integrators(problem: Problem, given: Any) -> Integrators | None:
    """From a list of states, or {state: weight}."""
    plant, weighted = problem.plant, isinstance(given, Mapping)
    if not (states := arguments.state_indexes(list(given) if weighted else given, plant.states, "integrate")):
        return None
    if weighted and len(given) > len(states):
        raise ProblemError("integrate gives one state two weights, by its name and by its index.")
    if len(states) > len(plant.inputs):
        raise ProblemError(f"integrate names {len(states)} states, but each needs an input of its own.")
    if unseen := [plant.states[i] for i in states if plant.states[i] not in plant.outputs]:
        raise ProblemError(f"To leave no offset, an integrated state must be measured, and {unseen[0]} is not.")
    (a, b, joint, scale, names), chosen, dt = problem.linear, list(states), plant.dt or 1.0
    gain, n, count = riccati(problem.linear)[0], len(a), len(states)
    time = _SLOWER * dt / (1 - np.abs(np.linalg.eigvals(a - b @ gain)).max())
    weights = np.diag(joint[:n, :n] + gain.T @ problem.R @ gain)[chosen] / time**2
    if weighted:
        weights = np.array([positive(weight, "The weight of an integral") for weight in given.values()])

    a = np.block([[a, np.zeros((n, count))], [dt * np.eye(n)[chosen], np.eye(count)]])
    joint = np.insert(np.insert(joint, [n] * count, 0, axis=0), [n] * count, 0, axis=1)
    joint[n : n + count, n : n + count] = np.diag(weights)
    names += tuple(f"the integral of {names[i]}" for i in states)
    gain = riccati(Linear(a, np.pad(b, ((0, count), (0, 0))), joint, np.r_[scale, time * scale[chosen]], names))[0]
    # An input without limits is never wound up, but its integral still needs a box.
    unlimited = ~(np.abs(problem.u_bounds) < arguments.LARGEST).all(axis=1)
    ranges = np.where(unlimited, np.maximum(problem.input_scale, np.abs(gain[:, :n]) @ scale), problem.input_scale)
    return Integrators(states, frozen(weights), frozen(2 / (np.abs(gain[:, n:]) / ranges[:, None]).max(axis=0)))
