"""A plant with its cost, limits and goal."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cached_property, partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ..core.algebra import with_last_fixed
from ..core.arrays import Floats, frozen, named, vector
from ..core.errors import ProblemError
from ..core.sampling import spread
from ..core.tape import Tape
from ..core.tracing import compare, trace
from . import arguments, checks, equilibrium
from .centred import Centred
from .extension import Extension
from .flat import Flattening
from .integration import with_enough_substeps
from .integrators import Integrators, integrators
from .observer import Observer
from .observer import observer as designed_observer
from .plant import Plant, Ranges
from .schedule import TOO_FAR, Constants, Schedule
from .shown import Shown
from .uncertainty import Uncertainty, spelled_out

_CHECKED_POINTS = 2048


class Problem(Centred, Shown):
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
    integrators: Integrators | None = None
    observer: Observer | None = None
    finer: Callable[[], Plant | None] | None = None  # only a flat problem has one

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
        self.Q = trace(Q, (n,), 1, "Q") if callable(Q) else arguments.weight(Q, n, "Q", definite=False)
        self.R = arguments.weight(R, m, "R", definite=True)
        self.N = np.zeros((n, m)) if N is None else arguments.finite_matrix(N, n, m, "N")
        self.x_bounds = arguments.bounds(x_bounds, plant.states, "x_bounds")
        self.u_bounds = arguments.bounds(u_bounds, plant.inputs, "u_bounds")
        self.domain = self.x_bounds if domain is None else arguments.bounds(domain, plant.states, "domain")
        self.periodic = tuple(sorted(arguments.state_indexes(periodic, plant.states, "periodic")))
        self.uncertainty = spelled_out(uncertainty, n, len(plant.outputs), m)
        self.rate_bounds = None if rate_bounds is None else arguments.rates(rate_bounds, plant.inputs)
        if constraints is not None and (recorded := trace(constraints, (n,), None, "constraints")).outputs:
            self.constraints = recorded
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

    def __repr__(self) -> str:
        plant = self.plant
        return f"<Problem: goal {named(plant.states, self.goal)}; trim {named(plant.inputs, self.trim)}>"


def check_problem(problem: Any) -> None:
    if not isinstance(problem, Problem):
        raise ProblemError(f"Expected a Problem, not {problem!r:.80}.")
