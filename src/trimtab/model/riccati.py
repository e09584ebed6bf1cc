"""The Riccati equation of a linear plant, with the cause when it has no solution."""

from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from ..core.arrays import Floats
from ..core.errors import ProblemError

STABLE = 1 - 1e-7  # a pole any closer to the unit circle counts as on it


class Linear(NamedTuple):
    """e+ = a e + b v, at the cost (e, v)' joint (e, v) a step."""

    a: Floats
    b: Floats
    joint: Floats
    scale: Floats  # of each state
    names: tuple[str, ...]


def riccati(linear: Linear) -> tuple[Floats, Floats]:
    """K and P, in the user's units."""
    from scipy.linalg import solve_discrete_are  # here, so that loading a saved law does not wait for SciPy

    # In units of the box, of cost, and of inputs that cost as much, so that the user's units do not matter.
    a, b, joint, x_scale, names = linear
    n = len(a)
    a, b = a * x_scale / x_scale[:, None], b / x_scale[:, None]
    u_scale = np.diag(joint)[n:] ** -0.5
    unit = (np.diag(joint)[:n] * x_scale**2).max() or (np.abs(b * u_scale).max() or 1.0) ** -2
    scale = np.r_[x_scale, u_scale * unit**0.5]
    b, joint = b * scale[n:], joint * np.outer(scale, scale) / unit
    q, cross, r = joint[:n, :n], joint[:n, n:], joint[n:, n:]

    unreached = _weakest_mode(a.T, b.T)
    if unreached[0] > 1e-13:
        with suppress(np.linalg.LinAlgError, ValueError), np.errstate(all="ignore"):
            p = solve_discrete_are(a, b, q, r, s=cross)
            gain = np.linalg.solve(r + b.T @ p @ b, b.T @ p @ a + cross.T)
            closed, feedback = a - b @ gain, np.r_[np.eye(n), -gain]
            defect = closed.T @ p @ closed + feedback.T @ joint @ feedback - p
            if np.abs(np.linalg.eigvals(closed)).max() < STABLE and abs(defect).max() <= 1e-6 * abs(p).max():
                return gain * scale[n:, None] / x_scale, p * unit / np.outer(x_scale, x_scale)

    through_cost = np.linalg.solve(r, cross.T)
    unseen = _weakest_mode(a - b @ through_cost, q - cross @ through_cost)
    if min(unreached[0], unseen[0]) > 1e-6:
        raise ProblemError(
            "The Riccati equation at the goal has no well-conditioned solution: the loop would take over ten "
            "million samples to settle, or the input barely reaches a mode. Check dt, and the sizes of Q and R."
        )
    if unreached[0] <= max(unseen[0], 1e-13):
        raise ProblemError(
            "The plant is not stabilisable at the goal: the input cannot reach "
            + _describe(names, unreached[1], unreached[2] / x_scale)
        )
    raise ProblemError(
        "The problem is not detectable: the cost does not see "
        + _describe(names, unseen[1], unseen[2] * x_scale)
        + " Give it some weight in Q."
    )


def _weakest_mode(a: Floats, c: Floats) -> tuple[float, complex, Any]:
    """Of the modes of `a` that do not decay, the least seen through `c`: how much, its pole, its direction."""
    c = c / (np.abs(c).max() or 1.0)
    weakest: tuple[float, complex, Any] = (np.inf, 0, None)
    for pole in np.linalg.eigvals(a):
        if abs(pole) >= STABLE:
            _, sizes, directions = np.linalg.svd(np.r_[a - pole * np.eye(len(a)), c])
            if sizes[-1] < weakest[0]:
                weakest = (sizes[-1], pole, directions[-1].conj())
    return weakest


def _describe(states: tuple[str, ...], pole: complex, direction: Any) -> str:
    direction = (direction / direction[np.abs(direction).argmax()]).real.round(6) + 0.0
    names = ", ".join(name for name, part in zip(states, direction, strict=True) if part)
    along = ", ".join(f"{part:.4g}" for part in direction)
    return f"the mode {pole if abs(pole.imag) > 1e-9 else pole.real:.5g}, along ({along}), in {names}."
