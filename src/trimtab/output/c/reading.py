"""From the measured state x to e = x - goal, wrapped."""

from functools import cached_property
from typing import Any

import numpy as np

from ...core.arrays import Floats
from ...core.tape import Node, Tape
from ...model.problem import Problem
from .function import rounding_in
from .precision import UPWARD, Precision
from .text import defined, every

TURNS = 2  # from the goal, within which a periodic state's error is bounded
_ROOM = 8  # half-widths of the domain: how far beyond it errors are bounded, where the state limits allow


def states_box(problem: Problem, spare: Floats) -> Floats:
    """Where errors are bounded."""
    room = problem.domain + np.outer(problem.x_scale, [-_ROOM, _ROOM])
    limits = np.clip(problem.x_bounds, room[:, :1], room[:, 1:]) + np.outer(spare, [-1, 1])
    turns = problem.goal[:, None] + np.outer(problem.period, [-TURNS, TURNS])
    return np.where(problem.period[:, None] > 0, turns, limits)


class Reading:
    """`static int tt_NAME(const tt_real *x, tt_real *e)`, which gives 0 if x is unusable.

    For a real x in `box`, rounded to nearest, e is within `error` of x - goal less whole periods, and that is in
    `errors_box`: it may lie past the seam by `overshoot`. An x that C has computed may be off by `slip` instead.
    """

    def __init__(self, problem: Problem, precision: Precision, box: Floats, slip: Any = 0.0, name: str = "read"):
        self.problem, self.precision, self.box, self.slip, self.name = problem, precision, box, slip, f"tt_{name}"
        # The goal and the period are each taken off in two parts, so that their own rounding hardly counts.
        self._goal = np.array([precision.nearest(goal) for goal in problem.goal])
        self._period = np.array([precision.head(period) for period in problem.period])
        self._rounded = np.maximum(precision.roundings(box), slip)

    @cached_property
    def overshoot(self) -> Floats:
        """The count of turns comes from three roundings, of a difference, a reciprocal and their product."""
        problem = self.problem
        doubt = self._rounded + np.abs(problem.goal - self._goal) + 3 * TURNS * self.precision.unit * problem.period
        return np.where(problem.period > 0, 1.01 * doubt, 0)

    @cached_property
    def errors_box(self) -> Floats:
        problem = self.problem
        seams = problem.box + np.outer(self.overshoot, [-1, 1])
        box = np.where(problem.period[:, None] > 0, seams, self.box - problem.goal[:, None])
        return np.nextafter(box, [-np.inf, np.inf])

    @cached_property
    def error(self) -> Floats:
        turns = [range(-TURNS, TURNS + 1) if period else [0] for period in self.problem.period]
        return np.array([max(self._error(i, k) for k in counts) for i, counts in enumerate(turns)]) * UPWARD

    def _error(self, i: int, turns: int) -> float:
        """The sum as `source` has it, on x and the count of turns, whose product with the period's head is exact."""
        goal, period, precision = self.problem.goal[i], self.problem.period[i], self.precision
        nodes = (
            Node("linear", (0,), (1.0,), -turns * self._period[i]),
            Node("linear", (2, 1), (1.0, self._period[i] - period)) if turns else Node("linear", (2,), (1.0,)),
            Node("linear", (3,), (1.0,), -self._goal[i]),
            Node("linear", (4,), (1.0,), self._goal[i] - goal),
        )
        slack = 2.0**-50 * np.abs(self.box[i]).max() * np.array([-1, 1])
        box = [self.errors_box[i] + (goal + turns * period) + slack, (turns, turns)]
        return float(rounding_in(precision, Tape(2, nodes, (5,)), box, [self._rounded[i], 0], boxes=1)[0])

    @property
    def source(self) -> str:
        literal, lines, tests = self.precision.literal, [], []
        for i, (goal, period) in enumerate(zip(self.problem.goal, self.problem.period, strict=True)):
            head, tail = (f" + {literal(-part)}" * bool(part) for part in (self._goal[i], goal - self._goal[i]))
            if period:
                lines.append(f"const tt_real turns{i} = tt_nearest((x[{i}]{head}) * {literal(1 / period)});")
                whole = f" - turns{i} * {literal(self._period[i])} - turns{i} * {literal(period - self._period[i])}"
                tests.append(f"(tt_abs(turns{i}) < {literal(2.0 ** (self.precision.digits - 4))})")
            lines.append(f"e[{i}] = x[{i}]{whole if period else ''}{head}{tail};")
            tests.append(f"tt_finite(e[{i}])")
        return defined(f"static int {self.name}(const tt_real *x, tt_real *e)", [*lines, f"return {every(tests)};"])
