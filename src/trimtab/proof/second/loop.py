"""The certified loop, put together from the controller's plain data."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
from flint import arb

from .affine import Affine, cut
from .arithmetic import Arithmetic
from .balls import balls, matrix
from .form import Form
from .program import Program

if TYPE_CHECKING:
    from ...model.controller import Controller

Limits = list[tuple[arb | None, arb | None]]  # None for an open side


class Loop:
    """In terms of e = x - goal and v = u - trim."""

    def __init__(self, controller: Controller, drifts: bool = False) -> None:
        problem = controller.problem
        n = len(problem.goal)
        self.goal, self.trim, self.periods = balls(problem.goal), balls(problem.trim), balls(problem.period)
        self.law, self.substep = Program(controller.law), Program(problem.plant.substep)
        self.substeps = problem.plant.substeps or 1
        self.state_limits = shifted(
            np.where(problem.period[:, None] > 0, [-np.inf, np.inf], problem.x_bounds), self.goal
        )
        self.input_limits = shifted(problem.u_bounds, self.trim)
        self.limiter, self.constraints = (tape and Program(tape) for tape in (problem.limiter, problem.constraints))
        self.q = None if isinstance(problem.Q, np.ndarray) else Program(problem.Q)  # a function Q, of x
        corner = problem.Q if isinstance(problem.Q, np.ndarray) else np.zeros((n, n))
        self.weights = matrix(np.block([[corner, problem.N], [problem.N.T, problem.R]]))  # of (e, v)

        exact, zeros = Affine(0), constants([0] * n)
        self.law_at_goal = [cut(form, 0).centre for form in exact.run(self.law, zeros)]
        self.step_at_goal = [cut(form, 0).centre for form in self.step(exact, zeros, constants([0] * len(self.trim)))]
        if drifts:
            self.step_at_goal = self.goal

    def states(self, e: Sequence[Form]) -> list[Form]:
        return moved(e, self.goal)

    def keeps_constraints(self, arithmetic: Arithmetic, e: Sequence[Form]) -> bool:
        values = arithmetic.run(self.constraints, self.states(e)) if self.constraints else []
        return all(arithmetic.bounds(value)[1] <= 0 for value in values)

    def clip(self, arithmetic: Arithmetic, e: Sequence[Form], v: Sequence[Form]) -> list[Form]:
        """Within the rate limits for the error that the law reads, then within the input limits."""
        if self.limiter:
            v = moved(arithmetic.run(self.limiter, [*e, *moved(v, self.trim)]), self.trim, -1)
        return [arithmetic.clip(form, *limits) for form, limits in zip(v, self.input_limits, strict=True)]

    def step(self, arithmetic: Arithmetic, e: Sequence[Form], v: Sequence[Form]) -> list[Form]:
        """The next x, before the residual is taken off. Less `step_at_goal`, it is the next e."""
        x, u = self.states(e), moved(v, self.trim)
        for _ in range(self.substeps):
            x = arithmetic.run(self.substep, x + u)
        return x


def constants(numbers: Sequence[float]) -> list[Form]:
    return [Form(ball) for ball in balls(numbers)]


def moved(forms: Sequence[Form], offsets: Sequence[arb], sign: int = 1) -> list[Form]:
    return [form.plus(sign * offset) for form, offset in zip(forms, offsets, strict=True)]


def shifted(bounds: np.ndarray, origin: Sequence[arb]) -> Limits:
    return [
        (None if low == -math.inf else low - zero, None if high == math.inf else high - zero)
        for (low, high), zero in zip(bounds.tolist(), origin, strict=True)
    ]
