"""Estimating coefficients by goal inequalities, while keeping a box of those that still fit."""

from operator import mul

import numpy as np

from ..core.inequalities import InequalityLearner

Row = tuple[float, list[float], float]  # the true coefficients c have |offset + slopes . c| <= bound


class Estimator:
    """Coefficients run from -1 to 1. It works in Python's own floats, which are quicker than tiny arrays."""

    def __init__(self, weights: list[float], dead_zone: float) -> None:
        self.weights, self.dead_zone, self.corrections = weights, dead_zone, 0
        self.forget()

    def forget(self) -> None:
        """All but the estimate."""
        count = len(self.weights)
        self.low, self.high = [-1.0] * count, [1.0] * count
        self.learner = InequalityLearner(self.weights, gain_bound=1, dead_zone=self.dead_zone, bounds=[(-1, 1)] * count)

    def learn(self, rows: list[Row]) -> bool:
        """Returns whether any coefficients still fit. If none do, it is left as it was."""
        low, high = self.low.copy(), self.high.copy()
        if not all(_narrow(low, high, *row) for row in rows):
            return False
        self.low, self.high = low, high
        misses = [abs(offset + sum(map(mul, slopes, self.weights))) / bound for offset, slopes, bound in rows]
        if (worst := max(misses)) * self.dead_zone >= 1:
            offset, slopes, bound = rows[misses.index(worst)]
            self.learner.update(np.array(slopes), offset + sum(map(mul, slopes, self.weights)), bound / self.dead_zone)
            if self.learner.refuted:
                return False
            # The box holds the truth, so moving into it only brings the estimate closer.
            self.learner.weights = np.clip(self.learner.weights, low, high)
            self.weights, self.corrections = self.learner.weights.tolist(), self.corrections + 1
        return True


def _narrow(low: list[float], high: list[float], offset: float, slopes: list[float], bound: float) -> bool:
    """Shrink the box round its points that fit one row. Returns whether there are any."""
    least = most = offset
    for slope, first, last in zip(slopes, low, high, strict=True):
        least += slope * (first if slope > 0 else last)
        most += slope * (last if slope > 0 else first)
    rise, fall = bound - least, bound + most  # how far the row's value may move from its two extremes
    if not (rise >= 0 and fall >= 0):
        return False
    for j, slope in enumerate(slopes):
        if slope:
            up, down = (rise, fall) if slope > 0 else (fall, rise)
            low[j], high[j] = max(low[j], high[j] - down / abs(slope)), min(high[j], low[j] + up / abs(slope))
    return True
