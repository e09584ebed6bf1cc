"""Keeping an input's limits and those of its rate exactly, and what that adds to its error."""

import numpy as np

from ...core.arrays import Floats
from ...core.errors import ProblemError
from ...model.problem import Problem
from .precision import UPWARD, Precision
from .text import defined

# Three roundings take under 3 u of the 4 u that is held back.
_REACH = """/* How far an input may move from `last`, so that rounding their sum cannot pass `step`. */
static tt_real tt_reach(tt_real last, tt_real step) {{ return tt_max(step - (tt_abs(last) + step) * {spare}, 0); }}"""


def kept_limits(bounds: Floats, names: tuple[str, ...], precision: Precision) -> Floats:
    limits = precision.inward(bounds)
    for name, (low, high) in zip(names, limits, strict=True):
        if low > high:
            raise ProblemError(f"No {precision.dtype} number lies within the limits of {name}.")
    return limits


def limits_error(bounds: Floats, precision: Precision) -> Floats:
    """What rounding them inward takes from each input."""
    limits = precision.inward(bounds)
    return np.where(np.abs(limits) < precision.far, np.abs(limits - bounds), 0).max(axis=1)


def within_range(error: Floats, bounds: Floats) -> Floats:
    """The final bound: two inputs that keep these limits differ by no more than their range."""
    return np.minimum(error, np.diff(bounds)[:, 0]) * UPWARD


class Limiter:
    """`tt_limit(last, u)`. Any u but NaN ends within its limits and, unless `last` is null, within a step of that."""

    def __init__(self, problem: Problem, precision: Precision) -> None:
        self.precision, self.steps = precision, problem.input_steps
        self.limits = kept_limits(problem.u_bounds, problem.plant.inputs, precision)
        self._limited = np.abs(self.steps) < precision.far

    def rate_error(self, size: Floats) -> Floats:
        """What keeping the rate limits takes from inputs of at most this size."""
        steps = np.where(self._limited, np.abs(self.steps), 0).max(axis=1)
        return (steps > 0) * (10 * self.precision.unit * (size + steps) + 4 * self.precision.smallest)

    @property
    def definitions(self) -> list[str]:
        literal, lines = self.precision.literal, ["(void)last;"]
        for j, (steps, limits) in enumerate(zip(self.precision.inward(self.steps), self.limits, strict=True)):
            for side, (sign, past) in enumerate([("-", "<"), ("+", ">")]):
                if self._limited[j, side]:
                    edge, reach = f"edge{j}_{side}", f"tt_reach(last[{j}], {literal(abs(steps[side]))})"
                    lines += [
                        f"const tt_real {edge} = last ? last[{j}] {sign} {reach} : u[{j}];",
                        f"if (u[{j}] {past} {edge}) u[{j}] = {edge};",
                    ]
            lines += [
                f"if (u[{j}] {past} {literal(end)}) u[{j}] = {literal(end)};"
                for past, end in zip("<>", limits, strict=True)
            ]
        helpers = [_REACH.format(spare=literal(4 * self.precision.unit))] * bool(self._limited.any())
        return [*helpers, defined("static void tt_limit(const tt_real *last, tt_real *u)", lines)]
