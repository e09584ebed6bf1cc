"""The goal as an equilibrium: its trim, and the plant's linearisation there."""

from collections.abc import Callable

import numpy as np

from ..core.arrays import Floats, named
from ..core.errors import ProblemError
from ..core.sampling import spread
from ..core.slopes import PINPOINT, Neighbourhood, middle, stacked
from .plant import Plant

ROUNDING_LEVEL = 2.0**-40  # of a state's size: how far one step may move the goal, and it still be an equilibrium


def jacobian(plant: Plant, goal: Floats, trim: Floats, scale: Floats) -> Floats:
    """The slope of the user's own function at the goal. Raises if it has none."""
    near = Neighbourhood(len(scale), PINPOINT)
    values = near.enclose(plant.tape, near.about(np.r_[goal, trim], scale))
    slope = middle(stacked([value.slope for value in values])) / scale
    for name, value, row in zip(plant.states, values, slope, strict=True):
        if not np.isfinite(row).all():
            fault = "discontinuous or infinitely steep" if value.span.is_finite() else "undefined at or next to"
            raise ProblemError(
                f"The equation for {name} is {fault}{' at' * value.span.is_finite()} the goal "
                f"({named(plant.states + plant.inputs, [*goal, *trim])}), so no gain is defined there. "
                "Smooth it, as np.tanh(v / width) smooths np.sign(v), or move the goal."
            )
    return slope


def _drift(plant: Plant, points: Floats) -> Floats:
    """How far a sample moves each of these rows of (x, u), to first order in time."""
    values = plant.tape(points)
    return values * (plant.dt or 1) if plant.is_continuous else values - points[:, : len(plant.states)]


@np.errstate(all="ignore")
def _gauss_newton(residual: Callable[[Floats], Floats], start: Floats, scale: Floats) -> Floats:
    """A nearby point of least residual, which maps rows of points to rows of residuals."""
    point, nudges = start, 1e-6 * np.diag(scale)
    for _ in range(60):
        here = residual(point[None])[0]
        slope = (residual(point + nudges) - residual(point - nudges)).T / 2e-6
        if not (np.isfinite(slope).all() and np.isfinite(here).all()):
            break
        tries = point - np.outer(0.5 ** np.arange(12), scale * np.linalg.lstsq(slope, here, rcond=1e-9)[0])
        sizes = np.nan_to_num(np.linalg.norm(residual(tries), axis=1), nan=np.inf)
        if not sizes.min() < np.linalg.norm(here):
            break
        point = tries[sizes.argmin()]
    return point


@np.errstate(all="ignore")
def term_sizes(plant: Plant, goal: Floats, u: Floats, x_scale: Floats) -> Floats:
    """What the rounding in each state's step at the goal is relative to.

    The box counts for little: a wide one, standing in for no limit, must not excuse a real drift.
    """
    point = np.r_[goal, u]
    changes = _drift(plant, point + np.diag(1e-6 * point)) - _drift(plant, point[None])
    return np.abs(goal) + np.minimum(x_scale, 1) + np.nansum(np.abs(changes), axis=0) / 1e-6


def find_trim(
    plant: Plant, goal: Floats, given: Floats | None, u_bounds: Floats, x_scale: Floats, near: Floats | None = None
) -> Floats:
    """The input that holds the goal still, strictly within its limits: the `given` one, checked, or one `near`."""
    size = np.abs(goal) + x_scale
    low, high = u_bounds.T
    nearest_zero = np.clip(0.0, low, high)
    reach = np.where(np.isfinite(high - low), high - low, 1 + np.abs(nearest_zero))
    box = np.c_[np.maximum(low, nearest_zero - reach), np.minimum(high, nearest_zero + reach)]

    def drift(inputs: Floats) -> Floats:
        return _drift(plant, np.c_[np.tile(goal, (len(inputs), 1)), inputs]) / size

    def miss(u: Floats) -> float:
        return float(np.nan_to_num(np.abs(drift(u[None])).max(), nan=np.inf))

    def holds(u: Floats) -> bool:
        return bool((np.abs(drift(u[None])) * size <= ROUNDING_LEVEL / 4 * term_sizes(plant, goal, u, x_scale)).all())

    def outside(u: Floats) -> bool:
        return not ((low < u) & (u < high)).all()

    tried = []
    for start in (
        [nearest_zero if near is None else near, box.mean(axis=1), *spread(box, 8)] if given is None else [given]
    ):
        tried.append(start if holds(start) else _gauss_newton(drift, start, reach))
        if holds(tried[-1]) and not outside(tried[-1]):
            break
    trim = min(tried, key=lambda u: (not holds(u), outside(u) if holds(u) else miss(u)))
    for u in (trim,) if given is None else (given, trim):
        if miss(u) == np.inf:
            raise ProblemError(f"The plant is undefined at the goal ({named(plant.states, goal)}).")
    if not holds(trim):
        raise ProblemError(_no_equilibrium(plant, goal, trim, size, reach))
    if given is not None and not holds(given):
        raise ProblemError(
            f"The trim ({named(plant.inputs, given)}) does not hold the goal: {_motion(plant, goal, given, size)} "
            f"there. Leave trim out, and it is found: {trim.tolist()}."
        )
    for name, u, lowest, highest in zip(plant.inputs, trim, low, high, strict=True):
        if min(u - lowest, highest - u) <= 1e-9 * abs(u):
            place = "on" if min(abs(u - lowest), abs(highest - u)) <= 1e-9 * abs(u) else "outside"
            raise ProblemError(
                f"Holding the goal needs the trim {name} = {u + 0.0:.6g}, which is {place} its limits "
                f"({lowest:g}, {highest:g}). The input needs room on both sides: widen u_bounds or move the goal."
            )
    return trim


def _motion(plant: Plant, goal: Floats, u: Floats, size: Floats) -> str:
    drift = _drift(plant, np.r_[goal, u][None])[0]
    worst = int(np.abs(drift / size).argmax())
    if plant.is_continuous:
        return f"{plant.states[worst]}' = {drift[worst] / (plant.dt or 1):.4g}"
    return f"{plant.states[worst]} moves by {drift[worst]:.4g} a step"


def _no_equilibrium(plant: Plant, goal: Floats, u: Floats, size: Floats, reach: Floats) -> str:
    nearby = _gauss_newton(lambda points: _drift(plant, points) / size, np.r_[goal, u], np.r_[size, reach])
    message = (
        f"The goal ({named(plant.states, goal)}) is not an equilibrium: no input holds it still. "
        f"At best, {_motion(plant, goal, u, size)}."
    )
    if np.abs(_drift(plant, nearby[None]) / size).max() <= ROUNDING_LEVEL / 4:
        message += f" A nearby equilibrium is goal={nearby[: len(goal)].tolist()}."
    return message
