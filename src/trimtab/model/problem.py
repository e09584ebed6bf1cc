"""A plant with its cost, limits and goal."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from functools import cached_property, partial, wraps
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ..core.arrays import Floats, frozen, named, vector
from ..core.errors import ProblemError
from ..core.sampling import spread
from ..core.slopes import Local, Neighbourhood, above, middle, stacked
from ..core.symbols import Recorder, Symbol, build
from ..core.tape import Tape
from ..core.tracing import compare, trace
from . import arguments, checks, equilibrium
from .integration import with_enough_substeps
from .plant import Plant
from .shown import Shown
from .uncertainty import Uncertainty, spelled_out

_CHECKED_POINTS = 2048
_LARGEST = 1e30


def _constant(method: Callable[[Any], Floats]) -> cached_property[Floats]:
    return cached_property(wraps(method)(lambda self: frozen(method(self))))


class Problem(Shown):
    """Bring `plant` to `goal` within the limits, at least total cost.

    A step costs e'Qe + v'Rv + 2e'Nv, with e = x - goal and v = u - trim; there is no factor dt. `Q` and `R`
    are scalars, diagonals or matrices, and `Q` may be a function of x in place of e'Qe. Bounds are one
    (low, high) a variable. `domain` is the finite box to learn and prove on, by default `x_bounds`. `goal`
    defaults to 0, and `trim`, the input that holds it, is found. `periodic` states, by name or index, wrap
    round their bounds. With an `uncertainty`, `design` trains for it and certificates hold under it.
    """

    def __init__(
        self,
        plant: Plant,
        *,
        Q: ArrayLike | Callable[..., Any],
        R: ArrayLike,
        x_bounds: ArrayLike,
        u_bounds: ArrayLike,
        N: ArrayLike | None = None,
        goal: ArrayLike | None = None,
        trim: ArrayLike | None = None,
        periodic: Sequence[str | int] = (),
        domain: ArrayLike | None = None,
        uncertainty: Uncertainty | None = None,
    ) -> None:
        if not isinstance(plant, Plant):
            raise ProblemError("plant must be a Plant: wrap the function with Plant.continuous or Plant.discrete.")
        n, m = len(plant.states), len(plant.inputs)
        self.plant = plant
        self.Q: Floats | Tape = trace(Q, (n,), 1, "Q") if callable(Q) else arguments.weight(Q, n, "Q", definite=False)
        self.R = arguments.weight(R, m, "R", definite=True)
        self.N = arguments.cross_weight(N, n, m)
        self.x_bounds = arguments.bounds(x_bounds, plant.states, "x_bounds")
        self.u_bounds = arguments.bounds(u_bounds, plant.inputs, "u_bounds")
        self.domain = self.x_bounds if domain is None else arguments.bounds(domain, plant.states, "domain")
        self.periodic = arguments.state_indexes(periodic, plant.states)
        self.goal = np.zeros(n) if goal is None else vector(goal, n, "goal")
        self.uncertainty = spelled_out(uncertainty, n, m)
        self._check_boxes()
        given = None if trim is None else vector(trim, m, "trim")
        self.trim = equilibrium.find_trim(plant, self.goal, given, self.u_bounds, self.x_scale)

        points = self._points
        plant.check_recording(points)
        if callable(Q) and isinstance(self.Q, Tape):
            compare(self.Q, Q, (n,), points[:, :n], "Q")
        checks.check_invertible(plant, points, np.r_[self.goal, self.trim])
        for index in self.periodic:
            checks.check_periodic(plant, index, self.domain, self.goal, points)
        self.plant = self.integrated(plant)
        self._check_residual()
        self._check_cost(points[:, :n])
        self._freeze()

    STORED = ("plant", "Q", "R", "N", "x_bounds", "u_bounds", "domain", "periodic", "goal", "trim", "uncertainty")

    @classmethod
    def restore(cls, **stored: Any) -> Problem:
        """A problem that was checked before it was saved."""
        problem = cls.__new__(cls)
        vars(problem).update({name: stored[name] for name in cls.STORED})
        problem._freeze()
        return problem

    def check_restored(self) -> None:
        """Raise if a claim about this problem would not mean what it says. It may have come from a changed file."""
        for name, matrix in ("Q", self.Q), ("R", self.R):
            if not isinstance(matrix, Tape):
                arguments.weight(matrix, len(matrix), name, definite=name == "R")
        self._check_boxes()
        self._check_residual()
        self._check_cost(self._points[:, : len(self.goal)])

    def __reduce__(self) -> Any:
        return partial(Problem.restore, **{name: getattr(self, name) for name in self.STORED}), ()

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
        slope = equilibrium.jacobian(plant, self.goal, self.trim, self._scale)
        return with_enough_substeps(plant, slope, self._points, self._scale, self.limits + self.goal[:, None])

    @property
    def _points(self) -> Floats:
        return spread(np.r_[self.domain, self._input_box], _CHECKED_POINTS)

    def _check_boxes(self) -> None:
        for i, name in enumerate(self.plant.states):
            (low, high), (floor, ceiling) = self.domain[i], self.x_bounds[i]
            if max(-low, high) > _LARGEST:
                raise ProblemError(f"{name} is unbounded. Pass domain=, a finite box to learn and prove on.")
            if low < floor or high > ceiling:
                raise ProblemError(f"The domain of {name}, ({low:g}, {high:g}), goes outside its x_bounds.")
            if i in self.periodic:
                if (low, high) != (floor, ceiling):
                    raise ProblemError(f"{name} is periodic, so its x_bounds and domain must both be one period.")
                if not low <= self.goal[i] <= high:
                    raise ProblemError(f"The goal has {name} = {self.goal[i]:g}, outside ({low:g}, {high:g}).")
            elif not low < self.goal[i] < high:
                raise ProblemError(
                    f"The goal has {name} = {self.goal[i]:g}, which is not strictly inside its limits "
                    f"({low:g}, {high:g}). Pass goal=, or widen the bounds."
                )

    def _check_residual(self) -> None:
        level = equilibrium.ROUNDING_LEVEL * equilibrium.term_sizes(self.plant, self.goal, self.trim, self.x_scale)
        if not (self.residual <= level).all():
            raise ProblemError(
                "The goal is not an equilibrium of the sampled model, even to rounding: a step may move it by "
                f"{named(self.plant.states, self.residual)}."
            )

    def _check_cost(self, states: Floats) -> None:
        """The least stage cost over all inputs must not be negative."""
        if isinstance(self.Q, Tape):
            costs = self.Q(states)[:, 0]
            size = np.median(np.nan_to_num(np.abs(costs))) + 1e-300
            if (wrong := ~(costs >= -1e-9 * size)).any():
                at = int(wrong.argmax())
                raise ProblemError(f"Q must not be negative, but is {costs[at]:.4g} at {states[at].tolist()}.")
            if not self.cost_residual <= 1e-11 * size or not np.isfinite(self.quadratic_cost).all():
                raise ProblemError(
                    "Q must be 0 at the goal, and grow no faster than a quadratic near it. It is a function "
                    f"of x, not of x - goal, and gives {self.Q(self.goal[None])[0, 0]:.4g} there."
                )
        if self.N.any() and arguments.least_eigenvalue(self.quadratic_cost) < -arguments.ROUNDING:
            raise ProblemError("N is too large: the joint cost [[Q, N], [N', R]] is indefinite.")

    @property
    def disturbances(self) -> tuple[Floats, Floats, Floats]:
        """The uncertainty's bounds on each step, reading and input, or zeros."""
        if bounds := self.uncertainty:
            return bounds.per_step, bounds.measurement, bounds.actuator
        return np.zeros(len(self.goal)), np.zeros(len(self.goal)), np.zeros(len(self.trim))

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
        return 2.0**-48 * np.where(self.period > 0, self.period + np.abs(self.goal), 0)

    @_constant
    def _input_box(self) -> Floats:
        """The input limits, or on an open side, the trim give or take its own size and 1."""
        return np.where(
            np.abs(self.u_bounds) < _LARGEST,
            self.u_bounds,
            self.trim[:, None] + np.outer(1 + np.abs(self.trim), [-1, 1]),
        )

    @property
    def input_scale(self) -> Floats:
        return np.diff(self._input_box)[:, 0] / 2

    @_constant
    def _scale(self) -> Floats:
        return np.r_[self.x_scale, self.input_scale]

    @cached_property
    def _at_goal(self) -> tuple[list[Any], Floats]:
        near, n = Neighbourhood(len(self._scale), 2.0**-40), len(self.goal)
        point = near.about(np.r_[0 * self.goal, self.trim], self._scale)
        after = self.enclose_step(near, point[:n], point[n:])
        return [e.centre for e in after], middle(stacked([e.slope for e in after])) / self._scale

    def enclose_step(self, near: Neighbourhood, e: list[Local], u: list[Local]) -> list[Local]:
        for _ in range(self.plant.substeps or 1):
            e = near.enclose(self.motion, e + u)
        return e

    @_constant
    def residual(self) -> Floats:
        """A bound on |step(goal, trim) - goal|, which the certified model subtracts at each step."""
        return np.array([above(abs(drift)) for drift in self._at_goal[0]])

    @property
    def linearisation(self) -> tuple[Floats, Floats]:
        """The sampled model's A and B at the goal."""
        slope, n = self._at_goal[1], len(self.goal)
        return slope[:, :n].copy(), slope[:, n:].copy()

    @cached_property
    def _cost_at_goal(self) -> Any:
        near = Neighbourhood(len(self._scale), 2.0**-40, second_order=True)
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
            after = recorder.inline(self.plant.substep, self._absolute(inputs) + inputs[len(self.goal) :])
            return [x - goal for x, goal in zip(after, self.goal, strict=True)]

        return build(self.plant.tape.inputs, body)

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

        return build(self.plant.tape.inputs, body)

    def of_error(self, of_state: Tape) -> Tape:
        """A tape of x as one of e."""
        return build(len(self.goal), lambda recorder, e: recorder.inline(of_state, self._absolute(e)))

    def _absolute(self, inputs: list[Symbol]) -> list[Symbol]:
        return [e + goal for e, goal in zip(inputs, self.goal, strict=False)]

    @cached_property
    def _wrapping(self) -> list[tuple[float, float]]:
        return list(zip(self.goal.tolist(), self.period.tolist(), strict=True))

    def error_terms(self, x: Iterable[Any]) -> list[Any]:
        """x - goal state by state, for floats or columns. A periodic one is wrapped to within half a period."""
        return [
            s - goal - period * (((s - goal) / period + 0.5) // 1) if period else s - goal
            for s, (goal, period) in zip(x, self._wrapping, strict=True)
        ]

    @np.errstate(all="ignore")
    def error(self, x: Floats) -> Floats:
        """`error_terms` for one state or for rows. fmod is exact, so it is accurate however many turns away x is."""
        reduced = (np.fmod(s, period) if period else s for s, (_, period) in zip(x.T, self._wrapping, strict=True))
        return np.array(self.error_terms(reduced)).T

    def __repr__(self) -> str:
        plant = self.plant
        return f"<Problem: goal {named(plant.states, self.goal)}; trim {named(plant.inputs, self.trim)}>"
