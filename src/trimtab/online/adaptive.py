"""Control of a plant whose parameters are unknown, with finitely many mistakes."""

import math
import warnings
from operator import mul
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ..core.arrays import Floats, floats, named, positive
from ..core.errors import ProblemError, TrimtabWarning
from ..core.sampling import spread
from ..core.stages import Staged
from ..model.controller import Controller
from ..model.running import Running
from ..model.simulation import check_controller
from ..model.uncertainty import Uncertainty, spelled_out
from ..proof.certificate import Certificate
from .estimator import Estimator, Row
from .fallback import blind, check_fallback, covers
from .regression import Regression


class AdaptiveController(Running):
    """`adaptive(x)` learns from the last step, then applies the law for its estimate of p. Call it once a sample.

    The estimate changes only on a mistake: a reading that is `tolerance` or more from its prediction. If p is constant
    and the noise within `uncertainty` (by default the problem's), there are finitely many. The tolerance is the noise's
    bound over `dead_zone`. A mistake may break a limit, unless `safe` is True: an input is then applied only if, for
    every p that still fits, it leads to where a `fallback` law is proved to keep the limits. That proof is made here,
    in at most `seconds`; pass an earlier one's `fallback` as `safe` to skip it. It does not cover a missing reading.
    """

    def __init__(
        self,
        controller: Controller,
        *,
        uncertainty: Uncertainty | None = None,
        dead_zone: float = 0.8,
        safe: bool | Certificate = False,
        seconds: float | None = None,
    ) -> None:
        check_controller(controller)
        problem, plant = controller.problem, controller.problem.plant
        if not plant.parameters:
            raise ProblemError("The plant has no parameters to adapt to. Give it parameters={name: (low, high)}.")
        if plant.measure:
            raise ProblemError("AdaptiveController needs the whole state, but the plant has measure=.")
        if not np.array_equal(problem.input_box, problem.u_bounds):
            raise ProblemError("AdaptiveController needs finite u_bounds: past them, a mistake could not be told.")
        if not positive(dead_zone, "dead_zone") < 1:
            raise ProblemError(f"dead_zone must be below 1, not {dead_zone!r}.")
        if uncertainty is not None:
            sizes = len(plant.states), len(plant.states), len(plant.inputs)
            problem = problem.changed(uncertainty=spelled_out(uncertainty, *sizes))
        self.controller, self.dead_zone, self._problem = controller, float(dead_zone), problem
        self.regression = Regression.of(problem)
        self._predict, self._noise = Staged(self.regression.tape).one, self.regression.noise.tolist()
        self._box, self._periods = self.regression.box.tolist(), problem.period.tolist()
        self._goal = problem.goal.tolist()
        self.fallback = None if safe is False else self._fallback(safe, seconds)
        self.reset()

    def _fallback(self, given: Any, seconds: float | None) -> Certificate:
        from ..proof.certify import certify  # only this mode needs JAX

        law = blind(self.controller, self._problem)
        if given is True:
            return certify(law, seconds=seconds)
        check_fallback(given, law)
        return given

    def reset(self, p: Any = None, *, u0: ArrayLike | None = None) -> None:
        """Begin a new run, knowing only the ranges. `p` is the first estimate, and `u0` the input before the run."""
        problem, count = self._problem, len(self._problem.plant.parameters)
        middle = problem.extension.ranges.mean(axis=1)
        super().__init__(self.controller, problem.goal, u0, middle[:count] if p is None else p, middle[count:])
        pairs = zip(self.regression.coefficients, self._constants, strict=False)
        self._estimator = Estimator([each.of(value) for each, value in pairs], self.dead_zone)
        self._expected: list[float] | None = None  # the regression's values for the last step
        self._teaches = False  # whether its bounds hold for that step
        self._unknown_inputs = problem.plant.delay if u0 is None else 0
        self._has_setpoint = not problem.extension.setpoints
        self._safe_for: list[float] | None = None  # the setpoints for which the fallback may take over
        self.skipped = 0  # steps with a reading missing or out of bounds, from which nothing was learned
        self.restarts = 0  # times that no parameters fitted any more
        self.overruled = 0  # steps on which the fallback acted

    @property
    def estimate(self) -> Floats:
        return np.array(self._constants[: self._count])

    @property
    def corrections(self) -> int:
        return self._estimator.corrections

    @property
    def feasible(self) -> Floats:
        """A box, one (low, high) a parameter, that holds every p that fits the readings since the last restart."""
        ends = zip(self.regression.coefficients, self._estimator.low, self._estimator.high, strict=True)
        return np.array([[each.within_range(low - 1e-12), each.within_range(high + 1e-12)] for each, low, high in ends])

    @property
    def tolerance(self) -> Floats:
        """For each state: a reading this far from its prediction is a mistake."""
        return self.regression.noise / self.dead_zone

    @property
    def most_corrections(self) -> float:
        """A bound on those of a run with constant p, for the largest regressors found by sampling the limits."""
        slopes = self.regression.tape(spread(self.regression.box, 4096)).reshape(4096, len(self._noise), -1)[..., 1:]
        return self._estimator.learner.most_corrections(np.nanmax(np.linalg.norm(slopes, axis=2) / self.tolerance), 1.0)

    def certify(self, *, seconds: float | None = None) -> Certificate:
        """A claim on the readings, with the estimate as p. It holds until the next correction, restart or skipped step.

        Where a state's limit is open, the domain takes its place, since no step from beyond it is checked.
        """
        from ..proof.certify import certify

        own, errors = self._problem, self.tolerance + self.regression.remainder
        problem = own.changed(
            x_bounds=np.where(own.period[:, None] > 0, own.x_bounds, self.regression.box[: len(errors)]),
            uncertainty=Uncertainty(per_step=errors, measurement=0 * errors, actuator=0 * own.trim),
        )
        return certify(Controller(problem, self.controller.law, self.controller.critic), seconds=seconds)

    def __call__(self, x: ArrayLike | None, p: Any = None, *, setpoint: Any = None) -> Floats:
        """A reading that is None or not finite is replaced by its prediction, and teaches nothing."""
        if p is not None:
            raise ProblemError("An AdaptiveController is not told p. Pass setpoint= by name, or a guess to reset(p).")
        if setpoint is not None:
            self._follow(self._extension.one_constants(self._constants[: self._count], setpoint))
        elif not self._has_setpoint:
            raise ProblemError(f"Pass setpoint= at the first call, for {list(self._extension.setpoints)}.")
        self._has_setpoint = True
        if not (type(x) is np.ndarray and x.shape == (self._outputs,) and x.dtype == float):
            x = np.full(self._outputs, np.nan) if x is None else floats(x, "x").squeeze().reshape(-1)
            if len(x) != self._outputs:
                raise ProblemError(f"x has {len(x)} entries; expected {self._outputs}.")
        return self._sample(x.tolist())

    def sample(self, y: list[float], constants: list[float]) -> Floats:
        self._follow(self._constants[: self._count] + constants[self._count :])
        return self._sample(y)

    def _sample(self, y: list[float]) -> Floats:
        if self.fallback and self._unknown_inputs > 0:
            raise ProblemError("With a delay, safety rests on the input before the run. Give it to reset(u0=).")
        complete = math.isfinite(sum(y))
        if not complete:
            y = [value if math.isfinite(value) else guess for value, guess in zip(y, self._guess(), strict=True)]
        if self._expected and complete and self._teaches:
            self._learn(self._rows(y))
        elif self._expected or not complete:
            self.skipped += 1
        errors = self._problem.error_terms(y)
        x = [g + e if period else s for s, g, e, period in zip(y, self._goal, errors, self._periods, strict=True)]
        u, memory = self.decide(y, self._memory)
        self._expect(x, u, complete)
        if self.fallback and not self._leads_to_safety(memory):
            u, memory = self._fallen_back(y, complete).decide(y, self._memory)
            self._expect(x, u, complete)
            self.overruled += 1
        self._memory, self._unknown_inputs = memory, self._unknown_inputs - 1
        return np.array(u)

    def _expect(self, x: list[float], u: list[float], complete: bool) -> None:
        point = x + self._extension.acting(self._memory, u)
        self._expected = self._predict(point)
        inside = all(low <= value <= high for value, (low, high) in zip(point, self._box, strict=True))
        self._teaches = complete and inside and self._unknown_inputs <= 0

    def _parts(self) -> list[tuple[float, list[float]]]:
        """Each state's offset and slopes."""
        assert self._expected
        values, width = self._expected, self._count + 1
        return [(values[i], values[i + 1 : i + width]) for i in range(0, len(values), width)]

    def _guess(self) -> list[float]:
        if self._expected:
            guess = [offset + sum(map(mul, slopes, self._estimator.weights)) for offset, slopes in self._parts()]
            if math.isfinite(sum(guess)):
                return guess
        return self._targets[: self._outputs]

    def _rows(self, y: list[float]) -> list[Row]:
        return [
            (math.remainder(offset - reading, period) if period else offset - reading, slopes, bound)
            for (offset, slopes), reading, period, bound in zip(
                self._parts(), y, self._periods, self._noise, strict=True
            )
        ]

    def _learn(self, rows: list[Row]) -> None:
        estimator, before = self._estimator, self._estimator.corrections
        if not estimator.learn(rows):
            self.restarts += 1
            estimator.forget()
            warnings.warn(
                "No parameters fit the readings any more: they have changed, or the noise is above the uncertainty, or "
                "the model is wrong. Adapting starts again from the whole range.",
                TrimtabWarning,
                stacklevel=4,
            )
            if not estimator.learn(rows):
                estimator.forget()
        if estimator.corrections > before:
            pairs = zip(self.regression.coefficients, estimator.weights, strict=True)
            self._follow([each.within_range(weight) for each, weight in pairs] + self._constants[self._count :])

    def _leads_to_safety(self, memory: list[float]) -> bool:
        if not self._teaches:
            return False
        assert self.fallback
        (offsets, slopes), setpoints = map(np.array, zip(*self._parts(), strict=True)), self._constants[self._count :]
        ends = slopes * np.array([self._estimator.low, self._estimator.high])[:, None]
        x = np.c_[
            offsets + ends.min(axis=0).sum(axis=1) - self._noise, offsets + ends.max(axis=0).sum(axis=1) + self._noise
        ]
        if safe := covers(self.fallback, x, memory, self.feasible, setpoints):
            self._safe_for = setpoints
        return safe

    def _fallen_back(self, y: list[float], complete: bool) -> Running:
        assert self.fallback
        if self._safe_for is None:
            setpoints, x = self._constants[self._count :], np.outer(y, [1, 1])
            x += np.outer(self._problem.disturbances[1], [-1, 1])
            if not (complete and covers(self.fallback, x, self._memory, self.feasible, setpoints)):
                self._expected = None
                raise ProblemError(
                    f"The run starts at {named(self._problem.plant.states, y)}, where the fallback law is not "
                    "proved for all parameters, so safety cannot be guaranteed. Start nearer the goal, or drop safe=."
                )
            self._safe_for = setpoints
        return self.fallback.controller.start(y, None, self.estimate, setpoint=self._safe_for)

    def __repr__(self) -> str:
        estimate = named(self._problem.plant.parameters, self.estimate)
        return f"<AdaptiveController: {estimate}, after {self.corrections} corrections>"
