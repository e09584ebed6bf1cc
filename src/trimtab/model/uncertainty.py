"""Bounds on disturbances."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from ..core.arrays import Floats, floats, frozen, vector
from ..core.errors import ProblemError


@dataclass(frozen=True, eq=False, kw_only=True)
class Uncertainty:
    """Bounds on the size of what is added, at each sample, to each state, each reading and each input.

    Each is one number for all, or one a variable, in that variable's units. `per_step` is a change of state
    over a whole sample, not a rate. Within its bound, a disturbance may do anything: be constant, or hostile.
    """

    per_step: Any = 0.0
    measurement: Any = 0.0
    actuator: Any = 0.0


def spelled_out(given: Any, states: int, outputs: int, inputs: int) -> Uncertainty | None:
    """With a bound for each variable; None if all are 0."""
    if given is None:
        return None
    if not isinstance(given, Uncertainty):
        raise ProblemError(f"uncertainty must be Uncertainty(per_step=, measurement=, actuator=), not {given!r:.60}.")
    sizes = {"per_step": states, "measurement": outputs, "actuator": inputs}
    bounds = {name: _bound(getattr(given, name), size, name) for name, size in sizes.items()}
    return Uncertainty(**bounds) if any(bound.any() for bound in bounds.values()) else None


def _bound(value: Any, size: int, name: str) -> Floats:
    bound = floats(0 if value is None else value, name)
    bound = vector(np.full(size, bound) if bound.ndim == 0 else bound, size, name)
    if (bound < 0).any():
        raise ProblemError(f"{name} bounds a size, so it must not be negative, but is {bound.tolist()}.")
    return frozen(bound)
