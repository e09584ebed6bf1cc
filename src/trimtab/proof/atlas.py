"""What is already proved, as a raster in which later cells may land.

Without it, every cell would be followed all the way home, and an enclosure seldom survives hundreds of
steps. A round lands only in the atlas of earlier rounds, so no proof depends on itself.
"""

from collections.abc import Callable, Iterator
from functools import lru_cache
from itertools import product
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from ..core.arrays import Floats
from ..core.xla import stored
from .rules import ROUNDING, ends

RUNGS = 14
_MOST_STATES = 4  # above, pixels are too coarse to land in
_WHOLE = 2**40  # a pixel's area, in the whole units in which its cover is counted
_WIDTHS = (1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64)


class Chart(NamedTuple):
    """The kernel's view: extremes over each cube of pixels, by its width and then its lowest corner."""

    origin: Any  # (n, 1)
    pixel: Any  # (n, 1)
    gaps: Any  # how many pixels are not wholly proved, of those before each corner along every axis
    highest: Any  # of the cost bound, over the pixels that are
    lowest: Any  # only tells how loose `highest` is
    rungs: Any  # (RUNGS, 2): from V <= row[0] the cost is at most row[1]

    def rung(self, value: Array) -> Array:
        """The least cost bound of the rungs that hold this V."""
        return jnp.where(value <= self.rungs[:, :1], self.rungs[:, 1:], jnp.inf).min(axis=0)

    def read(self, centre: Array, extent: Array) -> tuple[Array, Array]:
        """The highest and lowest near each box. The highest is inf unless all of the box is proved."""
        levels, side = self.highest.shape[:2]
        if side == 1:
            return jnp.full_like(centre[0], jnp.inf), jnp.zeros_like(centre[0])
        low, high = ((end - self.origin) / self.pixel for end in ends(centre, extent))
        first, last = jnp.floor(low - ROUNDING * side), jnp.floor(high + ROUNDING * side)
        count = (last - first + 1).max(axis=0)
        level = sum((count > w).astype(int) for w in _WIDTHS[:levels])
        known = ((first >= 0) & (last < side)).all(axis=0) & (level < levels)
        level = jnp.where(known, level, 0)
        width = jnp.array(_WIDTHS)[level]
        corner = jnp.clip(first - jnp.floor((width - (last - first + 1)) / 2), 0, side - width)
        index = (level, *jnp.where(known, corner, 0).astype(int))
        sides = stored(jnp.where(known, jnp.stack([first, last + 1]), 0).astype(int))
        corners = product((0, 1), repeat=len(centre))
        gaps = sum((-1) ** sum(at) * self.gaps[*(sides[end, i] for i, end in enumerate(at))] for at in corners)
        return jnp.where(known & (gaps == 0), self.highest[index].astype(float), jnp.inf), self.lowest[index].astype(
            float
        )


class Atlas:
    """Pixels are cells of the tree at one depth, so each proven cell is whole pixels or lies within them."""

    def __init__(self, box: Floats) -> None:
        self.box, self.side = box, 2 ** min(20 // len(box), 9) if len(box) <= _MOST_STATES else 1
        self.edges, self.rungs = box, np.tile([0, np.inf], (RUNGS, 1))
        while self.edges.shape[1] <= self.side:
            middles = np.stack([self.edges[:, :-1], self.edges[:, 1:]], axis=-1).mean(axis=-1)
            self.edges = np.insert(self.edges, np.arange(1, self.edges.shape[1]), middles, axis=1)
        self.pixels = size = self.side ** len(box)
        self.cover, self.highest, self.lowest = (
            np.zeros(size, np.int64),
            np.zeros(size),
            np.full(size, np.inf),
        )

    @staticmethod
    def blank(box: Floats) -> Chart:
        """A chart in which nothing lands."""
        return _blank(tuple(box.ravel()))

    def add_rung(self, level: float, cost: float) -> None:
        self.rungs = np.r_[self.rungs[1:], [[level, cost]]]

    def add(self, boxes: Floats, bounds: Floats) -> None:
        """Proven cells with their affine cost bounds. They must not overlap each other or any added before."""
        if self.side == 1:
            return
        first = np.stack(
            [np.searchsorted(e, b, "right") - 1 for e, b in zip(self.edges, boxes[..., 0].T, strict=True)], 1
        )
        spans = np.exp2(np.round(np.log2(np.diff(boxes)[..., 0] / np.diff(self.box)[:, 0] * self.side)))
        counts = np.maximum(spans, 1).astype(int)
        sizes = counts.prod(axis=1)
        cell = np.repeat(np.arange(len(boxes)), sizes)
        within, pixel = np.arange(len(cell)) - (np.cumsum(sizes) - sizes)[cell], np.zeros(len(cell), int)
        highest = lowest = bounds[cell, 0]
        for axis, edges in enumerate(self.edges):
            within, offset = np.divmod(within, counts[cell, axis])
            index = first[cell, axis] + offset
            pixel = pixel * self.side + index
            part = np.clip([edges[index], edges[index + 1]], *boxes[cell, axis].T) * bounds[cell, 1 + axis]
            highest, lowest = highest + part.max(axis=0), lowest + part.min(axis=0)
        np.add.at(self.cover, pixel, (_WHOLE * np.minimum(spans, 1).prod(axis=1)).astype(np.int64)[cell])
        np.maximum.at(self.highest, pixel, highest)
        np.minimum.at(self.lowest, pixel, lowest)

    def charts(self, work: Callable[[], int]) -> Iterator[Chart]:
        """One for each round. It is drawn anew once the cell-steps since the last drawing outweigh another."""
        while True:
            chart, drawn_at = self.chart(), work()
            while self.side == 1 or work() <= drawn_at + self.pixels // 2:
                yield chart

    @np.errstate(over="ignore")
    def chart(self) -> Chart:
        shape = (self.side,) * len(self.box)
        # Single precision halves the copying. The floor keeps it clear of subnormals, which XLA flushes.
        proved = self.cover == _WHOLE
        highest = np.maximum(np.where(proved, self.highest * (1 + 2.0**-20), 0), 1e-30)
        gaps = np.pad(~proved.reshape(shape), (1, 0) if self.side > 1 else 0).astype(np.int32)
        for axis in range(len(shape)):
            np.cumsum(gaps, axis, out=gaps)
        highest, lowest = [
            self._cubes(values.astype(np.float32).reshape(shape), extreme)
            for values, extreme in ((highest, np.maximum), (self.lowest, np.minimum))
        ]
        gaps, highest, lowest = jax.device_put((gaps, highest, lowest))
        return Chart(self.box[:, :1], np.diff(self.box) / self.side, gaps, highest, lowest, self.rungs)

    def _cubes(self, values: Any, extreme: np.ufunc) -> Any:
        widths = [width for width in _WIDTHS if width <= max(1, self.side // 4)]
        cubes = np.empty((len(widths), *values.shape), values.dtype)
        for level, (width, before) in enumerate(zip(widths, [1, *widths], strict=False)):
            for axis in range(values.ndim if width > before else 0):
                grown, old = np.moveaxis(values.copy(), axis, 0), np.moveaxis(values, axis, 0)
                extreme(old[: before - width], old[width - before :], out=grown[: before - width])
                values = np.moveaxis(grown, 0, axis)
            cubes[level] = values
        return cubes


@lru_cache(maxsize=1)
def _blank(box: tuple[float, ...]) -> Chart:
    return Atlas(np.reshape(box, (-1, 2))).chart()
