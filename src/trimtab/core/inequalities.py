"""Solving goal inequalities as they come, with finitely many corrections (Yakubovich, 1968).

The residual is gain * (features . weights) + offset. The gain is unknown but in (0, gain_bound]; it, the offset
and the features may change at will. Each correction brings the weights nearer to every true solution.
"""

import math

import numpy as np

from .arrays import Floats


def one_sided_step(features: Floats, residual: float, gain_bound: float, margin: float) -> Floats:
    """R3, for a goal residual > 0 that some weights meet with this margin."""
    return features * ((margin - residual) / (gain_bound * (features @ features)))


def shrinking_step(features: Floats, residual: float, gain_bound: float, first: float, count: int) -> Floats:
    """R4, for the same goal with an unknown margin: the `count`-th correction overshoots by first / sqrt(count)."""
    size = np.sqrt(features @ features)
    return features * ((first / math.sqrt(count) - residual / (gain_bound * size)) / size)
