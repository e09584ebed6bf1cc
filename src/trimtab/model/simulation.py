"""Running a controller on a plant."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from ..core.arrays import Floats, Ints, floats, vector, whole
from ..core.errors import ProblemError
from ..core.sampling import within
from .controller import Controller
from .plant import Plant
from .problem import Problem
from .shown import Shown

if TYPE_CHECKING:
    from matplotlib.figure import Figure

Signal = ArrayLike | Callable[[int], ArrayLike] | None


@dataclass(frozen=True, eq=False, repr=False)
class Trajectory(Shown):
    """One run: `x` has a row more than `u`. Once the plant is undefined, the rest is NaN and the cost inf."""

    problem: Problem
    t: Floats
    x: Floats  # periodic states are wrapped into their bounds
    u: Floats
    cost: float
    violations: Ints  # the samples at which a state is past its limits, or undefined

    def plot(self) -> Figure:
        """Each state and input against time, with its limits."""
        from ..output.plots import plot_trajectory

        return plot_trajectory(self)

    def __repr__(self) -> str:
        return f"<Trajectory: {len(self.u)} steps, cost {self.cost:.6g}, {len(self.violations)} violations>"


def simulate(
    controller: Controller,
    x0: ArrayLike,
    steps: int,
    *,
    plant: Plant | None = None,
    disturbance: Signal = None,
    noise: Signal = None,
    actuator: Signal = None,
) -> Trajectory:
    """Run the law from `x0`, on its own plant or on another.

    `disturbance` is added to the state after each step, `noise` to the state that the law reads, and `actuator`
    to the input that the plant gets. Each is a constant vector, a row for each step, or a function of its number.
    """
    check_controller(controller)
    problem, steps = controller.problem, whole(steps, "steps", 0)
    n, m = len(problem.goal), len(problem.trim)
    plant = problem.plant if plant is None else plant
    if not isinstance(plant, Plant) or (len(plant.states), len(plant.inputs)) != (n, m):
        raise ProblemError(f"plant must be a Plant with {n} states and {m} inputs, not {plant!r:.120}.")
    if plant.dt and problem.plant.dt and not np.isclose(plant.dt, problem.plant.dt, rtol=1e-9, atol=0):
        raise ProblemError(f"The law is sampled at dt = {problem.plant.dt:g}, but the plant at {plant.dt:g}.")
    pushes, errors = _signal(disturbance, steps, n, "disturbance"), _signal(noise, steps, n, "noise")
    slips = _signal(actuator, steps, m, "actuator")

    x, u = np.full((steps + 1, n), np.nan), np.full((steps, m), np.nan)
    x[0] = vector(x0, n, "x0")
    with np.errstate(all="ignore"):
        for k in range(steps):
            if not np.isfinite(x[k]).all():
                break
            u[k] = controller.act_once(problem.error_terms((x[k] + errors[k]).tolist()))
            state = np.where(problem.period > 0, problem.goal + problem.error(x[k]), x[k])
            x[k + 1] = plant.advance(state[None], u[k, None] + slips[k])[0] + pushes[k]
        cost = np.nan_to_num(problem.cost(np.c_[problem.error(x[:-1]), u]).sum(), nan=np.inf, posinf=np.inf)
        for i in problem.periodic:
            low, high = problem.x_bounds[i]
            wrapped = np.minimum(low + (x[:, i] - low) % problem.period[i], high)
            x[:, i] = np.where((low <= x[:, i]) & (x[:, i] <= high), x[:, i], wrapped)
    violations = np.flatnonzero(~(within(x, problem.x_bounds) & np.isfinite(x).all(axis=1)))
    return Trajectory(problem, np.arange(steps + 1.0, dtype=float) * (plant.dt or 1.0), x, u, float(cost), violations)


def check_controller(controller: Any) -> None:
    if not isinstance(controller, Controller):
        raise ProblemError(
            "Expected a Controller, such as solve(problem), lqr(problem) or certificate.controller, "
            f"not {controller!r:.80}."
        )


def _signal(given: Signal, steps: int, size: int, name: str) -> Floats:
    if callable(given):
        return np.reshape([vector(given(k), size, name) for k in range(steps)], (steps, size))
    values = np.zeros(size) if given is None else floats(given, name)
    if values.shape == (steps, size) or (size == 1 and values.shape == (steps,)):
        return vector(values.ravel(), steps * size, name).reshape(steps, size)
    if values.size != size:
        raise ProblemError(f"{name} has shape {values.shape}; expected ({size},) or ({steps}, {size}).")
    return np.broadcast_to(vector(values, size, name), (steps, size))
