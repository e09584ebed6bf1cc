"""For a law with constants or a memory: the ranges of what it reads, and the rounding error over them."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ...core.arrays import Floats
from ...core.rounding import rounding_error
from ...core.symbols import Recorder, Symbol, build
from ...core.tape import Tape
from ...model.problem import Problem
from .function import Function
from .precision import UPWARD, Precision
from .reading import TURNS, states_box

OUTWARD = np.array([-1, 1])
TURNS_APART = 2 * TURNS + 1  # the most that wrapping takes off the difference of two periodic states


def _span(tape: Tape, box: Floats) -> Floats:
    """A box that holds the outputs: their values at the centre, and as far as the rest of `box` can move them."""
    centre = box.mean(axis=1)
    half = np.abs(box - centre[:, None]).max(axis=1) * UPWARD
    reach = rounding_error(tape, np.c_[centre, centre], input_error=half, boxes=1)
    reach += rounding_error(tape, np.c_[centre, centre], boxes=1)
    return np.nan_to_num(tape(centre[None]).T) + np.outer(np.minimum(reach, 1e300), OUTWARD)


def error_but_for_turns(
    body: Callable[..., Any], box: Floats, errors: Floats, turns: int, precision: Precision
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
    whole = np.r_[box, np.tile(turns * OUTWARD, (len(periods), 1))]
    return function.error(whole, np.pad(errors, (0, len(periods))), boxes=512)


class Boxes:
    """Where errors are bounded."""

    def __init__(self, problem: Problem, precision: Precision) -> None:
        extension, n, noise = problem.extension, len(problem.goal), problem.disturbances[1]
        self.constants, self.shifts = extension.ranges, np.zeros((n + extension.m, 2))
        if extension.moves.any():
            moved = _span(extension.targets, extension.ranges) - np.r_[problem.goal, problem.trim][:, None]
            self.shifts[extension.moves] = moved[extension.moves]
        # A periodic state must stay within its turns of a goal that moves.
        self.states = states_box(problem, problem.x_scale if problem.observer else noise)
        self.states += np.where(problem.period[:, None] > 0, self.shifts[:n, ::-1], 0)
        measure = problem.plant.measure
        self.readings = _span(measure, self.states) + np.outer(noise, OUTWARD) if measure else self.states
        self.inputs = np.clip(
            problem.u_bounds, *(problem.input_box + np.outer(problem.input_scale, [-8, 8])).T[..., None]
        )
        caps = [precision.above(cap) for cap in problem.integrators.caps] if problem.integrators else []
        remembered = np.r_[np.tile(self.inputs, (extension.slots, 1)), np.outer(caps, OUTWARD)]
        self.memory = np.r_[remembered, self.states[: n * bool(problem.observer)]]


def memory_error(problem: Problem, boxes: Boxes, precision: Precision) -> Floats:
    """Of one update, from the memory and the input as C has them. Inputs are only copied."""
    extension = problem.extension
    if extension.memory == extension.slots * extension.m:
        return np.zeros(extension.memory)
    exact, turns = np.r_[boxes.memory, boxes.inputs], TURNS_APART
    if observer := problem.observer:
        widths = np.diff(boxes.readings)[:, 0] / np.where(observer.periods > 0, observer.periods, np.inf)
        turns = max(turns, round(widths.max()) + 1)
    errors = np.r_[precision.roundings(boxes.readings), 0 * exact[:, 0], precision.roundings(boxes.constants)]
    box = np.r_[boxes.readings, exact, boxes.constants]
    return error_but_for_turns(extension.updating, box, errors, turns, precision)
