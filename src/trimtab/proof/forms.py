"""Affine forms with rounding, pushed through a tape's stages for a batch of cells at once.

The batch is the last axis of every array. A form stands for the values

    centre + sum(slope[j] * s[j]) + d,    |d| <= error,

where the symbols s lie in [-1, 1] and are shared between forms.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import reduce
from itertools import pairwise
from operator import add, and_
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from ..core.errors import ModelError
from ..core.stages import stages
from ..core.tape import Tape
from ..core.xla import on_cpu, stored
from .rules import ROUNDING, RULES, Line
from .tables import Slopes

# A value past LARGEST counts as undefined, and is held as 0 +- UNDEFINED. That is finite, so a zero weight
# or an untaken branch drops it, while no weight that reads it can bring it back under LARGEST.
LARGEST, UNDEFINED = 1e60, 1e300
# Added to each error. It covers underflow and flushed subnormals, even when multiplied by LARGEST cubed.
FLOOR = 1e-90
_TRACING = 2.0**-30  # the rounding of the backward pass over a whole tape, as a share of the forward error
_MOST_TERMS = 4096  # in one sum, for ROUNDING to cover it


class Forms(NamedTuple):
    centre: Array  # (rows, batch)
    slope: Array  # (rows, symbols, batch)
    error: Array  # (rows, batch)

    def rows(self, index: Any) -> "Forms":
        return Forms(*(part[index] for part in self))

    @property
    def size(self) -> Array:
        return jnp.abs(self.centre) + total(jnp.abs(self.slope), 1) + self.error


Reach = Callable[[Array], Array]  # from slopes to a bound on |sum(slope[j] * s[j])|


def joined(*forms: Forms) -> Forms:
    return Forms(*(jnp.concatenate(parts) for parts in zip(*forms, strict=True)))


def total(array: Array, axis: int) -> Array:
    """A sum. Over a short axis it is written out, which XLA's CPU backend fuses with its neighbours."""
    if array.shape[axis] > 8 or not on_cpu():
        return stored(array.sum(axis))
    parts = jnp.unstack(array, axis=axis)
    return sum(parts[1:], parts[0])


def times(matrix: Array, array: Array) -> Array:
    """matrix @ array, on the array's first axis."""
    if matrix.shape[1] > 8 if on_cpu() else min(matrix.shape) > 16:
        return jnp.tensordot(stored(matrix), array, 1)
    columns = matrix.reshape(matrix.shape + (1,) * (array.ndim - 1))
    if not on_cpu():
        return (columns * array).sum(1)
    return reduce(add, (columns[:, k] * array[k] for k in range(len(array))))


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Program:
    """A tape's stages. The weights are arguments of the compiled kernel, so a new law reuses it."""

    layout: tuple[tuple[str, tuple[int, ...]], ...] = field(metadata={"static": True})
    weights: tuple[tuple[Any, Any, Any], ...]  # each stage's weights, bias, and bounds on |weights|
    tables: tuple[Slopes | None, ...]

    @staticmethod
    def of(tape: Tape) -> "Program":
        staged = stages(tape)
        for stage in staged:
            if max(np.abs(stage.weights).max(), np.abs(stage.bias).max()) > LARGEST:
                raise ModelError(f"The model has a coefficient above {LARGEST:g}. Change its units.")
            if stage.reads.sum(axis=-1).max() > _MOST_TERMS:
                raise ModelError(f"The model has a sum of more than {_MOST_TERMS} terms, the limit.")
        return Program(
            tuple((s.op if isinstance(s.op, str) else "table", s.sources) for s in staged),
            tuple((s.weights, s.bias, np.where(s.reads, np.abs(s.weights) + FLOOR, 0)) for s in staged),
            tuple(None if isinstance(s.op, str) else Slopes.of(s.op) for s in staged),
        )


def along(line: Line, args: Sequence[Forms], sizes: Sequence[Array]) -> tuple[Forms, list[Array], Array]:
    """The forms that a rule's line gives, its slopes, and the error that is new in them.

    `sizes` bound the sum of the magnitudes of each argument's terms, which is what rounding scales with.
    """
    size = jnp.abs(line.value) + line.error
    for slope, bound in zip(line.slopes, sizes, strict=True):
        size += jnp.where(slope == 0, 0, jnp.abs(slope) * bound)
    own = stored(jnp.where(line.defined & (size < LARGEST), line.error + ROUNDING * size + FLOOR, UNDEFINED))
    slopes = stored([jnp.where(own < UNDEFINED, slope, 0) for slope in line.slopes])
    used = list(zip(slopes, args, strict=True))
    forms = Forms(
        jnp.where(own < UNDEFINED, line.value, 0),
        reduce(add, (slope[:, None] * arg.slope for slope, arg in used)),
        own + sum(jnp.abs(slope) * jnp.minimum(arg.error, UNDEFINED) for slope, arg in used),
    )
    return stored(forms), slopes, own


def radius(forms: Forms, size: Array, reach: Reach) -> Array:
    """How far the forms' values may be from their centres."""
    return stored(reach(forms.slope) + forms.error + ROUNDING * size + FLOOR)


def hull(a: Forms, b: Forms) -> Forms:
    """Forms that hold the values of both."""
    gap = Forms((a.centre - b.centre) / 2, (a.slope - b.slope) / 2, jnp.maximum(a.error, b.error))
    return Forms(b.centre + gap.centre, b.slope + gap.slope, gap.size + ROUNDING * (a.size + b.size) + FLOOR)


def _pieces(sources: Sequence[int], starts: Sequence[int]) -> list[tuple[int, slice, slice]]:
    """Sources as runs within one block: the block, the run's rows in it, and its columns."""
    blocks = np.searchsorted(starts, sources, side="right") - 1
    breaks = [0, *(np.flatnonzero((np.diff(sources) > 1) | (np.diff(blocks) > 0)) + 1), len(sources)]
    pieces = []
    for begin, end in pairwise(breaks):
        first = sources[begin] - starts[blocks[begin]]
        pieces.append((int(blocks[begin]), slice(first, first + end - begin), slice(begin, end)))
    return pieces


def enclose(program: Program, inputs: Forms, reach: Reach) -> Forms:
    """Forms that hold the program's outputs wherever the inputs lie in theirs."""
    blocks, starts, trail = [stored(inputs)], [0], []
    for (op, sources), (weights, bias, magnitudes), table in zip(
        program.layout, program.weights, program.tables, strict=True
    ):
        pieces = _pieces(sources, starts)
        read = stored(joined(*(blocks[block].rows(rows) for block, rows, _ in pieces)))
        read_size, args, sizes = stored(read.size), [], []
        for w, b, magnitude in zip(weights, bias[:, :, None], magnitudes, strict=True):
            args.append(stored(Forms(times(w, read.centre) + b, times(w, read.slope), times(magnitude, read.error))))
            sizes.append(stored(times(magnitude, read_size) + jnp.abs(b)))
        rule = RULES[op] if table is None else table.rule
        line = rule([a.centre for a in args], [radius(a, s, reach) for a, s in zip(args, sizes, strict=True)])
        # An undefined branch of a `where` spoils the result only through its slope, if it has one.
        needed = [size < LARGEST for size in (sizes[:1] if op == "where" else sizes)]
        forms, slopes, own = along(line._replace(defined=reduce(and_, needed, line.defined)), args, sizes)
        starts.append(starts[-1] + len(blocks[-1].centre))
        blocks.append(forms)
        trail.append((pieces, weights, slopes, own))
    added_up = blocks[-1].error
    traced = _traced_error(trail, blocks[0].error, [len(block.centre) for block in blocks]) + _TRACING * added_up
    return stored(blocks[-1]._replace(error=jnp.where((traced < added_up) & (added_up < LARGEST), traced, added_up)))


def _traced_error(trail: list[Any], input_error: Array, widths: list[int]) -> Array:
    """Each error carried to the outputs with its sign, so that its paths can cancel.

    The forward pass adds up magnitudes, which is several times looser through a network.
    """
    count, batch = widths[-1], input_error.shape[1]
    effects = [jnp.zeros((width, count, batch)) for width in widths[:-1]]
    effects.append(jnp.broadcast_to(jnp.eye(count)[:, :, None], (count, count, batch)))
    error = jnp.zeros((count, batch))
    for index in reversed(range(len(trail))):
        pieces, weights, slopes, own = trail[index]
        effect = stored(effects[index + 1])
        error += total(jnp.abs(effect) * own[:, None], 0)
        back = stored(sum(times(w.T, effect * s[:, None]) for w, s in zip(weights, slopes, strict=True)))
        for block, rows, columns in pieces:
            effects[block] += jnp.pad(back[columns], ((rows.start, widths[block] - rows.stop), (0, 0), (0, 0)))
    return error + total(jnp.abs(effects[0]) * input_error[:, None], 0)
