"""Running a controller on a plant."""

from __future__ import annotations

from collections.abc import Callable, Mapping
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
from .running import Running
from .shown import Shown

if TYPE_CHECKING:
    from matplotlib.figure import Figure

Signal = ArrayLike | Callable[[int], ArrayLike] | Mapping[str, Any] | None


@dataclass(frozen=True, eq=False, repr=False)
class Trajectory(Shown):
    """One run: `x` has a row more than `u`. Once the plant is undefined, the rest is NaN and the cost inf."""

    problem: Problem  # for the last parameters and setpoints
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
    controller: Controller | Running,
    x0: ArrayLike,
    steps: int,
    *,
    plant: Plant | None = None,
    p: Signal = None,
    setpoint: Signal = None,
    u0: ArrayLike | None = None,
    disturbance: Signal = None,
    noise: Signal = None,
    actuator: Signal = None,
) -> Trajectory:
    """Run a law, or an AdaptiveController, from `x0`, on its own plant or on another.

    `p` goes to the plant, and to a law that is not adaptive. `u0` is the input before the run, by default the trim.
    `disturbance` is added to the state after each step, `noise` to what the law reads, and `actuator` to the input that
    the plant gets. Like `p` and `setpoint`, each is a constant, a row for each step, or a function of its number.
    """
    running = controller if isinstance(controller, Running) else None
    law: Any = running.controller if running else controller
    check_controller(law)
    problem, steps = law.problem, whole(steps, "steps", 0)
    extension, n, m = problem.extension, len(problem.goal), len(problem.trim)
    plant = _other_plant(problem.plant, plant)
    count, measure = len(problem.plant.parameters), plant.measure or problem.plant.measure
    p = _values(p, steps, plant.parameters or problem.plant.parameters, "p")
    constants = extension.in_range(np.c_[p[:, :count], _values(setpoint, steps, extension.setpoints, "setpoint")])
    pushes = _signal(disturbance, steps, n, "disturbance")
    errors, slips = _signal(noise, steps, len(problem.plant.outputs), "noise"), _signal(actuator, steps, m, "actuator")
    targets, delay = extension.targets_at(constants), plant.delay or problem.plant.delay

    x, u = np.full((steps + 1, n), np.nan), np.full((delay + steps, m), np.nan)
    x[0], u[:delay] = vector(x0, n, "x0"), targets[0, n:] if u0 is None else vector(u0, m, "u0")
    if running and u0 is not None:
        raise ProblemError("A running controller knows the input before the run. Give u0 to its start or reset.")
    if running and delay == problem.plant.delay:
        u[:delay] = running.memory[: delay * m].reshape(-1, m)

    def as_modelled(states: Floats, goals: Floats) -> Floats:
        """With each angle within half a turn of its goal."""
        return np.where(problem.period > 0, goals + problem.error(states, list(goals.T)), states)

    with np.errstate(all="ignore"):
        for k in range(steps):
            state = as_modelled(x[k], targets[k, :n]) if problem.periodic else x[k]
            if not np.isfinite(y := (measure(state[None])[0] if measure else x[k]) + errors[k]).all():
                break
            running = running or law.start(y, u0, constants[0, :count], setpoint=constants[0, count:])
            u[delay + k] = running.sample(y.tolist(), constants[k].tolist())
            held = np.concatenate([u[k] + slips[k], p[k, : len(plant.parameters)]])
            x[k + 1] = plant.advance(state[None], held[None])[0] + pushes[k]
        goals = targets[np.minimum(range(steps + 1), len(targets) - 1), :n]
        allowed = (problem.constraints(as_modelled(x, goals)) <= 0).all(axis=1) if problem.constraints else True
        u, targets = u[delay:], targets[:steps]
        e, v = problem.error(x[:-1], list(targets.T[:n])), u - (targets[:, n:] - problem.trim)
        cost = np.nan_to_num(problem.cost(np.c_[e, v]).sum(), nan=np.inf, posinf=np.inf)
        for i in problem.periodic:
            low, high = problem.x_bounds[i]
            wrapped = np.minimum(low + (x[:, i] - low) % problem.period[i], high)
            x[:, i] = np.where((low <= x[:, i]) & (x[:, i] <= high), x[:, i], wrapped)
    allowed &= within(x, problem.x_bounds) & np.isfinite(x).all(axis=1)
    if problem.schedule:
        problem = problem.at(constants[-1, :count], setpoint=constants[-1, count:])
    times = np.arange(steps + 1.0, dtype=float) * (plant.dt or 1.0)
    return Trajectory(problem, times, x, u, float(cost), np.flatnonzero(~allowed))


def _other_plant(own: Plant, plant: Any) -> Plant:
    plant, n, m = own if plant is None else plant, len(own.states), len(own.inputs)
    if not isinstance(plant, Plant) or (len(plant.states), len(plant.inputs)) != (n, m):
        raise ProblemError(f"plant must be a Plant with {n} states and {m} inputs, not {plant!r:.120}.")
    if plant.dt and own.dt and not np.isclose(plant.dt, own.dt, rtol=1e-9, atol=0):
        raise ProblemError(f"The law is sampled at dt = {own.dt:g}, but the plant at {plant.dt:g}.")
    if plant.parameters and own.parameters and plant.parameters != own.parameters:
        raise ProblemError(f"plant must have the law's parameters, {list(own.parameters)}, or none.")
    if plant.measure and len(plant.outputs) != len(own.outputs):
        raise ProblemError(f"The law reads {len(own.outputs)} values, but the plant measures {len(plant.outputs)}.")
    return plant


def _values(given: Any, steps: int, names: tuple[str, ...], name: str) -> Floats:
    """At least one row."""
    if given is not None and not names:
        raise ProblemError(f"{name} was given, but the problem has none.")
    if names and (given is None or (isinstance(given, Mapping) and set(given) != set(names))):
        raise ProblemError(f"Pass {name}=, with a value for each of {list(names)}.")
    if isinstance(given, Mapping):
        return np.hstack([_signal(given[each], max(steps, 1), 1, each) for each in names])
    return _signal(given, max(steps, 1), len(names), name)


def check_controller(controller: Any) -> None:
    if not isinstance(controller, Controller):
        raise ProblemError(
            "Expected a Controller, such as solve(problem), lqr(problem) or certificate.controller, "
            f"not {controller!r:.80}."
        )


def _signal(given: Any, steps: int, size: int, name: str) -> Floats:
    if callable(given):
        return np.reshape([vector(given(k), size, name) for k in range(steps)], (steps, size))
    values = np.zeros(size) if given is None else floats(given, name)
    if values.shape == (steps, size) or (size == 1 and values.shape == (steps,)):
        return vector(values.ravel(), steps * size, name).reshape(steps, size)
    if values.size != size:
        raise ProblemError(f"{name} has shape {values.shape}; expected ({size},) or ({steps}, {size}).")
    return np.broadcast_to(vector(values, size, name), (steps, size))
