"""Enclosures of one step, from a cell of a lattice under a box of inputs. They depend on no value function."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from ..core.symbols import Recorder, Symbol, build
from ..core.tape import Tape
from ..core.xla import compiled, stored
from ..model.problem import Problem
from .boxes import box_forms, box_reach
from .floor import exit_costs, input_weights
from .forms import LARGEST, Forms, Program, enclose, joined, radius, total
from .lattice import LEVELS, Lattice
from .rules import ROUNDING

WINDOW = 3  # the most cells that a box may meet along an axis; a wider one reads a higher level of the pyramid
_FAR, _THIN = 2**20, 2.0**-10  # in cells


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Model:
    """All that the kernel knows of a problem. Vectors are columns, to broadcast over the batch."""

    substeps: int = field(metadata={"static": True})
    motion: Program
    tangent: Program
    input_weights: Any
    residual: Any
    cost_residual: Any
    exit_costs: Any

    @staticmethod
    def of(problem: Problem) -> "Model":
        return Model(
            substeps=problem.plant.substeps or 1,
            motion=Program.of(problem.motion),
            tangent=Program.of(_tangent(problem)),
            input_weights=input_weights(problem)[:, None],
            residual=problem.residual[:, None],
            cost_residual=np.float64(2 * problem.cost_residual),  # the lattice is a little wider than the box
            exit_costs=exit_costs(problem)[:, :, None],
        )


def _tangent(problem: Problem) -> Tape:
    """(e, u, d) to the stage cost of the input u + d, less d'Rd."""
    n, m = problem.N.shape

    def body(recorder: Recorder, inputs: list[Symbol]) -> Any:
        z = inputs[:n] + [u - trim for u, trim in zip(inputs[n:], problem.trim, strict=False)]
        rises = recorder.layer(2 * np.c_[problem.N.T, problem.R], z)
        (cost,) = recorder.inline(problem.cost, inputs[: n + m])
        return [sum((rise * d for rise, d in zip(rises, inputs[n + m :], strict=True)), cost)]

    return build(n + 2 * m, body)


class Move(NamedTuple):
    """The first n symbols of the forms are exactly the cell's axes, and the others span the inputs."""

    cost: Forms  # at most the stage cost, even with the bowl added
    bowl: Array  # (m, batch): weights on the squares of the inputs' symbols
    after: Forms  # the next state, in units that run from -1 to 1 across the box
    box: Array  # (2, n, batch): the next states that are in the lattice, in cells from the first of `nodes`
    nodes: Array  # (n, WINDOW + 1, batch): indexes in the pyramid
    lands: Array  # whether the next state may be in the box
    exit_cost: Array  # at most the total cost from any next state that is not


@compiled
def moves(model: Model, lattice: Lattice, cells: Array, inputs: Array) -> Move:
    """The cells' indexes have shape (n, batch), and the inputs' low and high ends (2, m, batch)."""
    cost, bowl, after = _step(model, lattice, cells, inputs)
    reach = radius(after, after.size, box_reach)
    low, high = after.centre - reach, after.centre + reach
    lands = (lattice.wraps | ((high >= 0) & (low <= lattice.count))).all(axis=0)
    exit_cost = jnp.where(jnp.stack([low < 0, high > lattice.count]), model.exit_costs, jnp.inf).min(axis=(0, 1))

    start, end = jnp.where(lattice.wraps, -_FAR, 0), jnp.where(lattice.wraps, _FAR, lattice.count)
    low, high = stored((jnp.clip(low, start, end - _THIN), jnp.clip(high, start + _THIN, end)))
    box, nodes, lost = _window(lattice, low, high)
    half = (high - low) / 2
    after = Forms((after.centre - low) / half - 1, after.slope / half[:, None], after.error / half)
    return Move(cost, bowl, after, box, nodes, lands & ~lost, jnp.where(lands & lost, 0, exit_cost))


def _step(model: Model, lattice: Lattice, cells: Array, inputs: Array) -> tuple[Forms, Array, Forms]:
    """The stage cost, or 0 if it may be undefined. The next state in cells, or anywhere if it may be undefined."""
    n, side = len(cells), lattice.width / lattice.count
    low = lattice.low + cells * side
    start = box_forms(jnp.r_[low, inputs[0]], jnp.r_[low + side, inputs[1]])
    state, u = start.rows(slice(n)), start.rows(slice(n, None))
    # This covers how far the symbols are from running exactly across the cell.
    state = state._replace(error=state.error + 4 * ROUNDING * lattice.width)

    middle, offset = u._replace(slope=0 * u.slope), u._replace(centre=0 * u.centre)
    cost = enclose(model.tangent, joined(state, middle, offset), box_reach)
    bowl = model.input_weights * total(u.slope, 1) ** 2
    cost = cost._replace(error=cost.error + model.cost_residual + ROUNDING * (cost.size + total(bowl, 0)))
    priced = cost.size < LARGEST

    e = jax.lax.fori_loop(0, model.substeps, lambda _, x: enclose(model.motion, joined(x, u), box_reach), state)
    error = e.error + model.residual + ROUNDING * (e.size + lattice.width)
    after = Forms((e.centre - lattice.low) / side, e.slope / side[:, None], error / side)
    placed = (e.size < LARGEST) & (after.size < LARGEST)
    return _or_else(cost, priced, 0), jnp.where(priced, bowl, 0), _or_else(after, placed, LARGEST)


def _or_else(forms: Forms, known: Array, error: float) -> Forms:
    centre, slope = jnp.where(known, forms.centre, 0), jnp.where(known[:, None], forms.slope, 0)
    return stored(Forms(centre, slope, jnp.where(known, forms.error, error)))


def _window(lattice: Lattice, low: Array, high: Array) -> tuple[Array, Array, Array]:
    """A move's box and nodes, and whether it is lost: spread over so many turns that no level holds it."""
    first, last = stored((jnp.floor(low).astype(int), jnp.ceil(high).astype(int)))
    level = jnp.asarray(sum(-(-last >> k) - (first >> k) > WINDOW for k in range(LEVELS)))
    count = lattice.count >> level
    lost = ((count == 0) | (first <= -_FAR) | (last >= _FAR)).any(axis=0)
    first, last = first >> level, -(-last >> level)
    nodes = jnp.minimum(first[:, None] + jnp.arange(WINDOW + 1)[:, None], last[:, None])
    nodes = jnp.where(lattice.wraps[:, None], nodes & (count - 1)[:, None], nodes)
    nodes += (2 * (lattice.count - count) + level)[:, None]  # the lengths of the levels below
    return jnp.stack([low, high]) / (1 << level) - first, jnp.where(lost, 0, nodes).astype(jnp.int32), lost
