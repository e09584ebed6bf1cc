"""One step of the closed loop, for a batch of regions.

A region is the linear image of the starting cell, plus an ellipsoid that holds the errors of all steps so
far. A box would not do for those: turned and boxed again at each step, it grows without end.
"""

from dataclasses import dataclass, field
from functools import reduce
from operator import add
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from ..core.slopes import above
from ..core.symbols import Recorder, Symbol, build
from ..core.xla import on_cpu, stored
from ..model.controller import Controller
from . import rules
from .ellipsoid import Ellipsoid
from .forms import FLOOR, LARGEST, Forms, Program, Reach, along, enclose, hull, joined, radius, total
from .rules import ROUNDING


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Loop:
    """All that the kernel knows of a closed loop. Vectors are columns, to broadcast over the batch."""

    substeps: int = field(metadata={"static": True})
    periodic: tuple[int, ...] = field(metadata={"static": True})
    noisy_seams: bool = field(metadata={"static": True})  # a reading may be across a seam from its state
    law: Program
    motion: Program
    prices: Program  # (e, u) to the stage cost and V
    offset: Any  # trim - law(0): its middle and radius
    per_step: Any  # with the model's residual
    measurement: Any
    actuator: Any
    input_limits: Any
    state_limits: Any  # rounded inward
    period: Any
    scale: Any
    metric: Any  # what makes an error large; it does not affect soundness
    tail_weight: Any  # at least 1 / share

    @staticmethod
    def of(controller: Controller, ellipsoid: Ellipsoid) -> "Loop":
        problem = controller.problem

        def prices(recorder: Recorder, inputs: list[Symbol]) -> Any:
            squares = [y * y for y in recorder.layer(ellipsoid.factor, inputs[: problem.order])]
            return [*recorder.inline(problem.guarded_cost, inputs), sum(squares)]

        law, offsets = controller.whole
        middles = [float(offset.mid()) for offset in offsets]
        radii = [above(abs(offset - middle)) for offset, middle in zip(offsets, middles, strict=True)]
        per_step, measurement, actuator = (bound * (1 + ROUNDING) for bound in problem.disturbances)
        metric = np.pad(ellipsoid.factor.T @ ellipsoid.factor, (0, problem.constants))
        metric += np.diag(np.where(metric.any(axis=0), 0, metric.diagonal() @ problem.x_scale**2 / problem.x_scale**2))
        return Loop(
            substeps=problem.plant.substeps or 1,
            periodic=problem.periodic,
            noisy_seams=bool(measurement[list(problem.periodic)].any()),
            law=Program.of(law),
            motion=Program.of(problem.motion),
            prices=Program.of(build(problem.cost.inputs, prices)),
            offset=np.array([middles, radii])[:, :, None],
            per_step=(per_step + problem.residual)[:, None],
            measurement=measurement[:, None],
            actuator=actuator[:, None],
            input_limits=problem.clipping.T[:, :, None],
            state_limits=problem.limits.T[:, :, None] * (1 - ROUNDING),
            period=problem.period[:, None],
            scale=problem.x_scale[:, None],
            metric=(metric / (metric.diagonal() @ problem.x_scale**2))[:, :, None],
            tail_weight=np.float64((1 + ROUNDING) / ellipsoid.share),
        )


class Region(NamedTuple):
    """centre + extent * (axes @ s + b), with s in [-1, 1] and b in the ellipsoid where g.b <= sqrt(g' blur g)."""

    centre: Array  # (n, batch)
    extent: Array  # (n, batch): at least the distance from the centre
    axes: Array  # (n, n, batch)
    blur: Array  # (n, n, batch)

    @staticmethod
    def of(centre: Array, axes: Array, blur: Array) -> "Region":
        """From axes and a blur in the states' own units."""
        axes, blur = stored((axes, blur))
        squares = _on_diagonal(blur)
        extent = stored((total(jnp.abs(axes), 1) + jnp.sqrt(squares)) * (1 + 2 * ROUNDING) + FLOOR)
        # This much on the diagonal outweighs the rounding in making the blur, and in each g' blur g.
        blur = blur + diagonal(ROUNDING * squares)
        return stored(Region(centre, extent, axes / extent[:, None], blur / (extent[:, None] * extent)))

    def split(self, slope: Array) -> tuple[Array, Array]:
        """A step's forms have a symbol for each state, over its extent, and then independent ones.

        These are their slopes in s, and the most that all else adds.
        """
        own = slope[:, : len(self.centre)]
        blurred = jnp.sqrt(jnp.maximum(total(_product(own, self.blur) * own, 1), 0))
        return _product(own, self.axes), sum(jnp.unstack(jnp.abs(slope[:, len(self.centre) :]), axis=1), blurred)

    def reach(self, slope: Array) -> Array:
        in_axes, others = self.split(slope)
        return total(jnp.abs(in_axes), 1) + others


def _product(a: Array, b: Array) -> Array:
    """a @ b in each lane."""
    if len(b) > 8 or not on_cpu():
        return total(a[:, :, None] * b, 1)
    return reduce(add, (a[:, k, None] * b[k] for k in range(len(b))))


def _on_diagonal(matrix: Array) -> Array:
    return jnp.stack([row[i] for i, row in enumerate(matrix)])


def diagonal(values: Array) -> Array:
    return jnp.where(jnp.eye(len(values), dtype=bool)[:, :, None], values[:, None], 0)


def step(loop: Loop, now: Region, side: Array) -> Forms:
    """Rows for the next state, the stage cost and V, for the part of `now` on this `side` of the seams."""
    state = _beyond(loop, now, side)
    reading = _beyond(loop, now, side >> len(loop.periodic)) if loop.noisy_seams else state
    u = _input(loop, reading._replace(error=reading.error + loop.measurement), now.reach)
    # The input's error gets symbols of its own, since it moves the state along B only.
    commanded, applied = (
        Forms(u.centre, jnp.concatenate([u.slope, diagonal(error)], axis=1), jnp.zeros_like(error))
        for error in (u.error, u.error + loop.actuator)
    )
    state = state._replace(slope=jnp.pad(state.slope, ((0, 0), (0, len(u.centre)), (0, 0))))
    after = jax.lax.fori_loop(0, loop.substeps, lambda _, x: enclose(loop.motion, joined(x, applied), now.reach), state)
    after = after._replace(error=after.error + loop.per_step)
    return stored(joined(after, enclose(loop.prices, joined(state, commanded), now.reach)))


def _beyond(loop: Loop, now: Region, side: Array) -> Forms:
    """The states, moved by the periods that bring the part beyond each seam in `side` back into the box."""
    shift = jnp.zeros_like(now.centre)
    for bit, i in enumerate(loop.periodic):
        shift = shift.at[i].set(jnp.where(side >> bit & 1, jnp.where(now.centre[i] > 0, -1.0, 1.0), 0))
    moved = shift * loop.period
    return Forms(now.centre + moved, diagonal(now.extent), ROUNDING * jnp.abs(moved))


def _input(loop: Loop, state: Forms, reach: Reach) -> Forms:
    raw = enclose(loop.law, state, reach)
    size = raw.size + jnp.abs(loop.offset[0])
    raw = Forms(raw.centre + loop.offset[0], raw.slope, raw.error + loop.offset[1])
    line = rules.clip(raw.centre, radius(raw, size, reach), *loop.input_limits)
    return along(line._replace(defined=size < LARGEST), [raw], [size])[0]


def seams_crossed(loop: Loop, now: Region) -> Array:
    """A bit for each periodic state whose range holds the seam, and then for each noisy reading of one."""
    reaches = [now.extent, now.extent + loop.measurement][: 1 + loop.noisy_seams]
    crossed = [jnp.abs(now.centre) + reach >= loop.period * (0.5 - ROUNDING) for reach in reaches]
    bits = (each[i].astype(int) for each in crossed for i in loop.periodic)
    return sum((bit << place for place, bit in enumerate(bits)), jnp.zeros(now.centre.shape[1], int))


def _wrapped(loop: Loop, forms: Forms, towards: Any) -> Forms:
    """The first n rows, moved by whole periods to lie near `towards`."""
    period = jnp.pad(loop.period, ((0, len(forms.centre) - len(loop.period)), (0, 0)))
    moved = period * jnp.round((forms.centre - towards) / jnp.where(period > 0, period, 1))
    return Forms(forms.centre - moved, forms.slope, forms.error + ROUNDING * jnp.abs(moved))


def either_side(loop: Loop, a: Forms, b: Forms) -> Forms:
    return hull(a, _wrapped(loop, b, a.centre))


def advanced(loop: Loop, now: Region, after: Forms) -> Region:
    """The region of the next state's forms."""
    n = len(now.centre)
    after = _wrapped(loop, after, 0.0) if loop.periodic else after
    linear, by_input = stored((after.slope[:, :n], after.slope[:, n:]))
    error = stored(after.error + ROUNDING * after.size)
    carried = _product(stored(_product(linear, now.blur)), linear.swapaxes(0, 1))
    terms = stored(total(jnp.abs(linear) * jnp.sqrt(_on_diagonal(now.blur)), 1))
    carried = stored(carried + diagonal(ROUNDING * terms * terms))

    # The sum of ellipsoids Q_i lies in that of sum(Q_i / w_i), for any positive weights that add up to 1.
    # Those in proportion to their sizes make it smallest.
    squares = [
        total(stored(total(loop.metric * carried, 0)), 0)[None],
        total(_product(loop.metric, by_input) * by_input, 0),
        _on_diagonal(loop.metric) * error * error,
    ]
    sizes = stored(jnp.sqrt(jnp.abs(jnp.concatenate(squares))))
    sizes = stored(sizes + 1e-12 * total(sizes, 0) + FLOOR)
    of_carried, of_inputs, of_errors = jnp.split(stored(total(sizes, 0) / sizes), [1, len(sizes) - n])
    blur = carried * of_carried + _product(by_input * of_inputs, by_input.swapaxes(0, 1))
    return Region.of(after.centre, _product(linear, now.axes), blur + diagonal(error * error * of_errors))


def ceiling(now: Region, forms: Forms) -> tuple[Array, Array]:
    """An affine bound from above in the starting cell's symbols: its constant, and its slopes."""
    in_axes, others = now.split(forms.slope)
    return stored((forms.centre + others + forms.error + ROUNDING * forms.size, in_axes))
