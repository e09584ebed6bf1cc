"""From a state, a memory and constants to the state of a flat problem, which is what laws and proofs are about."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ...core.algebra import vector_of, wrapped
from ...core.arrays import Floats
from ...core.rounding import rounding_error
from ...core.symbols import Recorder, Symbol, build
from ...core.tape import Tape
from ...model.problem import Problem
from .function import Function
from .precision import Precision
from .reading import TURNS, Reading, states_box

_OUTWARD = np.array([-1, 1])


def span(tape: Tape, box: Floats) -> Floats:
    """A box that holds the outputs: their values at the centre, and as far as the rest of `box` can move them."""
    centre = box.mean(axis=1)
    half = np.abs(box - centre[:, None]).max(axis=1) * (1 + 2.0**-40)
    reach = rounding_error(tape, np.c_[centre, centre], input_error=half, boxes=1)
    reach += rounding_error(tape, np.c_[centre, centre], boxes=1)
    return np.nan_to_num(tape(centre[None]).T) + np.outer(np.minimum(reach, 1e300), _OUTWARD)


def error_but_for_turns(
    body: Callable[..., Any], box: Floats, errors: Floats, turns: int, precision: Precision, boxes: int
) -> Floats:
    """The rounding error of body(recorder, inputs, wrap), if real arithmetic takes off the same turns as C.

    Each count, of at most `turns`, becomes an exact input. What is left is clipped to where it is known to lie.
    """
    periods: list[float] = []

    def counting(value: Symbol, period: float) -> Symbol:
        periods.extend([period] * bool(period))
        return value

    def analysed(recorder: Recorder, inputs: list[Symbol]) -> Any:
        counts = iter(inputs[len(box) :])

        def wrap(value: Symbol, period: float) -> Symbol:
            if not period:
                return value
            edge = precision.above(-0.51 * period)
            return -(-(value - period * next(counts)).apply("max", edge)).apply("max", edge)

        return body(recorder, inputs[: len(box)], wrap)

    build(len(box), lambda recorder, inputs: body(recorder, inputs, counting))
    function = Function("analysed", build(len(box) + len(periods), analysed), precision)
    whole = np.r_[box, np.tile(turns * _OUTWARD, (len(periods), 1))]
    return function.error(whole, np.pad(errors, (0, len(periods))), boxes)


class Boxes:
    """Where errors are bounded."""

    def __init__(self, problem: Problem, precision: Precision) -> None:
        extension, n, noise = problem.extension, len(problem.goal), problem.disturbances[1]
        self.constants, self.shifts = extension.ranges, np.zeros((n + extension.m, 2))
        if extension.moves.any():
            moved = span(extension.targets, extension.ranges) - np.r_[problem.goal, problem.trim][:, None]
            self.shifts[extension.moves] = moved[extension.moves]
        # A periodic state must stay within its turns of a goal that moves.
        self.states = states_box(problem, problem.x_scale if problem.observer else noise)
        self.states += np.where(problem.period[:, None] > 0, self.shifts[:n, ::-1], 0)
        measure = problem.plant.measure
        self.readings = span(measure, self.states) + np.outer(noise, _OUTWARD) if measure else self.states
        self.inputs = np.clip(
            problem.u_bounds, *(problem.input_box + np.outer(problem.input_scale, [-8, 8])).T[..., None]
        )
        caps = [precision.above(cap) for cap in problem.integrators.caps] if problem.integrators else []
        remembered = np.r_[np.tile(self.inputs, (extension.slots, 1)), np.outer(caps, _OUTWARD)]
        self.memory = np.r_[remembered, self.states[: n * bool(problem.observer)]]


class Placing:
    """`tt_NAME`, from (x, memory, constants) to a state of `flat` and then the trim's shift; and its `reading`.

    `flat` is the problem's `known` or `flat`. With an observer, only the latter reads x, which is the true state.
    """

    def __init__(self, name: str, problem: Problem, flat: Problem, boxes: Boxes, precision: Precision) -> None:
        extension, size = problem.extension, len(flat.goal)
        self._problem, self._observed = problem, flat is not problem.known
        self.given = np.r_[boxes.states, boxes.memory, boxes.constants]
        self.function = Function(name, build(len(self.given), self._placed), precision)
        rounded = precision.roundings(self.given)
        errors = error_but_for_turns(self._placed, self.given, rounded, 2 * TURNS + 1, precision, 512)
        self.shift_error, order = errors[size:], extension.n + extension.remembered
        shifts = np.transpose([extension.origin(list(ends))[:order] for ends in boxes.shifts.T])
        known = np.array(extension.known_state(list(boxes.states), list(boxes.memory))) - shifts[:, ::-1]
        box = np.r_[known, flat.domain[order:]]
        box = np.where(
            flat.period[:, None] > 0, states_box(flat, 0 * flat.goal), box + np.abs(box) * 2.0**-48 * _OUTWARD
        )
        self.reading = Reading(flat, precision, box, errors[:size], f"read_{name}")

    def _placed(self, recorder: Recorder, inputs: list[Symbol], wrap: Any = wrapped) -> list[Symbol]:
        problem, extension = self._problem, self._problem.extension
        x, memory, constants = map(list, np.split(vector_of(inputs), np.cumsum([extension.n, extension.memory])))
        targets = vector_of(recorder.inline(extension.targets, constants))
        shifts = list(np.where(extension.moves, targets - np.r_[problem.goal, problem.trim], 0.0))
        known = extension.known_state(x, memory)
        pairs = zip(known, extension.origin(shifts), strict=False)
        state = [value - shift if isinstance(shift, Symbol) else value for value, shift in pairs]
        gaps = [wrap(known[i] - x[i], problem.period[i]) for i in range(extension.n * self._observed)]
        return state + gaps + constants + shifts[extension.n :]
