"""The linearised closed loop at the goal, which both learning and proof start from."""

from typing import NamedTuple

import numpy as np
from scipy.linalg import solve_discrete_lyapunov

from ..core.arrays import Floats, frozen
from .riccati import STABLE, Linear


class LocalLoop(NamedTuple):
    radius: float  # of the slowest pole
    factor: Floats  # C: the cost from e is about |Ce|^2, and |Ce| falls at every step

    @property
    def time_constant(self) -> float:
        """In samples."""
        return 1 / (1 - self.radius)


def local_loop(linear: Linear, gain: Floats, padding: float) -> LocalLoop | None:
    """The loop under u = trim - gain e, or None if it is not stable.

    The cost is raised by the share `padding`, spread over all directions, so that |Ce| falls by a margin
    even where the stage cost is zero.
    """
    a, b, joint, scale, _ = linear
    one = np.eye(len(a))
    closed = (a - b @ gain) * scale / scale[:, None]
    if not np.isfinite(closed).all() or (radius := np.abs(np.linalg.eigvals(closed)).max()) > STABLE:
        return None
    feedback = np.r_[one, -gain] * scale
    cost = solve_discrete_lyapunov(closed.T, feedback.T @ joint @ feedback)
    # A state that the cost never sees still needs some weight.
    own = np.diag(cost)
    floor = np.where(own > 1e-14 * own.max(), 1e-3 * own, 1e-3 * own.max() or 1.0)
    margin = solve_discrete_lyapunov(closed.T, cost + np.diag(floor))
    cost = cost + padding * margin / np.linalg.eigvals(np.linalg.solve(cost + np.diag(floor), margin)).real.max()
    return LocalLoop(float(radius), frozen(np.linalg.cholesky((cost + cost.T) / 2).T / scale))
