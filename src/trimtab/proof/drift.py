"""How far one step moves the goal, at worst over the parameters and setpoints."""

from typing import Any

import numpy as np

from ..core.arrays import Floats
from ..core.symbols import Recorder, Symbol, build
from ..model.problem import Problem
from .boxes import ranges_over
from .forms import Program
from .rules import ROUNDING

_CELLS, _BATCH = 2**19, 2**10  # the bound's slack goes with the square of a cell's width


def drift(problem: Problem) -> Floats:
    """A bound for each state that moves, under the trim."""
    order, count = problem.order, problem.constants

    def body(recorder: Recorder, constants: list[Symbol]) -> Any:
        e, trim = [recorder.lift(0)] * order, [recorder.lift(u) for u in problem.trim]
        for _ in range(problem.plant.substeps or 1):
            e = recorder.inline(problem.motion, e + constants + trim)[:order]
        return e

    program, side = Program.of(build(count, body)), int(min(_CELLS ** (1 / count), 2**16))
    edges = np.linspace(problem.box[order:, 0], problem.box[order:, 1], side + 1, axis=1)
    worst, rows = np.zeros(order), np.arange(count)[:, None]
    for first in range(0, side**count, _BATCH):
        cells = np.array(np.unravel_index(np.arange(first, first + _BATCH) % side**count, [side] * count))
        ends = ranges_over(program, edges[rows, cells], edges[rows, cells + 1])
        worst = np.maximum(worst, np.abs(np.hstack(ends)).max(axis=1))
    return worst * (1 + ROUNDING)
