"""Sampled estimates of each iterate's error and regions of attraction. docs/methods.md derives them."""

import math
from dataclasses import replace

import numpy as np

from ..core.arrays import Floats
from ..core.sampling import spread
from ..model.controller import Iteration
from .bellman import NUMPY
from .scheme import Scheme, Setup


class Monitor:
    """Follows a scheme from V_0 on."""

    def __init__(self, setup: Setup, scheme: Scheme) -> None:
        self.setup, self.scheme = setup, scheme
        self.even = setup.system.scaled(spread(setup.start.problem.box, 1024))
        self.first = scheme.value(self.even)
        self.before: tuple[Floats, Floats] | None = None  # the last V at the samples, and its one-step backup
        self.ratio, self.worst_error, self.lowest_level = 1.0, 0.0, math.inf

    def measure(self) -> Iteration:
        scheme, z = self.scheme, self.scheme.samples
        system = replace(self.setup.system, failure=scheme.system.failure, limits=scheme.system.limits)
        v, values = scheme.inputs(), scheme.value(z)
        after, cost, survival = system.transition(z, v, 1e-9, NUMPY)
        ahead, q = scheme.value(after), system.stage_cost(z, 0 * v, NUMPY)
        # Where the law fails, V stands for infinity, and its errors mean nothing.
        finite = ~(values > system.failure / 4) & (z != 0).any(axis=0)
        if scheme.is_unbounded:
            finite = (z != 0).any(axis=0)

        change = error = math.nan
        if self.before is not None:
            sizes = np.maximum(np.abs(values), np.abs(self.before[0])) + 1e-300
            change = float((np.abs(values - self.before[0]) / sizes)[finite].max(initial=0))
            error = float((np.abs(values - self.before[1]) / (q + 1e-300))[finite].max(initial=0))
            self.worst_error = max(self.worst_error, error)
        self.before = values, system.backup(cost, survival, ahead)
        self.ratio = g = max(self.ratio, float((values / (q + 1e-300))[finite].max(initial=1)))
        # Written so as not to cancel. Plain VI has no guarantee, however small its errors.
        limits = [
            1 / (2 * g - 1),
            *(1 / (1 + k * g + math.sqrt(k * g) * math.sqrt(k * g + 2)) for k in (2, 4)),
        ]
        limits = [0.0 if self.setup.method == "value" else limit for limit in limits]

        stays = ((after >= system.box[0]) & (after <= system.box[1])).all(axis=0) & (survival > 0.5)
        falls = (finite & stays & (ahead < values)) | (z == 0).all(axis=0)
        level = max(0.0, float(values[~falls].min(initial=values.max())))
        self.lowest_level, c = min(self.lowest_level, level), self.worst_error
        evolving = self.lowest_level * (1 - c) / (1 + c) if c < limits[0] else 0.0
        regions = float((scheme.value(self.even) < level).mean()), float((self.first < evolving).mean())
        unit = float(system.unit)
        return Iteration(change, error, limits[0], limits[1], limits[2], level * unit, evolving * unit, *regions)
