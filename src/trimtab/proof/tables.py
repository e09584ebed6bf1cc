"""The rule for interpolation in a table: its value at the centre, and the range of its slopes nearby."""

from functools import reduce
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from ..core.table import Table, interpolate, rises
from .rules import ROUNDING, Line, ends


class Slopes(NamedTuple):
    values: Any
    # Shape (level, *cell, axis): over the 2^level cells that run up from this one along every axis.
    least: Any
    most: Any

    @staticmethod
    def of(table: Table) -> "Slopes":
        from scipy.ndimage import maximum_filter, minimum_filter  # here, since it is slow and few plants have tables

        values = table.values
        least, most = (
            np.stack(side, axis=-1) for side in zip(*(rises(values, a) for a in range(values.ndim)), strict=True)
        )
        widths = [2**level for level in range(max(values.shape).bit_length() + 1)]

        def widened(extreme: Any, cells: Any) -> Any:
            axes = tuple(range(values.ndim))
            return np.stack([extreme(cells, w, mode="nearest", origin=-(w // 2), axes=axes) for w in widths])

        return Slopes(values, widened(minimum_filter, least), widened(maximum_filter, most))

    def rule(self, centres: list[Array], radii: list[Array]) -> Line:
        firsts, counts = [], []
        for centre, radius, size in zip(centres, radii, self.values.shape, strict=True):
            first, last = (jnp.floor(jnp.clip(end, -1, size - 1)).astype(int) + 1 for end in ends(centre, radius))
            firsts.append(first)
            counts.append(last - first + 1)
        count = reduce(jnp.maximum, counts)
        level = sum(count > 2**level for level in range(len(self.least) - 1))
        least, most = (jnp.moveaxis(side[level, *firsts], -1, 0) for side in (self.least, self.most))

        def at(axis: int, position: Array) -> Array:
            return interpolate(self.values, [*centres[:axis], position, *centres[axis + 1 :]], jnp)

        # Within one cell, a slope changes only with the other axes, by at most most - least a unit.
        local = jnp.stack([at(axis, first + 0.0) - at(axis, first - 1.0) for axis, first in enumerate(firsts)])
        reach = jnp.stack(radii)
        others = jnp.stack([sum(radii[:axis] + radii[axis + 1 :], 0 * reach[0]) for axis in range(len(radii))])
        slopes = jnp.where(count == 1, local, (most + least) / 2)
        doubt = (most - least) * jnp.where(count == 1, others, 0.5) + ROUNDING * (jnp.abs(most) + jnp.abs(least))
        largest = ROUNDING * jnp.abs(self.values).max()
        return Line(
            interpolate(self.values, centres, jnp), tuple(slopes), ((doubt + largest) * reach).sum(axis=0) + largest
        )
