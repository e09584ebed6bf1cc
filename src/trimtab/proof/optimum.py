"""A proven lower bound on the optimal cost, for plants of one or two states.

It is value iteration from below. The stage cost is proved not to be negative, so W = 0 is under the optimal
cost V. If W is under V, so is any function under the least, over all inputs, of stage cost + W(next state).
So every iterate is a bound: none has to converge, and no choice of cells or of inputs' boxes can make one false.
"""

from concurrent.futures import Executor, ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np
from jax import Array

from ..core.arrays import Floats, Ints, frozen
from ..core.errors import ProblemError
from ..core.machine import cores
from ..core.table import interpolate
from ..core.xla import compiled
from ..model.problem import Problem
from ..model.riccati import riccati
from .backup import backed_up
from .device import check_device
from .floor import input_range, prove_non_negative
from .forms import FLOOR, LARGEST
from .lattice import LEVELS, Lattice, finer
from .moves import Model, Move, moves
from .rules import ROUNDING

MOST_STATES = 2
# Cells along an axis, and boxes of inputs for each cell, by the number of states and whether there are several inputs.
_SIZES = {(1, False): (4096, 32), (1, True): (1024, 128), (2, False): (256, 16), (2, True): (128, 64)}
_REFINEMENTS = 4
_BATCH = 4096  # moves in one call of a kernel
_SWEEPS = range(8, 200)  # on each lattice
_SETTLED = 2e-4  # a sweep's mean relative rise
_HEADROOM = 8  # how far above its present estimate a cell's value may rise on the next lattice
_TIE = 0.01  # boxes whose bounds differ by less than this share of the value count as equally good

_on_device = compiled(lambda array: array)


@dataclass(frozen=True, eq=False)
class LowerBound:
    """At most the total cost of any inputs within their limits that keep the state limits and reach the goal."""

    lattice: Lattice
    values: Floats
    doubt: Floats  # the rounding in a state's position, in cells

    @np.errstate(all="ignore")
    def __call__(self, e: Floats) -> Floats:
        """From rows of `problem.error(x)`. It is 0 outside the domain."""
        low, width, wraps, count = self.lattice
        position = (e.T - low) / width * count
        inside = np.abs(position - count / 2) <= count / 2 + np.where(wraps, self.doubt, -self.doubt)
        slack = 2 * self.doubt.sum() * self.values.max() + FLOOR
        bound = interpolate(self.values, position, np) * (1 - ROUNDING) - slack
        return np.where(inside.all(axis=0), np.maximum(bound, 0), 0)


def prove_optimum(problem: Problem) -> LowerBound:
    """The work is bounded by count, and the result is the same on any number of cores."""
    n, m = problem.N.shape
    if n > MOST_STATES:
        raise ProblemError(f"A lower bound on the optimal cost needs at most {MOST_STATES} states; the plant has {n}.")
    check_device()
    prove_non_negative(problem)
    finest, boxes = _SIZES[n, m > 1]
    lattice = Lattice.of(problem, finest >> _REFINEMENTS)
    values = np.zeros((lattice.count + 1,) * n)
    with ThreadPoolExecutor(cores()) as threads:
        iteration = _Iteration(problem, Model.of(problem), boxes, 2 * finest + LEVELS, threads)
        for _ in range(_REFINEMENTS):
            lattice, values = iteration.refined(lattice, values)
    return LowerBound(lattice, frozen(values), (problem.error_doubt[:, None] / lattice.width + 2.0**-48) * finest)


@dataclass(frozen=True)
class _Iteration:
    problem: Problem
    model: Model
    boxes: int  # of inputs, for each cell
    pyramid_size: int  # the same for each lattice, so that the kernel is compiled once
    threads: Executor

    def refined(self, coarse: Lattice, values: Floats) -> tuple[Lattice, Floats]:
        """Choose boxes of inputs on this lattice, then iterate on one that is twice as fine."""
        ceilings = self._ceilings(coarse, values)
        inputs = self._divided(coarse, values, input_range(self.problem, coarse.farthest(), ceilings))
        lattice, values = coarse._replace(count=2 * coarse.count), finer(values)
        cells = lattice.indexes()
        parents = np.ravel_multi_index(tuple(cells // 2), (coarse.count,) * len(cells))

        def enclosed(batch: Ints) -> Move:
            return self._moves(lattice, cells[:, batch], inputs[..., parents[batch]])

        enclosures = list(self.threads.map(enclosed, np.arange(len(parents)).reshape(-1, _BATCH // self.boxes)))
        for sweep in range(_SWEEPS.stop):
            bounds = self._least(self._pyramid(lattice, values), enclosures)
            # The ceiling stands for the inputs that are in no box.
            before, values = values, lattice.under(np.minimum(bounds, ceilings[parents]))
            if sweep in _SWEEPS and np.mean((values - before) / (values + before + FLOOR)) < _SETTLED:
                break
        return lattice, values

    def _least(self, pyramid: Array, enclosures: list[Move]) -> Floats:
        """Shape (corners, cells). The least of multilinear functions is above the one through its corners."""

        def least(move: Move) -> Floats:
            return np.array(backed_up(pyramid, move)).reshape(-1, self.boxes, _BATCH // self.boxes).min(axis=1)

        return np.hstack(list(self.threads.map(least, enclosures)))

    def _moves(self, lattice: Lattice, cells: Ints, inputs: Floats) -> Move:
        """From inputs of shape (boxes, 2, m, cells). The batch runs through the cells once for each box."""
        return moves(self.model, lattice, np.tile(cells, len(inputs)), np.concatenate(list(inputs), axis=-1))

    def _pyramid(self, lattice: Lattice, values: Floats) -> Array:
        pyramid = lattice.pyramid(values)
        return _on_device(np.pad(pyramid, (0, self.pyramid_size - len(pyramid))))

    def _ceilings(self, lattice: Lattice, values: Floats) -> Floats:
        """For each cell, a cost that its optimum is likely far below. It makes the inputs' range finite."""
        try:
            form = riccati(self.problem.linear)[1]
        except ProblemError:
            form = self.problem.quadratic_cost[: values.ndim, : values.ndim]
        e = lattice.low + lattice.indexes(extra=1) * (lattice.width / lattice.count)
        estimates = values + np.abs((e * (form @ e)).sum(axis=0)).reshape(values.shape)
        return np.minimum(_HEADROOM * lattice.at_corners(estimates).max(axis=0), LARGEST)

    def _divided(self, lattice: Lattice, values: Floats, whole: Floats) -> Floats:
        """Shape (boxes, 2, m, cells): boxes that cover each cell's whole range, and are small near its best input."""
        pyramid, cells, now = self._pyramid(lattice, values), lattice.indexes(), lattice.at_corners(values)

        def divided(batch: Ints) -> Floats:
            each, start = np.arange(len(batch)), now[:, None, batch]
            boxes = np.tile(whole[..., batch].transpose(2, 0, 1), (self.boxes, 1, 1, 1))
            margins = np.zeros(boxes.shape[:2])
            for made in range(1, self.boxes):
                # Halve the box that is widest for how far its bound is above the lowest.
                widths = (boxes[:made, :, 1] - boxes[:made, :, 0]) ** 2 * np.diag(self.problem.R)
                excess = margins[:made] - margins[:made].min(axis=0) + _TIE * start[0] + FLOOR
                chosen = (widths.sum(axis=-1) / excess).argmax(axis=0)
                axis = widths[chosen, each].argmax(axis=-1)
                halves = np.stack([boxes[chosen, each]] * 2)
                halves[0, each, 1, axis] = halves[1, each, 0, axis] = halves[0, each, :, axis].mean(axis=-1)
                bounds = backed_up(pyramid, self._moves(lattice, cells[:, batch], np.moveaxis(halves, 1, -1)))
                rises = np.array(bounds).reshape(len(now), 2, -1) - start
                boxes[chosen, each], boxes[made] = halves
                margins[chosen, each], margins[made] = np.minimum(rises.min(axis=0), LARGEST)
            return np.moveaxis(boxes, 1, -1)

        count, size = cells.shape[1], _BATCH // 2
        batches = np.resize(np.arange(count), (-(-count // size), size))
        return np.concatenate(list(self.threads.map(divided, batches)), axis=-1)[..., :count]
