"""Simulations that illustrate a certificate. No proof relies on them."""

from collections.abc import Callable
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from ..core.arrays import Floats, Ints
from ..core.sampling import spread, within
from ..model.controller import Controller
from ..model.evaluation import costs, settling_steps
from ..model.problem import Problem
from ..model.rollout import Runs, run_home
from ..model.simulation import Trajectory, simulate
from ..proof.certificate import Certificate

_STARTS, _CANDIDATES, _LONGEST_RESPONSE = 256, 8192, 5000
_SHOWN = (0.98, 0.75, 0.5, 0.25)  # quantiles of the cost bound


def given(problem: Problem, constants: Floats) -> dict[str, Any]:
    """One vector of constants, or rows, as the arguments `p` and `setpoint`."""
    p, setpoint = np.split(constants, [len(problem.plant.parameters)], axis=-1)
    return {"p": p if p.size else None, "setpoint": setpoint if setpoint.size else None}


class Priced(NamedTuple):
    """Proven starts, each with its bound and an undisturbed run. The cost is inf if that does not come home."""

    x: Floats
    constants: Floats
    bound: Floats
    cost: Floats
    steps: Ints


class Trials:
    """A start is a row of x, then the constants. Its memory is as `start` makes it. `tick` may raise."""

    def __init__(self, certificate: Certificate, tick: Callable[[], None] = lambda: None) -> None:
        self.certificate, self.problem, self.tick = certificate, certificate.controller.problem, tick
        self.extension, self.n = self.problem.extension, len(self.problem.goal)
        self.longest_run = 2 * min(max(certificate.effort.longest_run, 0), 10**5)

    @cached_property
    def sample(self) -> Priced:
        """Spread evenly over the region. If that is too small to hit often, the rest are drawn nearer to the goal."""
        points = spread(np.r_[self.problem.known.box[: self.n], self.extension.ranges], _CANDIDATES)
        found, (errors, constants) = points[:0], np.hsplit(points, [self.n])
        while len(found) < _STARTS and errors.any():
            found, errors = np.r_[found, self._proven(errors, constants)], errors / 2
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
        opposites = self.problem.opposites
        middle = np.tile(self.extension.ranges.mean(axis=1), (len(opposites), 1))
        first = [self._proven(opposites, middle)] if len(opposites) else []
        return self._priced(np.vstack([*first, np.c_[sample.x, sample.constants][chosen]])[: len(_SHOWN)])

    @cached_property
    def responses(self) -> list[Trajectory]:
        """From `shown`. With an uncertainty, each disturbance is at one of its two bounds, at random."""
        longest = self.shown.steps.max() * (2 if self.problem.uncertainty else 1)
        steps, random, runs = int(np.clip(longest, 10, _LONGEST_RESPONSE)), np.random.default_rng(0), []
        for x, constants in zip(self.shown.x, self.shown.constants, strict=True):
            self.tick()
            errors = (size * random.choice([-1, 1], (steps, len(size))) for size in self.problem.disturbances)
            signals = dict(zip(("disturbance", "noise", "actuator"), errors, strict=True))
            runs.append(simulate(self.certificate.controller, x, steps, **given(self.problem, constants) | signals))
        return runs

    def flat_errors(self, x: Floats, constants: Floats) -> Floats:
        return self.extension.flat_errors(self.extension.with_memory(x, **given(self.problem, constants))[0])[0]

    def runs(self, controller: Controller, errors: Floats) -> Runs:
        """Of any law for this problem from flat errors, undisturbed, with ample time for the slowest proven run."""
        return costs(controller.flat, errors, tick=self.tick, longest_run=self.longest_run)

    def _proven(self, errors: Floats, constants: Floats) -> Floats:
        x = self.extension.targets_at(constants)[:, : self.n] + errors
        return np.c_[x, constants][self.certificate.contains(x, **given(self.problem, constants))]

    def _priced(self, starts: Floats) -> Priced:
        controller, box = self.certificate.flat.controller, self.certificate.settling
        x, constants = np.hsplit(starts, [self.n])
        errors = self.flat_errors(x, constants)
        if box is None:
            runs = self.runs(controller, errors)
        else:  # the bound covers the cost only until the state settles
            patience = self.longest_run + settling_steps(controller)
            runs = run_home(controller, errors, lambda e: within(e[:, : len(box)], box), patience, self.tick)
        bounds = self.certificate.cost_bound(x, **given(self.problem, constants))
        return Priced(x, constants, bounds, np.where(runs.home, runs.cost, np.inf), runs.steps)
