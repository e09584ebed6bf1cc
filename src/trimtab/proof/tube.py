"""One step of the closed loop, for a batch of zonotopes.

A zonotope is centre + generators @ s, s in [-1, 1]. Some of its symbols are the starting cell's own axes.
Each step's errors get new symbols, and the oldest are folded into them: folding at every step would wrap
a thin set in a fat box over and over.
"""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from ..core.slopes import above
from ..core.symbols import Recorder, Symbol, build
from ..core.xla import stored
from ..model.controller import Controller
from . import rules
from .ellipsoid import Ellipsoid
from .forms import FLOOR, LARGEST, Forms, Program, Reach, along, enclose, hull, joined, radius, total
from .rules import ROUNDING

MEMORY = 16  # steps for which an error keeps its own symbols


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Loop:
    """All that the kernel knows of a closed loop. Vectors are columns, to broadcast over the batch."""

    substeps: int = field(metadata={"static": True})
    periodic: tuple[int, ...] = field(metadata={"static": True})
    law: Program
    motion: Program
    prices: Program  # (e, u) to the stage cost and V
    offset: Any  # trim - law(0): its middle and radius
    residual: Any
    input_limits: Any
    state_limits: Any  # rounded inward
    period: Any
    scale: Any
    tail_weight: Any  # at least 1 / share

    @staticmethod
    def of(controller: Controller, ellipsoid: Ellipsoid) -> "Loop":
        problem = controller.problem

        def prices(recorder: Recorder, inputs: list[Symbol]) -> Any:
            squares = [y * y for y in recorder.layer(ellipsoid.factor, inputs[: len(problem.goal)])]
            return [*recorder.inline(problem.cost, inputs), sum(squares)]

        offsets = [float(trim) - law.centre for trim, law in zip(problem.trim, controller.at_goal, strict=True)]
        middles = [float(offset.mid()) for offset in offsets]
        radii = [above(abs(offset - middle)) for offset, middle in zip(offsets, middles, strict=True)]
        return Loop(
            substeps=problem.plant.substeps or 1,
            periodic=problem.periodic,
            law=Program.of(controller.law),
            motion=Program.of(problem.motion),
            prices=Program.of(build(problem.cost.inputs, prices)),
            offset=np.array([middles, radii])[:, :, None],
            residual=problem.residual[:, None],
            input_limits=problem.u_bounds.T[:, :, None],
            state_limits=problem.limits.T[:, :, None] * (1 - ROUNDING),
            period=problem.period[:, None],
            scale=problem.x_scale[:, None],
            tail_weight=np.float64((1 + ROUNDING) / ellipsoid.share),
        )


class Zonotope(NamedTuple):
    centre: Array  # (n, batch)
    axes: Array  # (n, n, batch): the generators of the starting cell's own symbols
    errors: Array  # (n, MEMORY, n + m, batch): those of each recent step's errors, the latest first
    extent: Array  # (n, batch): at least the distance from the centre

    @staticmethod
    def of(centre: Array, axes: Array, errors: Array) -> "Zonotope":
        axes, errors = stored((axes, errors))
        extent = total(jnp.abs(axes), 1) + _magnitude(errors)
        return Zonotope(centre, axes, errors, stored(extent * (1 + ROUNDING) + FLOOR))

    def spread(self, slope: Array) -> tuple[Array, Array]:
        """A step's forms have one symbol for each state, over its extent. These are their slopes in ours."""
        per_unit = stored(slope[:, : len(self.centre)] / self.extent)
        return total(per_unit[:, :, None] * self.axes, 1), total(per_unit[:, :, None, None] * self.errors, 1)

    def split(self, slope: Array) -> tuple[Array, Array]:
        """The slopes in the starting cell's symbols, and the most that all others add."""
        in_axes, in_errors = self.spread(slope)
        independent = jnp.unstack(jnp.abs(slope[:, len(self.centre) :]), axis=1)
        return in_axes, sum(independent, _magnitude(in_errors))

    def reach(self, slope: Array) -> Array:
        in_axes, others = self.split(slope)
        return total(jnp.abs(in_axes), 1) + others


def _magnitude(errors: Array) -> Array:
    # Two short sums, since XLA vectorises only a sum that it can unroll.
    return total(stored(jnp.abs(errors).sum(axis=1)), 1)


def diagonal(values: Array) -> Array:
    return jnp.where(jnp.eye(len(values), dtype=bool)[:, :, None], values[:, None], 0)


def step(loop: Loop, now: Zonotope, shift: Array) -> Forms:
    """Rows for the next state, the stage cost and V, at the states `now` moved by `shift` periods."""
    moved = shift * loop.period
    state = Forms(now.centre + moved, diagonal(now.extent), ROUNDING * jnp.abs(moved))
    u = _input(loop, state, now.reach)
    # The input's error gets symbols of its own, since it moves the state along B only.
    m = len(u.centre)
    u = Forms(u.centre, jnp.concatenate([u.slope, diagonal(u.error)], axis=1), jnp.zeros_like(u.error))
    state = state._replace(slope=jnp.pad(state.slope, ((0, 0), (0, m), (0, 0))))
    after = jax.lax.fori_loop(0, loop.substeps, lambda _, x: enclose(loop.motion, joined(x, u), now.reach), state)
    after = after._replace(error=after.error + loop.residual)
    return stored(joined(after, enclose(loop.prices, joined(state, u), now.reach)))


def _input(loop: Loop, state: Forms, reach: Reach) -> Forms:
    raw = enclose(loop.law, state, reach)
    size = raw.size + jnp.abs(loop.offset[0])
    raw = Forms(raw.centre + loop.offset[0], raw.slope, raw.error + loop.offset[1])
    line = rules.clip(raw.centre, radius(raw, size, reach), *loop.input_limits)
    return along(line._replace(defined=size < LARGEST), [raw], [size])[0]


def seams_crossed(loop: Loop, now: Zonotope) -> Array:
    """A bit for each periodic state whose range holds the seam."""
    crossed = jnp.abs(now.centre) + now.extent >= loop.period * (0.5 - ROUNDING)
    return sum(
        (crossed[i].astype(int) << bit for bit, i in enumerate(loop.periodic)),
        jnp.zeros(crossed.shape[1], int),
    )


def shift_to(loop: Loop, now: Zonotope, side: Array) -> Array:
    """The periods that bring the part beyond each seam in `side` back into the box."""
    shift = jnp.zeros_like(now.centre)
    for bit, i in enumerate(loop.periodic):
        shift = shift.at[i].set(jnp.where(side >> bit & 1, jnp.where(now.centre[i] > 0, -1.0, 1.0), 0))
    return shift


def _wrapped(loop: Loop, forms: Forms, towards: Any) -> Forms:
    """The first n rows, moved by whole periods to lie near `towards`."""
    period = jnp.pad(loop.period, ((0, len(forms.centre) - len(loop.period)), (0, 0)))
    moved = period * jnp.round((forms.centre - towards) / jnp.where(period > 0, period, 1))
    return Forms(forms.centre - moved, forms.slope, forms.error + ROUNDING * jnp.abs(moved))


def either_side(loop: Loop, a: Forms, b: Forms) -> Forms:
    return hull(a, _wrapped(loop, b, a.centre))


def advanced(loop: Loop, now: Zonotope, after: Forms) -> Zonotope:
    """The zonotope of the next state's forms."""
    n = len(now.centre)
    after = _wrapped(loop, after, 0.0) if loop.periodic else after
    axes, errors = stored(now.spread(after.slope))
    error = stored(after.error + total(jnp.abs(errors[:, -1]), 1) + ROUNDING * after.size)
    latest = stored(jnp.concatenate([diagonal(error), after.slope[:, n:]], axis=1))
    return Zonotope.of(after.centre, axes, jnp.concatenate([latest[:, None], errors[:, :-1]], axis=1))


def ceiling(now: Zonotope, forms: Forms) -> tuple[Array, Array]:
    """An affine bound from above in the starting cell's symbols: its constant, and its slopes."""
    in_axes, others = now.split(forms.slope)
    return stored((forms.centre + others + forms.error + ROUNDING * forms.size, in_axes))
