"""Simulations that illustrate a certificate. No proof relies on them."""

from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ..core.arrays import Floats, Ints
from ..core.sampling import spread, within
from ..model.controller import Controller
from ..model.evaluation import costs, settling_steps
from ..model.rollout import Runs, run_home
from ..model.simulation import Trajectory, simulate
from ..proof.certificate import Certificate

_STARTS, _CANDIDATES, _LONGEST_RESPONSE = 256, 8192, 5000
_SHOWN = (0.98, 0.75, 0.5, 0.25)  # quantiles of the cost bound


class Priced(NamedTuple):
    """Proven starts, each with its bound and an undisturbed run. The cost is inf if that does not come home."""

    x: Floats
    bound: Floats
    cost: Floats
    steps: Ints


class Trials:
    """`tick` is called often, and may raise."""

    def __init__(self, certificate: Certificate, tick: Callable[[], None] = lambda: None) -> None:
        self.certificate, self.problem, self.tick = certificate, certificate.controller.problem, tick
        self.longest_run = 2 * min(max(certificate.effort.longest_run, 0), 10**5)

    @cached_property
    def sample(self) -> Priced:
        """Spread evenly over the region. If that is too small to hit often, the rest are drawn nearer to the goal."""
        errors = spread(self.problem.box, _CANDIDATES)
        found = errors[:0]
        while len(found) < _STARTS and errors.any():
            found, errors = np.r_[found, self._proven(errors)], errors / 2
        return self._priced(found[:_STARTS])

    @cached_property
    def ratios(self) -> Floats:
        """Of bound to cost, for those of the sample that come home at some cost."""
        sample = self.sample
        counted = (sample.cost > 0) & (sample.cost < np.inf)
        return sample.bound[counted] / sample.cost[counted]

    @cached_property
    def shown(self) -> Priced:
        """A few starts from dear to cheap, after any such as a pendulum hanging at rest."""
        sample = self.sample
        chosen = np.argsort(sample.bound)[(np.array(_SHOWN) * len(sample.x)).astype(int)]
        errors = np.r_[self._proven(self.problem.opposites), sample.x[chosen] - self.problem.goal]
        return self._priced(errors[: len(_SHOWN)])

    @cached_property
    def responses(self) -> list[Trajectory]:
        """From `shown`. With an uncertainty, each disturbance is at one of its two bounds, at random."""
        longest = self.shown.steps.max() * (2 if self.problem.uncertainty else 1)
        steps, random, runs = int(np.clip(longest, 10, _LONGEST_RESPONSE)), np.random.default_rng(0), []
        for x in self.shown.x:
            self.tick()
            push, noise, slip = (
                size * random.choice([-1, 1], (steps, len(size))) for size in self.problem.disturbances
            )
            runs.append(simulate(self.certificate.controller, x, steps, disturbance=push, noise=noise, actuator=slip))
        return runs

    def runs(self, controller: Controller, errors: Floats) -> Runs:
        """Of any law for this problem, undisturbed, and with ample time for the slowest proven run."""
        return costs(controller, errors, tick=self.tick, longest_run=self.longest_run)

    def _proven(self, errors: Floats) -> Floats:
        return errors[self.certificate.contains(self.problem.goal + errors)]

    def _priced(self, errors: Floats) -> Priced:
        controller, box = self.certificate.controller, self.certificate.settling
        if box is None:
            runs = self.runs(controller, errors)
        else:  # a robust bound covers the cost only until the state settles
            patience = self.longest_run + settling_steps(controller)
            runs = run_home(controller, errors, lambda e: within(e, box), patience, self.tick)
        x = self.problem.goal + errors
        return Priced(x, self.certificate.cost_bound(x), np.where(runs.home, runs.cost, np.inf), runs.steps)
