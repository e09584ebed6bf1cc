"""A feedback law."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from ..core.arrays import Floats, named, positive, rows
from ..core.errors import ProblemError
from ..core.slopes import Local, Neighbourhood, middle, stacked
from ..core.stages import Staged
from ..core.tape import Tape
from .problem import Problem
from .shown import Shown

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class Iteration(NamedTuple):
    """Estimates for one iterate V_i and its law, from sampled states. None of them is a proof.

    docs/methods.md derives the limits and the regions.
    """

    change: float  # the largest relative change from V_{i-1}; NaN for the first
    error: float  # c: the largest |V_i - backup of V_{i-1}| / Q; NaN for the first
    error_limit: float  # a fixed or an evolving law is stable while c stays below this
    crude_limit_fixed: float
    crude_limit_evolving: float
    level_fixed: float  # {V_i <= level} is the estimated region of attraction of this law
    level_evolving: float  # {V_0 <= level} is that of the laws so far, applied in turn
    region_fixed: float  # the same two, as shares of the box
    region_evolving: float


@dataclass(frozen=True, eq=False, repr=False)
class Controller(Shown):
    """The law u = clip(trim + law(e) - law(0)), where e is x - goal, wrapped.

    It gives exactly the trim at the goal, and never passes an input limit.
    """

    problem: Problem
    law: Tape
    critic: Tape  # e to an estimate of the cost to go
    history: tuple[Iteration, ...] = ()  # a row for each iterate that led here

    @staticmethod
    def from_policy(
        problem: Problem,
        policy: Callable[..., Any],
        *,
        critic: Any = None,
        tolerance: float = 1e-9,
        seed: int = 0,
    ) -> Controller:
        """The user's own law u = policy(x), clipped to the input limits, with its cost fitted as `value`.

        The law is written like a plant. Its cost is summed until a step adds less than `tolerance` times a
        typical cost. Raises, saying why, if the law is not admissible.
        """
        from ..synthesis.solve import evaluate_policy

        return evaluate_policy(problem, policy, critic, positive(tolerance, "tolerance"), seed)

    def __call__(self, x: ArrayLike) -> Floats:
        """The input: shape (m,) for one state, (N, m) for a batch."""
        e = self._errors(x)
        return self.act_once(e) if isinstance(e, list) else self.act(e)

    def act(self, e: Floats) -> Floats:
        """The inputs for rows of wrapped errors that are already checked."""
        offsets, trim, low, high = np.transpose(self._finish)
        return np.clip(self._law(e) - offsets + trim, low, high)

    def act_once(self, e: list[float]) -> Floats:
        """`act` for one error, in Python's own floats, which are several times quicker than tiny arrays."""
        terms = zip(self._law.one(e), self._finish, strict=True)
        return np.array(
            [
                low if (u := v - offset + trim) < low else high if u > high else u
                for v, (offset, trim, low, high) in terms
            ]
        )

    def value(self, x: ArrayLike) -> Any:
        """An estimate of the cost from x: a float, or shape (N,). `Certificate.cost_bound` is the proven one."""
        e = self._errors(x)
        return self._critic.one(e)[0] if isinstance(e, list) else self._critic(e)[:, 0]

    def _errors(self, x: ArrayLike) -> list[float] | Floats:
        """A list for one state, rows for a batch."""
        problem = self.problem
        if type(x) is np.ndarray and x.shape == problem.goal.shape and x.dtype == float:
            state = x.tolist()
            if math.isfinite(sum(state)):
                return problem.error_terms(state)
        states, one = rows(x, len(problem.goal), "x")
        if not np.isfinite(states).all():
            bad = states[np.isfinite(states).all(axis=1).argmin()]
            raise ProblemError(f"x must be finite, but has {named(problem.plant.states, bad)}.")
        return problem.error_terms(states[0].tolist()) if one else problem.error(states)

    @property
    def K(self) -> Floats:
        """The slope at the goal: u - trim = -K e there."""
        return -middle(stacked([value.slope for value in self.at_goal])) / self.problem.x_scale

    @cached_property
    def at_goal(self) -> list[Local]:
        near = Neighbourhood(self.law.inputs, 2.0**-40)
        return near.enclose(self.law, near.about(0 * self.problem.goal, self.problem.x_scale))

    @cached_property
    def _law(self) -> Staged:
        return Staged(self.law)

    @cached_property
    def _critic(self) -> Staged:
        return Staged(self.critic)

    @cached_property
    def _finish(self) -> list[list[float]]:
        """For each input: law(0), the trim, and its limits."""
        return np.c_[self._law.one(0 * self.problem.goal), self.problem.trim, self.problem.u_bounds].tolist()

    def plot(self, kind: str = "law") -> Figure:
        """The "law", its "value" or the "convergence" of its learning. Above two states, slices through the goal."""
        from ..output.plots import plot_controller

        return plot_controller(self, kind)

    def __reduce__(self) -> Any:
        return Controller, (self.problem, self.law, self.critic, self.history)

    def __repr__(self) -> str:
        return f"<Controller: K = {np.array2string(self.K, precision=5, separator=', ')}>"
