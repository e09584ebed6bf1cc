"""A tape regrouped for speed: a few stages, each a matrix product and then one operation on a vector.

Each weight is the exact one, rounded once. A network's layer comes out as one stage.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from .arrays import Bools, Floats
from .atoms import ONE, Combination, collapse
from .errors import ModelError
from .table import Table
from .tape import OPERATIONS, Tape, rows_in_cache

_LONG, _MOST_ATOMS = 600, 4096
_BLOCK = 2**15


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


_UFUNCS: dict[Any, np.ufunc] = {"sin": np.sin, "cos": np.cos, "tanh": np.tanh, "exp": np.exp}
_OTHERS: dict[Any, Any] = OPERATIONS | {
    "copy": lambda xp, a: a,
    "relu": lambda xp, a: xp.maximum(a, 0.0),
    "where": lambda xp, test, a, b, _: OPERATIONS["where"](xp, test, a, b),
}


def is_wide(tape: Tape) -> bool:
    """Whether it is long, but in few stages, as a network or a series is. It is then far quicker in stages."""
    if len(tape.nodes) < _LONG or not fits(tape):
        return False
    atoms = collapse(tape)
    return 8 * max(atoms.depth) < len(atoms.definitions) and all(op != "where" for op, _ in atoms.definitions)


def fits(tape: Tape) -> bool:
    """Whether `Staged` is small enough. Its matrices may grow as the square of the nonlinear operations."""
    return len(collapse(tape).definitions) <= _MOST_ATOMS


def evaluate(tape: Tape, inputs: Sequence[Any], xp: Any) -> Any:
    """`Tape.evaluate`, a stage at a time. A value that is undefined spoils all the outputs."""
    values = xp.stack(inputs)
    for stage in stages(tape):
        args = stage.weights @ values[np.array(stage.sources)] + stage.bias[..., None]
        values = xp.concatenate([values, _OTHERS.get(stage.op, stage.op)(xp, *args)])
    return values[-len(tape.outputs) :]


def _in_place(op: str | Table) -> Callable[[Floats, Floats], Any]:
    def apply(args: Floats, out: Floats) -> None:
        out[...] = _OTHERS.get(op, op)(np, *args.reshape(-1, *out.shape))

    return _UFUNCS.get(op, apply)


class _Workspace:
    """Buffers for points of one shape, with every view made ahead, since a call takes only microseconds."""

    def __init__(self, inputs: int, matrices: list[tuple[Stage, Floats]], shape: tuple[int, ...]) -> None:
        values = np.ones((1 + inputs + sum(stage.bias.shape[1] for stage, _ in matrices), *shape))
        self.inputs, self.steps, end = values[1 : 1 + inputs], [], 1 + inputs
        for stage, matrix in matrices:
            read, written = values[: matrix.shape[1]], values[end : end + stage.bias.shape[1]]
            self.steps.append((matrix.dot, read, np.empty((len(matrix), *shape)), _in_place(stage.op), written))
            end += len(written)
        self.last, self.read = self.steps.pop()[:2]

    @np.errstate(all="ignore")
    def run(self, points: Any) -> Floats:
        self.inputs[:] = points
        for product, read, args, operation, written in self.steps:
            operation(product(read, args), written)
        return self.last(self.read)


class Staged:
    """A tape evaluated in NumPy a stage at a time, which is what makes a network quick to call.

    A matrix product spreads NaN even from a branch that is not taken, so the tape itself has the last word
    on results that are not finite.
    """

    def __init__(self, tape: Tape) -> None:
        self.tape, self._matrices = tape, []
        for stage in stages(tape):
            matrix = np.zeros((stage.bias.size, 2 + max(stage.sources)))  # the first value is 1
            matrix[:, 0] = stage.bias.ravel()
            matrix[:, np.add(stage.sources, 1)] = stage.weights.reshape(len(matrix), -1)
            self._matrices.append((stage, matrix))
        self._idle: list[_Workspace] = []  # a call takes one out, so threads never share
        self._chunk = rows_in_cache(4 * sum(len(matrix) for _, matrix in self._matrices))
        # How many rows a caller should prepare at a time. They are whole chunks, since BLAS rounds a chunk's last rows
        # in its own way, and enough of them to pay for a workspace.
        self.block = self._chunk * math.ceil(_BLOCK / self._chunk)
        # Up to here it is quicker than the tape, which spends its time on calls to NumPy.
        self.few_rows = min(2**16 // sum(stage.bias.shape[1] for stage, _ in self._matrices), 1024)

    def one(self, point: Sequence[float] | Floats) -> list[float]:
        try:
            workspace = self._idle.pop()
        except IndexError:
            workspace = _Workspace(self.tape.inputs, self._matrices, ())
        result = workspace.run(point).tolist()
        self._idle.append(workspace)
        return result if math.isfinite(sum(result)) else self.tape(np.array([point]))[0].tolist()

    def __call__(self, points: Floats) -> Floats:
        """Shape (N, inputs) to (N, outputs)."""
        result, workspace = np.empty((len(points), len(self.tape.outputs))), None
        for start in range(0, len(points), self._chunk):
            columns = points[start : start + self._chunk].T
            if workspace is None or workspace.inputs.shape != columns.shape:
                workspace = _Workspace(self.tape.inputs, self._matrices, columns.shape[1:])
            result[start : start + self._chunk] = workspace.run(columns).T
        if not np.isfinite(result).all():
            doubtful = ~np.isfinite(result).all(axis=1)
            result[doubtful] = self.tape(points[doubtful])
        return result
