"""The rule for interpolation in a table: its value at the centre, and the range of its slopes nearby."""

from functools import reduce
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy.ndimage import maximum_filter, minimum_filter

from ..core.table import Table, interpolate, rises
from .rules import ROUNDING, Line, ends


class Slopes(NamedTuple):
    values: Any
    # Shape (level, *cell, axis): over the 2^level cells that run up from this one along every axis.
    least: Any
    most: Any

    @staticmethod
    def of(table: Table) -> "Slopes":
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
        doubt = (most - least) / 2 + ROUNDING * (jnp.abs(most) + jnp.abs(least))
        error = sum(d * radius for d, radius in zip(doubt, radii, strict=True)) + ROUNDING * jnp.abs(self.values).max()
        return Line(interpolate(self.values, centres, jnp), tuple((most + least) / 2), error)
