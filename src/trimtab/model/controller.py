"""A feedback law."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ..core.arrays import Floats, named, rows
from ..core.errors import ProblemError
from ..core.slopes import Local, Neighbourhood, middle, stacked
from ..core.stages import Staged
from ..core.tape import Tape
from .problem import Problem


@dataclass(frozen=True, eq=False, repr=False)
class Controller:
    """The law u = clip(trim + law(e) - law(0)), where e is x - goal, wrapped.

    It gives exactly the trim at the goal, and never passes an input limit.
    """

    problem: Problem
    law: Tape
    critic: Tape  # e to an estimate of the cost to go
    history: tuple[dict[str, float], ...] = ()  # a row for each iterate that led here

    def __call__(self, x: ArrayLike) -> Floats:
        """The input: shape (m,) for one state, (N, m) for a batch."""
        e, one = self._errors(x)
        return self.act(e[0] if one else e)

    def act(self, e: Floats) -> Floats:
        """The input for wrapped errors that are already checked."""
        law, low, high = self._law, *self.problem.u_bounds.T
        u = self.problem.trim + ((law.one(e) if e.ndim == 1 else law(e)) - self._offset)
        return np.minimum(np.maximum(u, low), high)

    def value(self, x: ArrayLike) -> Any:
        """An estimate of the cost from x: a float, or shape (N,). `Certificate.cost_bound` is the proven one."""
        e, one = self._errors(x)
        return float(self._critic.one(e[0])[0]) if one else self._critic(e)[:, 0]

    def _errors(self, x: ArrayLike) -> tuple[Floats, bool]:
        states, one = rows(x, len(self.problem.goal), "x")
        if not np.isfinite(states).all():
            bad = states[np.isfinite(states).all(axis=1).argmin()]
            raise ProblemError(f"x must be finite, but has {named(self.problem.plant.states, bad)}.")
        return self.problem.error(states), one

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
    def _offset(self) -> Floats:
        return self._law.one(0 * self.problem.goal)

    def __repr__(self) -> str:
        return f"<Controller: K = {np.array2string(self.K, precision=5, separator=', ')}>"
