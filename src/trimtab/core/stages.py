"""A tape regrouped for speed: a few stages, each a matrix product and then one operation on a vector.

Chains of linear operations are multiplied out in exact rational arithmetic, so each stored weight
is the true one, rounded once. Errors cancel as they really do, and a network's layer is one stage.
"""

import math
from collections import defaultdict
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from .arrays import Bools, Floats
from .errors import ModelError
from .table import Table
from .tape import OPERATIONS, Node, Tape, chunks

ONE = -1  # the key of a combination's constant term
LONG = 256  # terms, and
PRECISE = 2048  # bits, past which a combination becomes a value of its own, or chains grow without end

# A zero weight is kept, since it still passes on "undefined".
Combination = dict[int, Fraction]


class Stage(NamedTuple):
    """op(weights @ values[sources] + bias), with one block of rows for each argument."""

    op: str | Table  # as on the tape, but "relu" for "max", "copy" for "linear", and "where" also takes a - b
    sources: tuple[int, ...]  # numbered from the inputs on, stage by stage
    weights: Floats  # (arguments, width, sources)
    bias: Floats  # (arguments, width)
    reads: Bools  # like `weights`: which sources each argument depends on


class _Atoms:
    """The nonlinear operations of a tape, each on linear combinations of earlier ones."""

    def __init__(self, inputs: int) -> None:
        self.inputs = inputs
        self.depth = [0] * inputs
        self.definitions: list[tuple[str | Table, tuple[Combination, ...]]] = []
        self.known: dict[object, int] = {}

    def add(self, op: str | Table, *args: Combination) -> Combination:
        key = (op, *(frozenset(arg.items()) for arg in args))
        if key not in self.known:
            self.known[key] = len(self.depth)
            self.depth.append(1 + max((self.depth[i] for arg in args for i in arg if i != ONE), default=0))
            self.definitions.append((op, args))
        return {self.known[key]: Fraction(1)}

    def combine(self, *terms: tuple[Fraction | int, Combination]) -> Combination:
        total: Combination = {}
        for weight, combination in terms:
            for index, value in combination.items():
                product = value if weight == 1 else weight * value
                total[index] = total[index] + product if index in total else product
        total = {i: value for i, value in total.items() if value or i >= self.inputs}
        if len(total) > LONG or any(value.denominator.bit_length() > PRECISE for value in total.values()):
            return self.add("copy", total)
        return total

    def apply(self, node: Node, args: list[Combination]) -> Combination:
        constants = [arg.get(ONE, Fraction(0)) if arg.keys() <= {ONE} else None for arg in args]
        if node.op == "linear":
            terms = zip(map(Fraction, node.weights), args, strict=True)
            return self.combine((Fraction(node.bias), {ONE: Fraction(1)}), *terms)
        if node.op == "mul":
            for constant, other in zip(constants, reversed(args), strict=True):
                if constant is not None:
                    return self.combine((constant, other))
        if node.op == "recip" and constants[0]:
            return {ONE: 1 / constants[0]}
        if node.op == "max":
            return self.combine((1, args[1]), (1, self.add("relu", self.combine((1, args[0]), (-1, args[1])))))
        if node.op == "where":
            return self.add("where", *args, self.combine((1, args[1]), (-1, args[2])))
        return self.add(node.table or node.op, *args)


def _stage(op: str | Table, rows: list[tuple[Combination, ...]], places: dict[int, int]) -> Stage:
    sources = sorted({places[i] for row in rows for arg in row for i in arg if i != ONE}) or [0]
    columns = {source: column for column, source in enumerate(sources)}
    weights = np.zeros((len(rows[0]), len(rows), len(sources)))
    bias, reads = np.zeros(weights.shape[:2]), np.zeros(weights.shape, dtype=bool)
    try:
        for r, row in enumerate(rows):
            for a, arg in enumerate(row):
                for index, value in arg.items():
                    if index == ONE:
                        bias[a, r] = value
                    else:
                        at = a, r, columns[places[index]]
                        weights[at], reads[at] = value, True
    except OverflowError:
        raise ModelError("The model's constants multiply to more than a float can hold.") from None
    return Stage(op, tuple(sources), weights, bias, reads)


def stages(tape: Tape) -> tuple[Stage, ...]:
    """The tape in stages. The last is a "copy" that gives the outputs."""
    atoms = _Atoms(tape.inputs)
    outputs = tape.run([{i: Fraction(1)} for i in range(tape.inputs)], atoms.apply)
    groups = defaultdict(list)
    for index, (op, args) in enumerate(atoms.definitions, tape.inputs):
        groups[atoms.depth[index], op].append((index, args))
    places = {i: i for i in range(tape.inputs)}
    result = []
    for (_, op), members in sorted(groups.items(), key=lambda group: group[0][0]):
        result.append(_stage(op, [args for _, args in members], places))
        for index, _ in members:
            places[index] = len(places)
    return (*result, _stage("copy", [(output,) for output in outputs], places))


_UFUNCS = {"sin": np.sin, "cos": np.cos, "tanh": np.tanh, "exp": np.exp, "copy": np.positive}
_STAGED = OPERATIONS | {
    "relu": lambda xp, a: xp.maximum(a, 0.0),
    "where": lambda xp, test, a, b, _: OPERATIONS["where"](xp, test, a, b),
}


@dataclass(frozen=True)
class Staged:
    """A tape evaluated in NumPy a stage at a time, which is what makes a network quick to call."""

    tape: Tape

    @cached_property
    def _plan(self) -> tuple[list[tuple[Any, Floats, slice, slice]], int]:
        """Each stage's operation, matrix, and the rows it reads and writes. Row 0 holds 1."""
        plan, end = [], 1 + self.tape.inputs
        for stage in stages(self.tape):
            arguments, width = stage.bias.shape
            read = 2 + max(stage.sources)
            matrix = np.zeros((arguments * width, read))
            matrix[:, 0] = stage.bias.ravel()
            matrix[:, np.add(stage.sources, 1)] = stage.weights.reshape(len(matrix), -1)
            plan.append((stage.op, matrix, slice(read), slice(end, end + width)))
            end += width
        return plan, end

    def _columns(self, points: Floats) -> Floats:
        plan, size = self._plan
        values = np.empty((size, *points.shape[1:]))
        values[0], values[1 : 1 + len(points)] = 1.0, points
        for op, matrix, read, written in plan:
            args = matrix.dot(values[read])
            if op in _UFUNCS:
                _UFUNCS[op](args, values[written])
            else:
                values[written] = _STAGED.get(op, op)(np, *args.reshape(-1, *values[written].shape))
        return values[written]

    @np.errstate(all="ignore")
    def one(self, point: Floats) -> Floats:
        """Shape (inputs,) to (outputs,)."""
        result = self._columns(point)
        return result if math.isfinite(sum(result.tolist())) else self.tape(point[None])[0]

    @np.errstate(all="ignore")
    def __call__(self, points: Floats) -> Floats:
        """Shape (N, inputs) to (N, outputs)."""
        result = np.empty((len(points), len(self.tape.outputs)))
        for chunk in chunks(len(points), 4 * self._plan[1]):
            result[chunk] = self._columns(points[chunk].T).T
        # A matrix product spreads NaN even from a branch that is not taken.
        if (doubtful := ~np.isfinite(result).all(axis=1)).any():
            result[doubtful] = self.tape(points[doubtful])
        return result
