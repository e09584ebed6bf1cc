"""The problem as learning sees it, and the Bellman backup that every method and critic uses.

States z are errors in half-widths of the box, inputs v are scaled offsets from the trim, and a typical
cost is 1. The batch is the last axis. Each function takes an array namespace, NumPy's or JAX's.
"""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from ..core.arrays import Floats
from ..core.sampling import spread
from ..core.symbols import Symbol
from ..core.tape import Tape
from ..model.controller import Controller
from ..model.evaluation import costs
from ..model.local import local_loop
from ..model.problem import Problem
from .lqr import regulator, scheduled

_FAILURE = 4.0  # times the largest LQR cost in the box
_FAILURE_OVER_RUNS = 10.0
_MARGIN = 0.2  # of the softness: how far inside a limit the fall-off begins


@dataclass(frozen=True)
class System:
    """Vectors are columns. The tapes fix the compiled code; all the numbers are its arguments."""

    substep: Tape = field(metadata={"static": True})
    repeats: int = field(metadata={"static": True})
    stride: int = field(metadata={"static": True})  # samples for which a step holds its input
    periodic: tuple[int, ...] = field(metadata={"static": True})
    state_cost: Tape | None = field(metadata={"static": True})  # a function Q
    constraints: Tape | None = field(metadata={"static": True})
    limiter: Tape | None = field(metadata={"static": True})
    order: int = field(metadata={"static": True})  # how many states move. The rest are constants
    goal: Any
    trim: Any
    x_scale: Any
    u_scale: Any
    unit: Any  # of cost
    weights: Any  # of the stage cost's quadratic terms in (z, v)
    box: Any  # these three have a row of lows, then a row of highs
    limits: Any
    input_limits: Any
    constraint_scale: Any
    gain: Any  # LQR's
    gain_changes: Any  # with the constants
    factor: Any  # |factor @ z|^2 is LQR's cost
    failure: Any  # the cost of breaking a limit or never coming home, and so the most that V can be

    @staticmethod
    def of(problem: Problem) -> "System":
        assert problem.known is problem
        (gain, _, changes), x_scale, n = regulator(problem), problem.x_scale, len(problem.goal)
        local, errors = local_loop(problem.linear, gain[:, : problem.order], 1e-3), spread(problem.box, 2048)
        assert local is not None
        factor = np.pad(local.factor, (0, problem.constants))
        linear = ((errors @ factor.T) ** 2).sum(axis=1)
        margins = np.nan_to_num(problem.constraints(problem.goal + errors)) if problem.constraints else errors
        unit, used = linear.mean(), np.abs(gain) @ x_scale
        worth = np.sqrt(unit / np.diag(problem.R))
        u_scale = np.minimum(np.diff(problem.u_bounds)[:, 0] / 2, np.where(used > 1e-6 * worth, used, worth))
        scale, weights = np.r_[x_scale, u_scale], problem.quadratic_cost.copy()
        if isinstance(problem.Q, Tape):
            weights[:n, :n] = 0
        return System(
            substep=problem.plant.substep,
            repeats=problem.plant.substeps or 1,
            stride=1,
            periodic=problem.periodic,
            state_cost=problem.Q if isinstance(problem.Q, Tape) else None,
            constraints=problem.constraints,
            limiter=problem.limiter,
            order=problem.order,
            goal=problem.goal[:, None],
            trim=problem.trim[:, None],
            x_scale=x_scale[:, None],
            u_scale=u_scale[:, None],
            unit=unit,
            weights=weights * np.outer(scale, scale) / unit,
            box=(problem.box.T / x_scale)[..., None],
            limits=(problem.limits.T / x_scale)[..., None],
            input_limits=((problem.u_bounds.T - problem.trim) / u_scale)[..., None],
            constraint_scale=np.diff(np.quantile(margins, [0.25, 0.75], axis=0), axis=0).T + 1e-30,
            gain=gain * x_scale / u_scale[:, None],
            gain_changes=changes * x_scale / u_scale[:, None],
            factor=factor * x_scale / np.sqrt(unit),
            failure=_FAILURE * linear.max() / unit,
        )

    def above_costs_of(self, law: Controller) -> "System":
        """With failure far dearer than this law's runs, so that giving up is never the cheaper way.

        LQR's costs are not enough to go by: where the input saturates, the true ones can be far higher.
        """
        runs = costs(law, spread(law.problem.box, 128))
        dearest = np.quantile(np.r_[0, runs.cost[runs.home]], 0.95) / self.unit
        return replace(self, failure=np.maximum(self.failure, _FAILURE_OVER_RUNS * dearest))

    def errors(self, z: Floats) -> Floats:
        """As rows, in the user's units."""
        return (z * self.x_scale).T

    def scaled(self, e: Floats) -> Floats:
        return e.T / self.x_scale

    def moved(self, z: Any, v: Any, xp: Any) -> Any:
        """The next state, unwrapped. The plant runs in float64, since its goal may dwarf its box."""
        u = list(self.trim + self.u_scale * v)
        x = xp.repeated(lambda x: xp.run(self.substep, [*x, *u]), self.repeats, self.goal + self.x_scale * z)
        return ((x - self.goal) / self.x_scale).astype(z.dtype)

    def stage_cost(self, z: Any, v: Any, xp: Any) -> Any:
        both = xp.concatenate([z, v])
        cost = (both * (self.weights.astype(z.dtype) @ both)).sum(axis=0)
        if self.state_cost is None:
            return cost

        def own(system: System, z: Any, xp: Any) -> Any:
            assert system.state_cost is not None
            x = system.goal + system.x_scale * z
            return (xp.maximum(xp.run(system.state_cost, list(x)), 0) / system.unit).astype(z.dtype)

        return cost + xp.guarded(own)(self, z)[0]

    def transition(self, z: Any, v: Any, softness: Any, xp: Any) -> tuple[Any, Any, Any]:
        """The next state, the cost of the step, and the share of the run that survives the limits.

        The share falls off over a distance `softness`, so that a gradient can feel the limits coming.
        """
        n, v = len(z), self._limited(z, v, xp)
        after = xp.guarded(lambda system, both, xp: system.moved(both[:n], both[n:], xp))(self, xp.concatenate([z, v]))
        defined = xp.abs(after) < 1e6
        after = xp.where(defined, after, 0)
        if self.periodic:
            wraps = np.isin(range(n), self.periodic)[:, None]
            after = xp.where(wraps, after - 2 * xp.floor(after / 2 + 0.5), after)
        low, high = self.limits.astype(z.dtype)
        past = xp.maximum(after - high, low - after)
        if self.constraints:
            margins = xp.guarded(System._margins)(self, after)
            past = xp.concatenate([past, xp.where(xp.abs(margins) < 1e6, margins, 1e6)])
        past = xp.clip(past / softness + _MARGIN, 0, 1e6)
        survival = xp.where(defined.all(axis=0), 1 / (1 + (past * past).sum(axis=0)), 0)
        cost = self.stage_cost(z, v, xp)
        if self.stride > 1:  # the trapezoid rule over the samples in between
            cost = (self.stride + 1) / 2 * cost + (self.stride - 1) / 2 * self.stage_cost(after, v, xp)
        return after, cost, survival

    def _limited(self, z: Any, v: Any, xp: Any) -> Any:
        if self.limiter is None:
            return v
        u = xp.run(self.limiter, [*self.x_scale * z, *self.trim + self.u_scale * v])
        return ((u - self.trim) / self.u_scale).astype(v.dtype)

    def _margins(self, z: Any, xp: Any) -> Any:
        return (xp.run(self.constraints, list(self.goal + self.x_scale * z)) / self.constraint_scale).astype(z.dtype)

    def feedback(self, gain: Any, features: Any) -> Any:
        """K z, with K following the constants."""
        n = len(self.goal)
        product = gain @ features[:n]
        if self.order < n:
            product = product + scheduled(self.gain_changes.astype(gain.dtype), features[self.order : n], features)
        return product

    def backup(self, cost: Any, survival: Any, ahead: Any) -> Any:
        """The cost of a step, plus the value `ahead` of it."""
        return cost + survival * ahead + (1 - survival) * self.failure.astype(cost.dtype)

    def features(self, z: Any, xp: Any) -> Any:
        """z, with each periodic state as a sine in its place and a versine at the end: z itself near 0."""
        if not self.periodic:
            return z
        circles = {i: xp.circle(z[i]) for i in self.periodic}
        rows = [circles[i][0] / np.pi if i in circles else z[i] for i in range(len(z))]
        return xp.stack(rows + [(1 - cosine) / np.pi for _, cosine in circles.values()])

    def quadratic(self, factor: Any, features: Any) -> Any:
        """|factor @ z|^2 near the goal, and smooth and positive all round a periodic state."""
        n = len(factor)
        total = ((factor @ features[:n]) ** 2).sum(axis=0)
        for place, i in enumerate(self.periodic):
            total = total + (factor[:, i] ** 2).sum() * features[n + place] ** 2
        return total

    def symbolic(self, e: list[Symbol]) -> Any:
        """z for a tape's inputs, as one column that NumPy can work on."""
        return np.array([[error * (1 / scale)] for error, scale in zip(e, self.x_scale[:, 0], strict=True)])


class _NumPy:
    """NumPy, with the extras that the functions above ask of a namespace."""

    def __getattr__(self, name: str) -> Any:
        return getattr(np, name)

    @staticmethod
    def circle(half_turns: Any) -> tuple[Any, Any]:
        return np.sin(half_turns * np.pi), np.cos(half_turns * np.pi)

    @staticmethod
    def repeated(function: Any, times: int, value: Any) -> Any:
        for _ in range(times):
            value = function(value)
        return value

    @staticmethod
    def run(tape: Tape, inputs: list[Any]) -> Any:
        return tape.evaluate(inputs, np)

    def guarded(self, function: Any) -> Any:
        return lambda system, value: function(system, value, self)


NUMPY = _NumPy()
