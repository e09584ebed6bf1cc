"""A proven sublevel set of V(e) = |Ce|^2."""

import math
from typing import NamedTuple

import numpy as np

from ..core.arrays import Floats

_SLOP = 2.0**-40  # as `rules.ROUNDING`, which a saved certificate must do without, since it needs JAX


class Ellipsoid(NamedTuple):
    """From each e with V(e) <= level, the loop converges within its limits and costs at most V(e) / share."""

    factor: Floats  # C, upper triangular
    level: float
    share: float

    def cost_bound(self, e: Floats, doubt: Floats) -> Floats:
        """For rows that are each within `doubt` of the true error; inf outside. Constants are not looked at."""
        e, doubt = e[:, : len(self.factor)], doubt[..., : len(self.factor)]
        sizes = np.abs(e @ self.factor.T) + (_SLOP * np.abs(e) + doubt) @ np.abs(self.factor).T
        value = (sizes * sizes).sum(axis=1) * (1 + _SLOP) + np.where(e.any(axis=1), 1e-300, 0)
        return np.where(value <= self.level, value / self.share, np.inf)

    @property
    def volume(self) -> float:
        """From below."""
        n = len(self.factor)
        semi_axes = math.sqrt(self.level) / np.abs(np.diag(self.factor))
        return math.pi ** (n / 2) / math.gamma(n / 2 + 1) * float(np.prod(semi_axes)) * (1 - _SLOP)
