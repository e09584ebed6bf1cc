"""From e to the input, within its limits."""

import math
from functools import cached_property

import numpy as np
from flint import arb, fmpq

from ...core.arrays import Floats
from ...core.atoms import collapse
from ...core.rounding import NUMPY, Accuracy, rounding_error
from ...core.slopes import above
from ...core.symbols import Recorder, Symbol, build
from ...core.tape import Tape
from ...model.controller import Controller
from .function import Function
from .limits import kept_limits, limits_error, within_range
from .reading import Reading
from .text import entries, every

_PERIODIC = 1e-9  # radians: the most by which a period may miss whole turns of a sine, for the law to count as joined


def _phase_gap(law: Tape, state: int, period: float) -> float:
    """The most that a sine or cosine changes when the state moves by its period; inf if anything else reads it."""
    atoms, gap = collapse(law), 0.0
    for op, args in [*atoms.definitions, ("copy", tuple(atoms.outputs))]:
        for weight in filter(None, (arg.get(state) for arg in args)):
            if op not in ("sin", "cos"):
                return math.inf
            phase = arb(fmpq(weight.numerator, weight.denominator)) * period
            gap = max(gap, above(abs(phase - 2 * arb.pi() * round(float(phase) / math.tau))))
    return gap


class Law:
    """`tt_law`, from e to u, and how far `tt_read` and it together are from the controller in real arithmetic."""

    def __init__(self, controller: Controller, reading: Reading) -> None:
        problem, precision = controller.problem, reading.precision
        self.controller, self.reading = controller, reading
        self.limits = kept_limits(problem.clipping, problem.plant.inputs, precision)
        self.trim = np.clip([precision.nearest(trim) for trim in problem.trim], *self.limits.T)
        self._shifts = controller.whole[1]
        self._gaps = np.zeros(len(problem.goal))
        for i in problem.periodic:
            self._gaps[i] = _phase_gap(controller.law, i, float(problem.period[i]))
        self.function = Function("law", build(len(problem.goal), self._clipped), precision)

    def _clipped(self, recorder: Recorder, e: list[Symbol]) -> list[Symbol]:
        inputs, tape, far = [], self.controller.whole[0], self.reading.precision.far
        for v, shift, limits in zip(recorder.inline(tape, e), self._shifts, self.limits, strict=True):
            u = recorder.linear([1], [v], float(shift))
            for limit in limits[0], -limits[1]:
                u = recorder.linear([-1], [recorder.apply("max", u, limit) if limit > -far else u])
            inputs.append(u)
        return inputs

    @property
    def defined(self) -> str:
        """A test of its result, v."""
        return every(self.reading.precision.within(entries("v", len(self.limits)), self.limits))

    @property
    def seam(self) -> Floats:
        """For a state at whose seam the law may jump: the distance within which C may take the other side."""
        return np.where(self._gaps > _PERIODIC, self.reading.overshoot, 0)

    @cached_property
    def error(self) -> Floats:
        """At x, or where there is a `seam`, at some state within that distance of x."""
        reading, bounds = self.reading, self.controller.problem.clipping
        # Halving gains most for a long tape of few states.
        boxes = 8192 if len(self.seam) <= 3 and len(self.function.tape.nodes) > 64 else 2048
        error = self.function.error(reading.errors_box, reading.error + self.seam, boxes)
        if gap := self._gaps[self._gaps <= _PERIODIC].sum():
            exact = dict.fromkeys(NUMPY, Accuracy(0)) | dict.fromkeys(("sin", "cos"), Accuracy(0, 2 * gap))
            error += rounding_error(self.function.tape, reading.errors_box, 0, accuracy=exact, boxes=256)
        error += [above(abs(shift - float(shift))) for shift in self._shifts]
        error += limits_error(bounds, reading.precision)
        return within_range(error, bounds)
