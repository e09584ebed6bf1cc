"""A tape regrouped for speed: a few stages, each a matrix product and then one operation on a vector.

Each weight is the exact one, rounded once. A network's layer comes out as one stage.
"""

import math
from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from .arrays import Bools, Floats
from .atoms import ONE, Combination, collapse
from .errors import ModelError
from .table import Table
from .tape import OPERATIONS, Tape, chunks


class Stage(NamedTuple):
    """op(weights @ values[sources] + bias), with one block of rows for each argument."""

    op: str | Table  # an atom's
    sources: tuple[int, ...]  # numbered from the inputs on, stage by stage
    weights: Floats  # (arguments, width, sources)
    bias: Floats  # (arguments, width)
    reads: Bools  # like `weights`: which sources each argument depends on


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
    atoms = collapse(tape)
    groups = defaultdict(list)
    for index, (op, args) in enumerate(atoms.definitions, tape.inputs):
        groups[atoms.depth[index], op].append((index, args))
    places = {i: i for i in range(tape.inputs)}
    result = []
    for (_, op), members in sorted(groups.items(), key=lambda group: group[0][0]):
        result.append(_stage(op, [args for _, args in members], places))
        for index, _ in members:
            places[index] = len(places)
    return (*result, _stage("copy", [(output,) for output in atoms.outputs], places))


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
