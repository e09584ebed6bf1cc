"""Estimating the state from what the sensors give."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from ..core.algebra import vector_of
from ..core.arrays import Floats, frozen
from ..core.errors import ProblemError
from ..core.sampling import spread
from ..core.symbols import Recorder, Symbol, build
from ..core.tape import Tape
from ..core.tracing import compare, trace
from .arguments import finite_matrix
from .riccati import Linear, riccati

if TYPE_CHECKING:
    from .problem import Problem

# What the designed gain allows for, in half-ranges, besides the problem's uncertainty.
_SLIP, _PUSH, _NOISE = 0.1, 1e-3, 1e-3


class Observer(NamedTuple):
    step: Tape  # (estimate, y, u, p) to the next estimate
    first_gain: Floats  # the first estimate is goal + first_gain (y - measure(goal))
    periods: Floats  # of each output that turns with a periodic state, else 0


def observer(problem: Problem, given: Any) -> Observer | None:
    """From nothing, a gain, or the user's own step."""
    plant = problem.plant
    if (measure := plant.measure) is None:
        if given is not None:
            raise ProblemError("observer was given, but the plant has no measure=, so the law reads the whole state.")
        return None
    scale, n = problem.x_scale, len(problem.goal)
    nudges = 1e-6 * np.diag(scale)
    slope = (measure(problem.goal + nudges) - measure(problem.goal - nudges)).T / 2e-6  # in half-widths
    if not np.isfinite(slope).all():
        raise ProblemError("measure is undefined at or next to the goal.")
    if problem.periodic and (isinstance(problem.Q, Tape) or _couples_a_periodic_state(problem)):
        raise ProblemError("With an observer, Q and N must be matrices with no cross term in a periodic state.")
    reach = np.abs(slope).sum(axis=1)
    reach[reach == 0] = 1
    first_gain = scale[:, None] * np.linalg.pinv(slope / reach[:, None], rcond=1e-6) / reach
    sizes = [n, len(slope), len(plant.inputs), len(plant.parameters)]
    if callable(given):
        sizes = [size for size in sizes if size]
        step, x = trace(given, sizes, n, "observer"), problem.checked_points
        compare(step, given, sizes, np.c_[x[:, :n], measure(x[::-1, :n]), x[:, n:]], "observer")
    else:
        if given is None:
            gain = _kalman_gain(problem, slope / scale, reach)
        else:
            gain = finite_matrix(given, n, len(slope), "observer, unless it is a function,")

        def body(recorder: Recorder, inputs: list[Symbol]) -> Any:
            estimate, y, held = inputs[:n], inputs[n : n + len(slope)], inputs[n + len(slope) :]
            surprise = vector_of(y) - vector_of(recorder.inline(measure, estimate))
            return vector_of(plant.sample(recorder, estimate, held)) + vector_of(recorder.layer(gain, surprise))

        step = build(sum(sizes), body)
    return Observer(step, frozen(first_gain), frozen(_periods(problem, measure, reach)))


def _couples_a_periodic_state(problem: Problem) -> bool:
    joint = problem.quadratic_cost
    return bool((joint - np.diag(np.diag(joint)))[list(problem.periodic)].any())


def _kalman_gain(problem: Problem, slope: Floats, reach: Floats) -> Floats:
    """Of the steady predictor: the regulator of the transposed plant."""
    (a, b, _, scale, names), (per_step, measurement, actuator) = problem.linear, problem.disturbances
    pushes = np.c_[b * (_SLIP * problem.input_scale + actuator), np.diag(_PUSH * scale + per_step)]
    joint = np.diag(np.r_[0 * scale, (_NOISE * reach + measurement) ** 2])
    joint[: len(a), : len(a)] = pushes @ pushes.T
    try:
        return riccati(Linear(a.T, slope.T, joint, 1 / scale, names))[0].T
    except ProblemError as error:
        mode = str(error).partition("cannot reach ")[2] or "one of the modes well enough."
        raise ProblemError(f"No observer can follow the plant at the goal: the sensors do not show {mode}") from None


def _turns(problem: Problem, measure: Tape) -> list[Floats]:
    """For each periodic state, what a turn of it adds to each output, at some states."""
    x, turns = spread(problem.domain, 64), np.diag(problem.period)
    return [measure(x + turns[i]) - measure(x) for i in problem.periodic]


@np.errstate(all="ignore")
def check_periods(problem: Problem) -> None:
    """The flat loop stands for a run only if its readings are wrapped rightly. They may come from a changed file."""
    measure, observer = problem.plant.measure, problem.observer
    assert measure and observer
    size = np.nan_to_num(np.abs(measure(spread(problem.domain, 64)))).max(axis=0)
    for turned in _turns(problem, measure):
        turn = np.abs(np.nanmedian(turned, axis=0))
        if ((turn > 1e-5 * size) & ~np.isclose(turn, observer.periods, 1e-9, 0)).any():
            raise ProblemError("The observer's periods are not what a turn adds to the values of measure.")


@np.errstate(all="ignore")
def _periods(problem: Problem, measure: Tape, reach: Floats) -> Floats:
    periods = np.zeros(len(reach))
    for i, turned in zip(problem.periodic, _turns(problem, measure), strict=True):
        turn = np.abs(np.nanmedian(turned, axis=0))
        turn = np.where(np.isclose(turn, problem.period[i], 1e-12), problem.period[i], turn * (turn > 1e-6 * reach))
        uneven = (np.nanmax(turned, axis=0) - np.nanmin(turned, axis=0) > 1e-6 * reach).any()
        if uneven or ((periods > 0) & (turn > 0) & ~np.isclose(periods, turn)).any():
            raise ProblemError(
                f"A turn of {problem.plant.states[i]} must change each value of measure by one fixed amount, or none. "
                "Leave angles unwrapped there, and put an encoder's steps in Uncertainty(measurement=)."
            )
        periods = np.maximum(periods, turn)
    return periods
