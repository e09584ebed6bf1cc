"""A sample of the plant as an affine function of its unknown coefficients, with a bound on all that this leaves out.

A parameter's coefficient is itself, or 1 / (parameter + shift) where the plant divides by that. Each is scaled to run
from -1 to 1. The bounds are proved for readings within the state limits, or the domain where those are open.
"""

from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np

from ..core.algebra import tangent, with_last_fixed
from ..core.arrays import Floats
from ..core.atoms import ONE, Atoms, Combination
from ..core.errors import ModelError, ProblemError
from ..core.formulas import equations, symbol
from ..core.rounding import rounding_error
from ..core.sampling import spread
from ..core.symbols import Recorder, Symbol, build
from ..core.tape import Node, Tape
from ..model.arguments import LARGEST
from ..model.plant import Plant
from ..model.problem import Problem

_BENT, _BENT_BY_SAMPLING = 0.1, 0.5  # the remainder over a coefficient's typical effect, at which a plant is refused
_ROUNDING = 2.0**-36  # of a state's size, for evaluating the regression
_STRETCHES = np.arange(1, 5) / 4


class Coefficient(NamedTuple):
    low: float  # of the parameter
    high: float
    shift: float | None  # None if it is the parameter itself

    @property
    def middle_and_half(self) -> tuple[float, float]:
        """Before it is scaled. The half is negative for a reciprocal, so that it rises with the parameter."""
        first, last = (p if self.shift is None else 1 / (p + self.shift) for p in self[:2])
        return (first + last) / 2, (last - first) / 2

    def of(self, p: float) -> float:
        middle, half = self.middle_and_half
        return min(max(((p if self.shift is None else 1 / (p + self.shift)) - middle) / half, -1.0), 1.0)

    def parameter(self, scaled: Any) -> Any:
        middle, half = self.middle_and_half
        return middle + half * scaled if self.shift is None else 1 / (middle + half * scaled) - self.shift

    def within_range(self, scaled: float) -> float:
        return min(max(self.parameter(scaled), self.low), self.high)


class Regression(NamedTuple):
    coefficients: tuple[Coefficient, ...]
    tape: Tape  # from (x, u) to each state's offset and then its slopes, state by state
    box: Floats  # of the (x, u) for which the bounds hold
    remainder: Floats  # of the sampled model, from its affine part
    noise: Floats  # of the next reading, from the affine part at this one and the true coefficients

    @staticmethod
    def of(problem: Problem) -> "Regression":
        plant, (per_step, measurement, actuator) = problem.plant, problem.disturbances
        n, count = len(plant.states), len(plant.parameters)
        states = np.where(np.abs(problem.x_bounds) < LARGEST, problem.x_bounds, problem.domain)
        states = np.where(problem.period[:, None] > 0, problem.goal[:, None] + problem.box * (1 + 2.0**-30), states)
        box, coefficients = np.r_[states, problem.input_box], _coefficients(plant)
        rates = _in_coefficients(plant, coefficients)
        scaled = Plant(rates, plant.states, plant.inputs, plant.dt, plant.is_continuous, plant.substeps)
        sample = build(rates.inputs, lambda recorder, inputs: scaled.sample(recorder, inputs[:n], inputs[n:]))
        slopes = [_slope(sample, len(box) + j, name) for j, name in enumerate(plant.parameters)]

        def body(recorder: Recorder, inputs: list[Symbol]) -> Any:
            return np.transpose([recorder.inline(tape, inputs) for tape in (sample, *slopes)]).ravel()

        tape, middle = with_last_fixed(build(sample.inputs, body), [0.0] * count), np.r_[box, np.zeros((count, 2))]
        # The remainder is the integral of the slopes' change on the way from the middle, which only grows.
        remainder = sum(
            rounding_error(slope, middle, input_error=np.r_[np.zeros(len(box)), [stretch] * count], boxes=256)
            for slope in slopes
            for stretch in _STRETCHES
        ) / len(_STRETCHES) + _ROUNDING * (np.abs(problem.goal) + problem.x_scale)
        effects = np.nanmedian(np.abs(tape(spread(box, 512))), axis=0).reshape(n, -1)[:, 1:]
        _check_bend(plant, coefficients, rates, (effects / remainder[:, None]).max(axis=0))
        errors, whole = np.r_[measurement, actuator, np.zeros(count)], np.r_[box, np.tile([-1.0, 1.0], (count, 1))]
        noise = remainder + rounding_error(sample, whole, input_error=errors, boxes=512) + per_step + measurement
        if not np.isfinite(noise).all():
            raise ProblemError(
                f"The next {plant.states[np.isfinite(noise).argmin()]} cannot be predicted to within any bound. "
                "The plant may be undefined somewhere within the limits: narrow them."
            )
        if problem.periodic:  # a reading is put on the turn nearest to the prediction for the middle
            swing = rounding_error(sample, middle, input_error=np.r_[np.zeros(len(box)), np.ones(count)], boxes=256)
            if lost := [i for i in problem.periodic if not (swing + remainder + noise)[i] < problem.period[i] / 2]:
                raise ProblemError(
                    f"The parameters and the noise may move {plant.states[lost[0]]} by half a turn in one sample, "
                    "so a reading does not tell how far it went. Shorten dt, or narrow their ranges."
                )
        return Regression(coefficients, tape, box, remainder, noise)


def _slope(sample: Tape, index: int, name: str) -> Tape:
    try:
        return tangent(sample, index)
    except ModelError as error:
        raise ProblemError(
            f"The next state is not a continuous function of {name}, as adapting needs. {error}"
        ) from None


def _divisions(plant: Plant) -> dict[Node, tuple[int, Fraction, float]]:
    """Each node that is 1 / (factor * (parameter + shift)): which parameter, the factor and the shift."""
    atoms, found, first = Atoms(plant.tape.inputs), {}, len(plant.states + plant.inputs)

    def apply(node: Node, args: list[Combination]) -> Combination:
        read = list(args[0].keys() - {ONE}) if node.op == "recip" else []
        if len(read) == 1 and first <= read[0] < atoms.inputs:
            factor = args[0][read[0]]
            found[node] = read[0] - first, factor, float(args[0].get(ONE, 0) / factor)
        return atoms.apply(node, args)

    plant.tape.run([{i: Fraction(1)} for i in range(atoms.inputs)], apply)
    return found


def _coefficients(plant: Plant) -> tuple[Coefficient, ...]:
    shifts = {index: shift for index, _, shift in reversed(_divisions(plant).values())}
    coefficients = tuple(Coefficient(a, b, shifts.get(j)) for j, (a, b) in enumerate(plant.parameter_bounds.tolist()))
    for name, (low, high, shift) in zip(plant.parameters, coefficients, strict=True):
        if shift is not None and low <= -shift <= high:
            raise ProblemError(f"The plant divides by 0 at {name} = {-shift + 0.0:g}, which is within its range.")
    return coefficients


def _in_coefficients(plant: Plant, coefficients: tuple[Coefficient, ...]) -> Tape:
    first, divisions = len(plant.states + plant.inputs), _divisions(plant)

    def body(recorder: Recorder, inputs: list[Symbol]) -> Any:
        def apply(node: Node, args: list[Symbol]) -> Symbol:
            if node in divisions and coefficients[index := divisions[node][0]].shift == divisions[node][2]:
                middle, half = coefficients[index].middle_and_half
                return (middle + half * inputs[first + index]) * float(1 / divisions[node][1])
            return recorder.repeat(node, args)

        parameters = [each.parameter(scaled) for each, scaled in zip(coefficients, inputs[first:], strict=True)]
        return plant.tape.run(inputs[:first] + parameters, apply)

    return build(plant.tape.inputs, body)


def _check_bend(plant: Plant, coefficients: tuple[Coefficient, ...], rates: Tape, clarity: Floats) -> None:
    """`clarity` is each coefficient's typical effect over the remainder, in the state that shows it best."""
    first, names = len(plant.states + plant.inputs), plant.parameters
    for j in np.argsort(clarity):
        bends = [i - first for i in tangent(rates, first + j).inputs_read if i >= first]
        if bends and not clarity[j] * _BENT >= 1:
            other = next((i for i in bends if i != j), None)
            product = " * ".join(
                _written(names[i], coefficients[i]) for i in sorted({j, j if other is None else other})
            )
            own = _own_expression(plant, first + j) if other is None else None
            raise ProblemError(
                f"The plant is far from affine in {names[j]}, so it cannot be estimated with finitely many mistakes. "
                f"Make a parameter of the coefficient itself, such as {own or product}."
            )
        if first + j not in rates.inputs_read:
            raise ProblemError(f"The plant does not depend on {names[j]}, so it cannot be estimated.")
        if not clarity[j] * _BENT_BY_SAMPLING >= 1:
            raise ProblemError(
                f"Over one sample the plant is too far from affine in {names[j]}. Shorten dt, or narrow its range or "
                "the limits."
            )


def _written(name: str, coefficient: Coefficient) -> str:
    shift = coefficient.shift
    return symbol(name) if shift is None else f"1/({symbol(name)} + {shift:g})" if shift else f"1/{symbol(name)}"


def _own_expression(plant: Plant, index: int) -> str | None:
    """The last nonlinear value on the tape that depends on this input alone."""
    tape, names = plant.tape, plant.states + plant.inputs + plant.parameters
    for place in reversed(range(len(tape.nodes))):
        if tape.nodes[place].op != "linear" and (part := tape.selecting([tape.inputs + place])).inputs_read == [index]:
            return "; ".join(equations(part, names, ["c"]))
    return None
