"""From a state, a memory and constants to the state of a flat problem, which is what laws and proofs are about."""

from typing import Any

import numpy as np

from ...core.algebra import vector_of, wrapped
from ...core.symbols import Recorder, Symbol, build
from ...model.problem import Problem
from .boxes import OUTWARD, TURNS_APART, Boxes, error_but_for_turns
from .function import Function
from .precision import Precision
from .reading import Reading, states_box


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
        errors = error_but_for_turns(self._placed, self.given, rounded, TURNS_APART, precision)
        self.shift_error, order = errors[size:], extension.n + extension.remembered
        shifts = np.transpose([extension.origin(list(ends))[:order] for ends in boxes.shifts.T])
        known = np.array(extension.known_state(list(boxes.states), list(boxes.memory))) - shifts[:, ::-1]
        box = np.r_[known, flat.domain[order:]]
        box = np.where(
            flat.period[:, None] > 0, states_box(flat, 0 * flat.goal), box + np.abs(box) * 2.0**-48 * OUTWARD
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
