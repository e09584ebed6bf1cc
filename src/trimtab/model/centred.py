"""A problem in terms of the error e = x - goal, which is how learning and proof see it."""

from collections.abc import Callable, Iterable
from functools import cached_property, wraps
from typing import Any

import numpy as np

from ..core.arrays import Bools, Floats, frozen, named
from ..core.sampling import within
from ..core.slopes import PINPOINT, Local, Neighbourhood, above, middle, stacked
from ..core.symbols import Recorder, Symbol, build
from ..core.tape import Tape
from . import equilibrium
from .arguments import LARGEST
from .plant import Plant
from .riccati import Linear
from .uncertainty import Uncertainty


def _constant(method: Callable[[Any], Floats]) -> cached_property[Floats]:
    return cached_property(wraps(method)(lambda self: frozen(method(self))))


class Centred:
    """What follows from a problem's data: its boxes, its step and cost as tapes, and their expansions at the goal.

    `Problem` reads, checks and stores the data.
    """

    plant: Plant
    Q: Floats | Tape
    R: Floats
    N: Floats
    x_bounds: Floats
    u_bounds: Floats
    domain: Floats
    periodic: tuple[int, ...]
    goal: Floats
    trim: Floats
    uncertainty: Uncertainty | None
    rate_bounds: Floats | None = None
    constraints: Tape | None = None
    # These three differ only in a flat problem.
    constants = 0  # how many of the last states never move, and have no goal
    limiter: Tape | None = None  # from e and the law's input to one within the limits that depend on e
    target_doubt: Any = 0.0

    @property
    def rounding_level(self) -> Floats:
        sizes = equilibrium.term_sizes(self.plant.nominal, self.goal, self.trim, self.x_scale)
        return equilibrium.ROUNDING_LEVEL * sizes

    @property
    def disturbances(self) -> tuple[Floats, Floats, Floats]:
        """The uncertainty's bounds on each step, reading and input, or zeros."""
        if bounds := self.uncertainty:
            return bounds.per_step, bounds.measurement, bounds.actuator
        return np.zeros(len(self.goal)), np.zeros(len(self.plant.outputs)), np.zeros(len(self.trim))

    @property
    def order(self) -> int:
        """How many states move."""
        return len(self.goal) - self.constants

    def named_constants(self, errors: Floats) -> str:
        return named(self.plant.states[self.order :], self.goal[self.order :] + errors)

    @_constant
    def widths(self) -> Floats:
        """Of a box that holds the region, for each state that moves. A flat box may be wider than it needs to be."""
        return 2 * self.x_scale[: self.order]

    @_constant
    def clipping(self) -> Floats:
        """The input limits, but for those that `limiter` keeps."""
        return self.u_bounds

    @_constant
    def input_steps(self) -> Floats:
        """The most that each input may fall and rise in a sample, rounded inward."""
        rates = np.tile([-np.inf, np.inf], (len(self.trim), 1)) if self.rate_bounds is None else self.rate_bounds
        return rates * (self.plant.dt or 1.0) * (1 - 2.0**-50)

    def allows(self, e: Floats) -> Bools:
        """Which rows keep the state limits and the constraints."""
        inside = within(e, self.limits)
        return inside & (self.constraints(self.goal + e) <= 0).all(axis=1) if self.constraints else inside

    @_constant
    def period(self) -> Floats:
        """Each state's period, or 0."""
        return np.isin(range(len(self.goal)), self.periodic) * np.diff(self.domain)[:, 0]

    @_constant
    def box(self) -> Floats:
        """The domain in terms of e. A periodic state wraps opposite the goal."""
        seams = np.outer(self.period, [-0.5, 0.5])
        return np.where(self.period[:, None] > 0, seams, self.domain - self.goal[:, None])

    @_constant
    def limits(self) -> Floats:
        """The state limits in terms of e."""
        return np.where(self.period[:, None] > 0, [-np.inf, np.inf], self.x_bounds - self.goal[:, None])

    @_constant
    def x_scale(self) -> Floats:
        return np.diff(self.domain)[:, 0] / 2

    @_constant
    def opposites(self) -> Floats:
        """The errors that are 0 but for one periodic state half a turn away, such as a pendulum hanging at rest."""
        return -np.diag(self.period / 2)[list(self.periodic)]

    @_constant
    def error_doubt(self) -> Floats:
        """A bound on the rounding in `error`, besides that which is relative to its result."""
        return 2.0**-48 * np.where(self.period > 0, self.period + np.abs(self.goal), 0) + self.target_doubt

    @_constant
    def input_box(self) -> Floats:
        """The input limits, or on an open side, the trim give or take its own size and 1."""
        return np.where(
            np.abs(self.u_bounds) < LARGEST,
            self.u_bounds,
            self.trim[:, None] + np.outer(1 + np.abs(self.trim), [-1, 1]),
        )

    @property
    def input_scale(self) -> Floats:
        return np.diff(self.input_box)[:, 0] / 2

    @_constant
    def _scale(self) -> Floats:
        return np.r_[self.x_scale, self.input_scale]

    @cached_property
    def _at_goal(self) -> tuple[list[Any], Floats]:
        near, n = Neighbourhood(len(self._scale), PINPOINT), len(self.goal)
        point = near.about(np.r_[0 * self.goal, self.trim], self._scale)
        after = self.enclose_step(near, point[:n], point[n:])
        return [e.centre for e in after], middle(stacked([e.slope for e in after])) / self._scale

    def enclose_step(self, near: Neighbourhood, e: list[Local], u: list[Local]) -> list[Local]:
        for _ in range(self.plant.substeps or 1):
            e = near.enclose(self.motion, e + u)
        return e

    @_constant
    def residual(self) -> Floats:
        """A bound on |step(goal, trim) - goal|, which the certified model subtracts at each step unless it `drifts`."""
        return 0 * self._goal_step if self.drifts else self._goal_step

    @property
    def drifts(self) -> bool:
        """Whether the goal is not shown to be an equilibrium, to rounding, for all of the constants at once."""
        return bool(self.constants) and not (self._goal_step <= self.rounding_level).all()

    @_constant
    def _goal_step(self) -> Floats:
        if not self.constants:
            return np.array([above(abs(drift)) for drift in self._at_goal[0]])
        near = Neighbourhood(1, 0.0)
        e = self.goal_for(near, self.box[self.order :])
        after = self.enclose_step(near, e, [near.affine(float(u), [0]) for u in self.trim])
        return np.r_[[above(abs(x.centre)) for x in after[: self.order]], np.zeros(self.constants)]

    def goal_for(self, near: Neighbourhood, constants: Floats) -> list[Local]:
        """e at the goal, for each value of the constants' errors in this box."""
        outward = constants + np.abs(constants).max(axis=1, keepdims=True) * [-(2.0**-50), 2.0**-50]
        return [near.anywhere_in(low, high) for low, high in np.r_[np.zeros((self.order, 2)), outward].tolist()]

    @property
    def linearisation(self) -> tuple[Floats, Floats]:
        """The sampled model's A and B at the goal."""
        slope, order = self._at_goal[1], self.order
        return slope[:order, :order].copy(), slope[:order, len(self.goal) :].copy()

    @property
    def linear(self) -> Linear:
        """Of the states that move."""
        kept = np.r_[: self.order, len(self.goal) : len(self._scale)]
        joint = self.quadratic_cost[np.ix_(kept, kept)]
        return Linear(*self.linearisation, joint, self.x_scale[: self.order], self.plant.states[: self.order])

    def linear_at(self, constants: Floats) -> list[Linear]:
        """For rows of the constants' errors, by differences."""
        order, n, linear = self.order, len(self.goal), self.linear
        nudges = np.delete(np.diag(1e-6 * self._scale), slice(order, n), axis=0)
        centres = np.r_[self.goal, self.trim] + np.pad(constants, ((0, 0), (order, len(self.trim))))
        points = (centres[:, None, None] + np.array([nudges, -nudges])).reshape(-1, len(self._scale))
        up, down = self.plant.advance(points[:, :n], points[:, n:]).reshape(len(centres), 2, -1, n).swapaxes(0, 1)
        slopes = (up - down).mT[:, :order] / (2 * nudges.sum(axis=1))
        return [linear._replace(a=slope[:, :order], b=slope[:, order:]) for slope in slopes]

    @cached_property
    def _cost_at_goal(self) -> Any:
        near = Neighbourhood(len(self._scale), PINPOINT, second_order=True)
        return near.enclose(self.cost, near.about(np.r_[0 * self.goal, self.trim], self._scale))[0]

    @cached_property
    def cost_residual(self) -> float:
        """The most, in the box, of the constant and linear terms that rounding leaves in a function Q."""
        cost = self._cost_at_goal
        return above(sum((2 * abs(entry) for entry in cost.gradient.entries()), abs(cost.centre)))

    @_constant
    def quadratic_cost(self) -> Floats:
        """[[Q, N], [N', R]], with a function Q replaced by its quadratic part at the goal."""
        if not isinstance(self.Q, Tape):
            return np.block([[self.Q, self.N], [self.N.T, self.R]])
        curvature = middle(self._cost_at_goal.curvature) / np.outer(self._scale, self._scale)
        return (curvature + curvature.T) / 2

    @cached_property
    def motion(self) -> Tape:
        """(e, u) to e, over one of the plant's substeps."""

        def body(recorder: Recorder, inputs: list[Symbol]) -> Any:
            after = recorder.inline(self.plant.nominal.substep, self._absolute(inputs) + inputs[len(self.goal) :])
            return [x - goal for x, goal in zip(after, self.goal, strict=True)]

        return build(len(self._scale), body)

    @cached_property
    def cost(self) -> Tape:
        """(e, u) to the stage cost."""

        def body(recorder: Recorder, inputs: list[Symbol]) -> Any:
            n = len(self.goal)
            z = inputs[:n] + [u - trim for u, trim in zip(inputs[n:], self.trim, strict=True)]
            terms = recorder.inline(self.Q, self._absolute(inputs)) if isinstance(self.Q, Tape) else []
            joint = np.block([[np.zeros((n, n)) if terms else self.Q, self.N], [self.N.T, self.R]])
            weights = [1.0] * len(terms)
            for i, j in np.argwhere(np.triu(joint)):
                terms.append(z[i] * z[j])
                weights.append(joint[i, j] * (1 if i == j else 2))
            return [recorder.linear(weights, terms)]

        return build(len(self._scale), body)

    @cached_property
    def guarded_cost(self) -> Tape:
        """`cost`, but undefined where a constraint is broken. So whatever bounds it proves them too."""

        def body(recorder: Recorder, inputs: list[Symbol]) -> Any:
            assert self.constraints
            guards = [(-g).apply("sqrt") for g in recorder.inline(self.constraints, self._absolute(inputs))]
            return [recorder.linear([1] + [0] * len(guards), recorder.inline(self.cost, inputs) + guards)]

        return build(len(self._scale), body) if self.constraints else self.cost

    def of_error(self, of_state: Tape) -> Tape:
        """A tape of x as one of e."""
        return build(len(self.goal), lambda recorder, e: recorder.inline(of_state, self._absolute(e)))

    def _absolute(self, inputs: list[Symbol]) -> list[Symbol]:
        return [e + goal for e, goal in zip(inputs, self.goal, strict=False)]

    @cached_property
    def _wrapping(self) -> tuple[list[float], list[float]]:
        return self.goal.tolist(), self.period.tolist()

    def error_terms(self, x: Iterable[Any], origin: list[Any] | None = None) -> list[Any]:
        """x - goal state by state, for floats or columns. A periodic one is wrapped to within half a period."""
        goals, periods = self._wrapping
        return [
            s - goal - period * (((s - goal) / period + 0.5) // 1) if period else s - goal
            for s, goal, period in zip(x, origin or goals, periods, strict=True)
        ]

    @np.errstate(all="ignore")
    def error(self, x: Floats, origin: list[Any] | None = None) -> Floats:
        """`error_terms` for one state or for rows. fmod is exact, so it is accurate however many turns away x is."""
        reduced = (np.fmod(s, period) if period else s for s, period in zip(x.T, self._wrapping[1], strict=True))
        return np.array(self.error_terms(reduced, origin)).T
