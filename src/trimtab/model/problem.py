"""A plant with its cost, limits and goal."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from functools import cached_property, partial, wraps
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ..core.algebra import with_last_fixed
from ..core.arrays import Bools, Floats, frozen, named, vector
from ..core.errors import ProblemError
from ..core.sampling import spread, within
from ..core.slopes import PINPOINT, Local, Neighbourhood, above, middle, stacked
from ..core.symbols import Recorder, Symbol, build
from ..core.tape import Tape
from ..core.tracing import compare, trace
from . import arguments, checks, equilibrium
from .arguments import LARGEST
from .extension import Extension
from .flat import Flattening
from .integration import with_enough_substeps
from .integrators import Integrators, integrators
from .observer import Observer
from .observer import observer as designed_observer
from .plant import Plant, Ranges
from .riccati import Linear
from .schedule import TOO_FAR, Constants, Schedule
from .shown import Shown
from .uncertainty import Uncertainty, spelled_out

_CHECKED_POINTS = 2048


def _constant(method: Callable[[Any], Floats]) -> cached_property[Floats]:
    return cached_property(wraps(method)(lambda self: frozen(method(self))))


class Problem(Shown):
    """Bring `plant` to `goal` within the limits, at least total cost.

    A step costs e'Qe + v'Rv + 2e'Nv, with e = x - goal and v = u - trim; there is no factor dt. `Q` and `R`
    are scalars, diagonals or matrices, and `Q` may be a function of x in place of e'Qe. Bounds are one
    (low, high) a variable. `domain` is the finite box to learn and prove on, by default `x_bounds`. `goal`
    defaults to 0, and `trim`, the input that holds it, is found. `periodic` states, by name or index, wrap
    round their bounds. With an `uncertainty`, `design` trains for it and certificates hold under it.

    `setpoints`, {name: (low, high)}, move the goal at run time: `goal` is then a function of them, and of p if it
    takes a second argument. `rate_bounds` limit each input's change per unit of time, and `constraints(x)` <= 0 are
    more state limits. States named in `integrate` get integral action. `observer`, a gain or a function
    (estimate, y, u) -> estimate, replaces the one that is designed for a plant with `measure`.

    Learning and proof work on `known` and `flat`, in which the memory and the constants are more states. On any other
    problem, `motion`, `linear` and the like are about the plant alone, with its parameters mid-range.
    """

    schedule: Schedule | None = None
    rate_bounds: Floats | None = None
    constraints: Tape | None = None
    integrators: Integrators | None = None
    observer: Observer | None = None
    # These four differ only in a flat problem.
    constants = 0  # how many of the last states never move, and have no goal
    limiter: Tape | None = None  # from e and the law's input to one within the limits that depend on e
    target_doubt: Any = 0.0
    finer: Callable[[], Plant | None] | None = None

    def __init__(
        self,
        plant: Plant,
        *,
        Q: ArrayLike | Callable[..., Any],
        R: ArrayLike,
        x_bounds: ArrayLike,
        u_bounds: ArrayLike,
        N: ArrayLike | None = None,
        goal: ArrayLike | Callable[..., Any] | None = None,
        trim: ArrayLike | Callable[..., Any] | None = None,
        periodic: Sequence[str | int] = (),
        domain: ArrayLike | None = None,
        uncertainty: Uncertainty | None = None,
        setpoints: Ranges | None = None,
        rate_bounds: ArrayLike | None = None,
        constraints: Callable[..., Any] | None = None,
        integrate: Any = (),
        observer: ArrayLike | Callable[..., Any] | None = None,
    ) -> None:
        if not isinstance(plant, Plant):
            raise ProblemError("plant must be a Plant: wrap the function with Plant.continuous or Plant.discrete.")
        n, m = len(plant.states), len(plant.inputs)
        self.plant = plant
        self.Q: Floats | Tape = trace(Q, (n,), 1, "Q") if callable(Q) else arguments.weight(Q, n, "Q", definite=False)
        self.R = arguments.weight(R, m, "R", definite=True)
        self.N = np.zeros((n, m)) if N is None else arguments.finite_matrix(N, n, m, "N")
        self.x_bounds = arguments.bounds(x_bounds, plant.states, "x_bounds")
        self.u_bounds = arguments.bounds(u_bounds, plant.inputs, "u_bounds")
        self.domain = self.x_bounds if domain is None else arguments.bounds(domain, plant.states, "domain")
        self.periodic = tuple(sorted(arguments.state_indexes(periodic, plant.states, "periodic")))
        self.uncertainty = spelled_out(uncertainty, n, len(plant.outputs), m)
        self.rate_bounds = None if rate_bounds is None else arguments.rates(rate_bounds, plant.inputs)
        self.constraints = None if constraints is None else trace(constraints, (n,), None, "constraints")
        constants = Constants.of(plant, setpoints)
        goal_of, trim_of = constants.goal(goal), constants.recorded(trim, m, "trim") if callable(trim) else None
        goal = constants.middle_of(goal_of, "the goal") if goal_of else goal
        self.goal = np.zeros(n) if goal is None else vector(goal, n, "goal")
        checks.check_boxes(self)
        trim = constants.middle_of(trim_of, "the trim") if trim_of else trim
        given = None if trim is None else vector(trim, m, "trim")
        self.trim = equilibrium.find_trim(plant.nominal, self.goal, given, self.u_bounds, self.x_scale)

        points = self.checked_points
        plant.check_recording(points)
        for name, function, tape in ("Q", Q, self.Q), ("constraints", constraints, self.constraints):
            if callable(function) and isinstance(tape, Tape):
                compare(tape, function, (n,), points[:, :n], name)
        checks.check_invertible(plant, points, np.r_[self.goal, self.trim, plant.parameter_bounds.mean(axis=1)])
        for index in self.periodic:
            checks.check_periodic(plant, index, self.domain, self.goal, points)
        self.plant = self.integrated(plant)
        checks.check_residual(self)
        checks.check_cost(self, points[:, :n])
        self.schedule = constants.schedule(self, goal_of, trim_of)
        self.integrators, self.observer = integrators(self, integrate), designed_observer(self, observer)
        checks.check_extension(self)
        self._freeze()

    STORED = (
        *("plant", "Q", "R", "N", "x_bounds", "u_bounds", "domain", "periodic", "goal", "trim", "uncertainty"),
        *("schedule", "rate_bounds", "constraints", "integrators", "observer"),
    )

    @classmethod
    def restore(cls, **stored: Any) -> Problem:
        """A problem that was checked before it was saved."""
        problem = cls.__new__(cls)
        vars(problem).update(stored)
        problem._freeze()
        return problem

    def changed(self, **changes: Any) -> Problem:
        """A copy, with no checks."""
        return Problem.restore(**{name: getattr(self, name) for name in self.STORED} | changes)

    def check_restored(self) -> None:
        """Raise if a claim about this problem would not mean what it says. It may have come from a changed file."""
        for name, matrix in ("Q", self.Q), ("R", self.R):
            if not isinstance(matrix, Tape):
                arguments.weight(matrix, len(matrix), name, definite=name == "R")
        checks.check_boxes(self)
        checks.check_residual(self)
        checks.check_cost(self, self.checked_points[:, : len(self.goal)])
        checks.check_extension(self)

    def __reduce__(self) -> Any:
        if self.finer:
            raise TypeError("A flat problem cannot be copied. Copy the one that it came from.")
        return partial(Problem.restore, **{name: getattr(self, name) for name in self.STORED}), ()

    @cached_property
    def extension(self) -> Extension:
        return Extension(self)

    @cached_property
    def known(self) -> Problem:
        """The flat problem that the law is learned on, in which it reads the true state. It may be this one."""
        extended = self.schedule or self.extension.memory
        return Problem.restore(**Flattening(self, observed=False).fields()) if extended else self

    @cached_property
    def flat(self) -> Problem:
        """The one that is proved: `known`, with the observer in the loop."""
        return Problem.restore(**Flattening(self, observed=True).fields()) if self.observer else self.known

    def at(self, p: Any = None, *, setpoint: Any = None) -> Problem:
        """The problem for these parameters and setpoints alone."""
        constants, n = self.extension.one_constants(p, setpoint), len(self.goal)
        targets, p = self.extension.targets_at(np.array([constants]))[0], constants[: len(self.plant.parameters)]
        observer = self.observer and self.observer._replace(step=with_last_fixed(self.observer.step, p))
        plant, goal, trim = self.plant.at(p), targets[:n], targets[n:]
        with suppress(ProblemError):  # a fitted trim is only close, and an ordinary problem's must be exact
            exact = equilibrium.find_trim(plant, goal, None, self.u_bounds, self.x_scale, trim)
            trim = exact if (np.abs(exact - trim) <= 2 * TOO_FAR * self.input_scale).all() else trim
        return self.changed(plant=plant, goal=goal, trim=trim, schedule=None, observer=observer)

    def _freeze(self) -> None:
        for value in vars(self).values():
            if isinstance(value, np.ndarray):
                frozen(value)
        self._frozen = True

    def __setattr__(self, name: str, value: Any) -> None:
        if hasattr(self, "_frozen"):
            raise AttributeError(f"A Problem cannot be changed. Make a new one with the new {name}.")
        super().__setattr__(name, value)

    def integrated(self, plant: Plant) -> Plant:
        """The plant, with its substeps chosen or checked for this problem's box."""
        slope = equilibrium.jacobian(plant.nominal, self.goal, self.trim, self._scale)
        return with_enough_substeps(plant, slope, self.checked_points, self._scale, self.limits + self.goal[:, None])

    @property
    def checked_points(self) -> Floats:
        """Rows of (x, u, p)."""
        return spread(np.r_[self.domain, self.input_box, self.plant.parameter_bounds], _CHECKED_POINTS)

    @cached_property
    def finer_plant(self) -> Plant | None:
        """With four times the substeps, if it has any."""
        if self.finer:
            return self.finer()
        return self.plant.refined if self.plant.is_continuous else None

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

    def __repr__(self) -> str:
        plant = self.plant
        return f"<Problem: goal {named(plant.states, self.goal)}; trim {named(plant.inputs, self.trim)}>"


def check_problem(problem: Any) -> None:
    if not isinstance(problem, Problem):
        raise ProblemError(f"Expected a Problem, not {problem!r:.80}.")
