"""The uncertainty under which a proof is also about the exported C.

C's run is a run of the flat loop in real arithmetic, with three more disturbances: its input is off, it may see a
periodic state across the seam, and each update of its memory is off. The flat problem gives every entry of the memory
a disturbance of its own, in proportion to the readings' noise. So more of that noise makes room for the third.
"""

from typing import NamedTuple

import numpy as np

from ...core.arrays import Floats, named
from ...core.errors import ProblemError
from ...model.problem import Problem
from ...model.uncertainty import Uncertainty, spelled_out

_SPARE = 1.01  # a proof leaves this room, since the bound for its own problem may come out a little different


def _with(problem: Problem, per_step: Floats, measurement: Floats, actuator: Floats) -> Problem:
    bounds = Uncertainty(per_step=per_step, measurement=measurement, actuator=actuator)
    return problem.changed(uncertainty=spelled_out(bounds, len(per_step), len(measurement), len(actuator)))


class Rounding(NamedTuple):
    problem: Problem
    error: Floats
    seam: Floats
    memory_error: Floats

    @property
    def _pushes(self) -> Floats:
        """On the flat state. An estimate's error is in it twice: as the estimate, and as its gap from the state."""
        extension = self.problem.extension
        estimate = self.memory_error[extension.remembered :] if self.problem.observer else np.zeros(extension.n)
        return np.r_[estimate, self.memory_error, np.zeros(len(extension.ranges))]

    def noise(self) -> Floats:
        """What to add to the readings' uncertainty. Raises, saying why, if nothing will do."""
        problem, outputs = self.problem, self.problem.plant.outputs
        if not np.isfinite(np.r_[self.error, self.memory_error]).all():
            raise ProblemError("No proof can cover this rounding, which has no bound. Narrow the limits.")
        if problem.observer and self.seam.any():
            raise ProblemError(
                "No proof can cover this rounding, since the law jumps where its estimate of an angle wraps. "
                "A Network's law does not."
            )
        if not self.memory_error.any():
            return self.seam
        if problem.observer:
            probe = 1 / np.maximum((np.abs(problem.observer.first_gain).T / problem.x_scale).sum(axis=1), 1e-3)
        else:
            probe = np.isin(range(len(outputs)), problem.extension.integrated) * problem.x_scale
        probe, pushed = 2.0**-24 * probe, self._pushes > 0
        room = _with(problem, 0 * problem.goal, probe, 0 * self.error).flat.disturbances[0][pushed]
        if not (room > 2.0**-40 * self._pushes[pushed]).all():
            raise ProblemError("No proof can cover the rounding of an estimate that no reading corrects.")
        return probe * (self._pushes[pushed] / room).max() * _SPARE + (0 if problem.observer else self.seam)

    def allowed_for(self) -> Problem:
        per_step, measurement, actuator = self.problem.disturbances
        return _with(self.problem, per_step, measurement + _SPARE * self.noise(), actuator + _SPARE * self.error)

    def verdict(self) -> str:
        """On a certificate for this problem."""
        problem, (per_step, measurement, actuator) = self.problem, self.problem.disturbances
        try:
            rest = per_step, measurement - self.noise(), actuator - self.error
        except ProblemError as error:
            return f"The proof is of the law in real arithmetic, and does not cover this rounding. {error}"
        if np.concatenate(rest).min() < 0 or (
            self.memory_error.any()
            and (_with(problem, *rest).flat.disturbances[0] + self._pushes > problem.flat.disturbances[0]).any()
        ):
            return "The proof is of the law in real arithmetic, and does not cover this rounding."
        return (
            "The proof covers this rounding while the run stays in those ranges. Of its uncertainty, that leaves "
            f"({named(problem.plant.outputs, rest[1] * 0.9999)}) for real errors in each reading and "
            f"({named(problem.plant.inputs, rest[2] * 0.9999)}) in each input."
        )
