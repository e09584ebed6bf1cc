"""The goal and the trim as they follow the constants: the plant's parameters, then the setpoints."""

from __future__ import annotations

import inspect
import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from ..core import polynomials
from ..core.arrays import Floats, frozen, named, vector
from ..core.errors import ProblemError
from ..core.sampling import spread
from ..core.symbols import Recorder, Symbol, build
from ..core.tape import Tape
from ..core.tracing import compare, trace
from . import arguments
from .checks import check_goal
from .equilibrium import find_trim
from .plant import MAX_CONSTANTS, Plant

if TYPE_CHECKING:
    from .problem import Problem

_CLOSE, TOO_FAR = 1e-8, 1e-4  # a fitted trim's error, in half-ranges of the input
_MOST_TERMS, _MOST_DEGREE = 70, 16


class Schedule(NamedTuple):
    setpoints: tuple[str, ...]
    ranges: Floats  # of the constants
    targets: Tape  # from the constants to the goal, then the trim
    travel: Floats  # how far each target goes from its value mid-range, as sampled. It only sizes the box


class Constants(NamedTuple):
    """What a problem's arguments say, before there is a trim."""

    plant: Plant
    setpoints: tuple[str, ...]
    ranges: Floats

    @staticmethod
    def of(plant: Plant, setpoints: Any) -> Constants:
        names, box = arguments.ranges(setpoints, "setpoints")
        if len(names + plant.parameters) > MAX_CONSTANTS:
            raise ProblemError(f"There are more than {MAX_CONSTANTS} parameters and setpoints, the limit.")
        if both := set(names) & set(plant.parameters):
            raise ProblemError(f"{min(both)!r} is both a parameter and a setpoint.")
        return Constants(plant, names, frozen(np.r_[plant.parameter_bounds, box]))

    def middle_of(self, tape: Tape, name: str) -> Floats:
        return vector(tape(self.ranges.mean(axis=1)[None])[0], len(tape.outputs), f"Mid-range, {name}")

    def recorded(self, function: Callable[..., Any], size: int, name: str) -> Tape:
        """From f(setpoint) or f(setpoint, p), or with no setpoints f(p), to a tape of the constants."""
        count, total = len(self.plant.parameters), len(self.ranges)
        if not total:
            raise ProblemError(f"{name} is a function, but there are no setpoints or parameters for it to follow.")
        required = [each for each in inspect.signature(function).parameters.values() if each.default is each.empty]
        order = [*range(count, total), *range(count)]
        sizes = [total - count, count] if len(required) == 2 else [total - count or count]
        order = order[: sum(sizes)]
        tape = trace(function, sizes, size, name)
        compare(tape, function, sizes, spread(self.ranges[order], 256), name)
        return build(total, lambda recorder, inputs: recorder.inline(tape, [inputs[i] for i in order]))

    def goal(self, given: Any) -> Tape | None:
        """None if it stays put. Without a function, each setpoint is the goal of the state with its name."""
        states = self.plant.states
        if callable(given):
            return self.recorded(given, len(states), "goal")
        if not self.setpoints:
            return None
        if strays := [name for name in self.setpoints if name not in states]:
            raise ProblemError(
                f"The setpoint {strays[0]!r} is not the name of a state, so pass goal=, a function of the setpoints."
            )
        rest = np.zeros(len(states)) if given is None else vector(given, len(states), "goal")

        def body(_: Recorder, inputs: list[Symbol]) -> Any:
            chosen = dict(zip(self.setpoints, inputs[len(self.plant.parameters) :], strict=True))
            return [chosen.get(name, value) for name, value in zip(states, rest, strict=True)]

        return build(len(self.ranges), body)

    def schedule(self, problem: Problem, goal: Tape | None, trim: Tape | None) -> Schedule | None:
        """Checks the goal throughout the ranges, and fits the trim unless it is given."""
        if not (count := len(self.ranges)):
            return None
        goal = goal or build(count, lambda recorder, _: problem.goal)
        points, (middle, half) = polynomials.nodes(count, min(40 * count**2, 256)), _middle_and_half(self.ranges)
        places = np.clip(middle + points * half, *self.ranges.T)
        goals = goal(places)
        trims = [None] * len(places) if trim is None else list(trim(places))
        found = np.array([self._trim(problem, *each) for each in zip(places, goals, trims, strict=True)])
        trim = trim or self._fitted(problem, points, found)
        targets = build(count, lambda recorder, inputs: recorder.inline(goal, inputs) + recorder.inline(trim, inputs))
        moves = targets(places) - np.r_[problem.goal, problem.trim]
        return Schedule(self.setpoints, self.ranges, targets, frozen(np.c_[moves.min(axis=0), moves.max(axis=0)]))

    def _trim(self, problem: Problem, place: Floats, goal: Floats, given: Floats | None) -> Floats:
        plant = self.plant.at(place[: len(self.plant.parameters)])
        try:
            check_goal(problem, goal)
            return find_trim(plant, goal, given, problem.u_bounds, problem.x_scale, problem.trim)
        except ProblemError as error:
            raise ProblemError(
                f"With {named(self.plant.parameters + self.setpoints, place)}: {error} "
                "goal= may be a function of the setpoints and p."
            ) from None

    def _fitted(self, problem: Problem, points: Floats, trims: Floats) -> Tape:
        """The polynomial of least degree that is close, less its negligible terms."""
        count, scale, (middle, half) = len(self.ranges), problem.input_scale, _middle_and_half(self.ranges)
        for degree in range(1, _MOST_DEGREE + 1):
            weights, errors = polynomials.fitted(points, trims - problem.trim, degree)
            if (errors <= _CLOSE * scale).all() or math.comb(count + degree + 1, count) > _MOST_TERMS:
                break
        if (errors > TOO_FAR * scale).any():
            worst = int((errors / scale).argmax())
            raise ProblemError(
                f"The trim of {problem.plant.inputs[worst]} is not smooth enough over these ranges: the best "
                f"polynomial is off by {errors[worst]:.2g}. Narrow them, or pass trim=, a function like goal=."
            )

        def body(recorder: Recorder, inputs: list[Symbol]) -> Any:
            scaled = [(value - centre) * (1 / size) for value, centre, size in zip(inputs, middle, half, strict=True)]
            terms = np.array(polynomials.monomials(scaled, degree))
            kept = np.abs(weights) > 1e-2 * _CLOSE * scale
            return [
                recorder.linear(row[keep], terms[keep], bias)
                for row, keep, bias in zip(weights.T, kept.T, problem.trim, strict=True)
            ]

        return build(count, body)


def _middle_and_half(box: Floats) -> tuple[Floats, Floats]:
    return box.mean(axis=1), np.diff(box)[:, 0] / 2
