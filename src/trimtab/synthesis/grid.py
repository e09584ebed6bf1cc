"""A critic and a law that interpolate tables."""

import math
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from ..core.arrays import Floats
from ..core.errors import ProblemError
from ..core.sampling import spread
from ..core.symbols import Recorder, Symbol, build
from ..core.table import Table, corners, interpolate
from ..core.tape import Node, Tape
from .bellman import NUMPY
from .greedy import GreedyScheme, Reader
from .scheme import Setup

MAX_ENTRIES = 200_000_000  # nodes x inputs x corners, at 12 bytes each


class GridScheme(GreedyScheme):
    """The table holds V over LQR's quadratic, which is nearly constant where V itself curves most.

    Interpolating V itself would overrate every state near the goal, and bias the gain.
    """

    refinements = 2
    advice = "The grid is likely too coarse for this plant: use more points, or a smaller domain."

    def __init__(self, setup: Setup, points: tuple[int, ...], levels: int) -> None:
        n, m, problem = len(points), len(setup.system.trim), setup.start.problem
        if (entries := math.prod(points) * levels**m * 2**n) > MAX_ENTRIES:
            raise ProblemError(
                f"A grid of {points} points with {levels**m} inputs needs {entries:.3g} entries; the limit is "
                f"{MAX_ENTRIES:.3g}. Use fewer points, or the Network critic."
            )
        if setup.samples is not None:
            raise ProblemError("A Grid's sample states are its nodes, so leave out samples=.")
        super().__init__(setup, levels)
        # One node is on the goal, and the last on each side is on or just past the edge of the box.
        low, high = self.system.box[..., 0]
        self.cell = (high - low) / (2 * ((np.array(points) - 1) // 2))
        below, above = (np.ceil(side / self.cell - 1e-9).astype(int) for side in (-low, high))
        self.origin, self.shape = below, tuple((below + above + 1).tolist())
        nodes = (np.indices(self.shape).reshape(n, -1) - below[:, None]) * self.cell[:, None]
        self.goal_node = int(np.ravel_multi_index(tuple(below), self.shape))
        self.neighbours = np.flatnonzero(np.abs(nodes / self.cell[:, None]).sum(axis=0).round() == 1)
        self.divisors = self._quadratic(nodes)
        self.divisors[self.goal_node] = 1
        self.samples = self.system.scaled(spread(problem.box, 1024))
        self.begin(nodes)

    def _quadratic(self, z: Any) -> Any:
        return self.system.quadratic(self.system.factor, self.system.features(z, NUMPY))

    def _positions(self, z: Any) -> Any:
        return z * (1 / self.cell[:, None]) + self.origin[:, None]

    def reader(self, z: Floats) -> Reader:
        indexes, weights = (
            np.stack(part, axis=1) for part in zip(*corners(self.shape, self._positions(z), np), strict=True)
        )
        rows = np.arange(0, weights.size + 1, weights.shape[1], dtype=np.int32)
        weights *= self._quadratic(z)[:, None]
        shape = len(weights), len(self.divisors)
        return csr_array((weights.ravel(), indexes.ravel().astype(np.int32), rows), shape).dot

    def fitted(self, values: Floats) -> Floats:
        ratios = np.minimum(values, self.system.failure) / self.divisors
        ratios[self.goal_node] = ratios[self.neighbours].mean()
        return ratios

    def evaluate_start(self, tolerance: float) -> None:
        # From above, each sweep is a valid start for stabilizing VI, and states that fail need none.
        self.parameters = self.fitted(np.full(len(self.divisors), np.inf))
        self.evaluate(tolerance)

    def inputs(self) -> Floats:
        return np.array([interpolate(v.reshape(self.shape), self._positions(self.samples), np) for v in self.v])

    def _look_up(self, recorder: Recorder, e: list[Symbol], values: Floats) -> Symbol:
        positions = tuple(position.index for position in self._positions(self.system.symbolic(e))[:, 0])
        return recorder.record(Node("table", positions, table=Table(values.reshape(self.shape))))

    def value_tape(self) -> Tape:
        def body(recorder: Recorder, e: list[Symbol]) -> Any:
            return self._quadratic(self.system.symbolic(e)) * self._look_up(
                recorder, e, self.parameters * self.system.unit
            )

        return build(len(self.shape), body)

    def law_tape(self) -> Tape:
        from scipy.ndimage import distance_transform_edt  # here, so that other critics do not wait for it

        # Where all is lost the input is arbitrary, and would blur into the law at the edge of the basin.
        lost = (self.parameters * self.divisors > 0.9 * self.system.failure).reshape(self.shape)
        nearest = distance_transform_edt(lost, return_distances=False, return_indices=True)
        inputs = self.v[:, np.ravel_multi_index(tuple(nearest), self.shape).ravel()]
        # The cells round the goal get one linear law, since a kink there would spoil its proof.
        slope = np.linalg.lstsq(self.nodes[:, self.neighbours].T, self.v[:, self.neighbours].T)[0].T
        linear = (slope if self.setup.lookahead else -self.system.gain) @ self.nodes
        adjacent = (np.abs(self.nodes) < 1.5 * self.cell[:, None]).all(axis=0)
        inputs = np.where(adjacent, linear, inputs) * self.system.u_scale
        return build(len(self.shape), lambda recorder, e: [self._look_up(recorder, e, v) for v in inputs])
