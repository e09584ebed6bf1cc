"""Value iteration on fixed sample states, with the input minimised at each: the paper's own setting."""

from abc import abstractmethod
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from itertools import combinations, product
from typing import Any, NamedTuple

import numpy as np

from ..core.arrays import Floats
from ..core.errors import ProblemError
from ..core.machine import cores
from .bellman import NUMPY
from .scheme import Scheme, Setup

_SHARP = 1e-9  # the limits' softness: nothing here needs a gradient
_QUICK_LOOKAHEAD = 30
_MOST_SWEEPS = 100_000
_REACH = 4.0  # of the input's scale: how far out inputs are tried where its limits are further

Reader = Callable[[Floats], Floats]  # from the critic's parameters to its values at some fixed states


class _Step(NamedTuple):
    cost: Floats
    survival: Floats
    ahead: Reader


class GreedyScheme(Scheme):
    """A subclass says how V is read and fitted, and sets `nodes` and `parameters` before the first step."""

    nodes: Floats
    parameters: Floats
    refinements: int  # Newton steps after the best of the tried inputs

    def __init__(self, setup: Setup, levels: int) -> None:
        if setup.start.problem.constants:
            raise ProblemError("Only the Network critic can learn a law for a range of parameters or setpoints.")
        self.setup, self.system = setup, setup.system
        low, high = np.clip(self.system.input_limits[..., 0], -_REACH, _REACH)
        self.tried = np.array(list(product(*np.linspace(low, high, levels).T))).T
        self.spacing = ((high - low) / (levels - 1))[:, None]
        self._options: list[_Step] = []  # for each tried input

    @abstractmethod
    def reader(self, z: Floats) -> Reader: ...

    @abstractmethod
    def fitted(self, values: Floats) -> Floats:
        """The parameters for these values at the nodes."""

    def begin(self, nodes: Floats) -> None:
        self.nodes, self.at_nodes = nodes, self.reader(nodes)
        self.parameters = self.fitted(np.zeros(nodes.shape[1]))
        inputs = self.setup.start.act(self.system.errors(nodes)).T
        self.v = np.nan_to_num((inputs - self.system.trim) / self.system.u_scale)
        self._step = self._stepped(self.nodes, self.v)

    def assign(self, value: Callable[[Floats], Floats] | None) -> None:
        if value is not None:
            self.parameters = self.fitted(value(self.nodes))

    def value(self, z: Floats) -> Floats:
        return self.reader(z)(self.parameters)

    def _stepped(self, z: Floats, v: Floats) -> _Step:
        after, cost, survival = self.system.transition(z, v, _SHARP, NUMPY)
        return _Step(cost, survival, self.reader(after))

    @np.errstate(all="ignore")
    def _backed_up(self, step: _Step) -> Floats:
        return self.system.backup(step.cost, step.survival, step.ahead(self.parameters))

    def _total(self, v: Floats) -> Floats:
        return self._backed_up(self._stepped(self.nodes, v))

    def update(self) -> None:
        if self.setup.method == "policy":
            self.evaluate(1e-10)
            return
        # Following a law for many steps is safe only if it stabilises, as those of plain VI need not.
        for _ in range(self.setup.lookahead or (1 if self.setup.method == "value" else _QUICK_LOOKAHEAD)):
            self.parameters = self.fitted(self._backed_up(self._step))

    def evaluate(self, tolerance: float) -> None:
        """The paper's policy evaluation: back up under the law until no value changes by more than this."""
        before = self.at_nodes(self.parameters)
        for sweep in range(_MOST_SWEEPS):
            self.parameters = self.fitted(self._backed_up(self._step))
            if sweep % 8 == 0 or sweep % 8 == 7:
                values = self.at_nodes(self.parameters)
                if sweep % 8 == 0 and not (np.abs(values - before) > tolerance * (1 + np.abs(values))).any():
                    return
                before = values

    def improve(self) -> None:
        # The present input stays unless one is better, so that V never rises.
        best = self._backed_up(self._step)
        with ThreadPoolExecutor(cores()) as threads:
            self._options = self._options or list(threads.map(self._everywhere, self.tried.T))
            totals = np.array(list(threads.map(self._backed_up, self._options)))
        least = totals.min(axis=0)
        better = np.flatnonzero(least < best)
        self.v[:, better] = self.tried[:, totals[:, better].argmin(axis=0)]
        # A grid has many nodes and is robust to rough inputs, so it refines them only towards the end.
        if self.setup.lookahead or self.is_unbounded or (least < 0.999 * best).mean() < 0.02:
            self._refine(np.minimum(best, least))
        self._step = self._stepped(self.nodes, self.v)

    @np.errstate(all="ignore")
    def _everywhere(self, v: Floats) -> _Step:
        return self._stepped(self.nodes, np.repeat(v[:, None], self.nodes.shape[1], axis=1))

    def _refine(self, best: Floats) -> None:
        """Newton's method on finite differences, within the input limits."""
        (low, high), one = self.system.input_limits, np.eye(len(self.v))
        for width in self.spacing / 2 * (1 / 6) ** np.arange(self.refinements)[:, None, None]:
            nudges = (one * width).T[..., None]
            up, down = (np.array([self._total(self.v + sign * d) for d in nudges]) for sign in (1, -1))
            slope, curvature = (up - down) / 2, np.einsum("ik,ij->kij", up + down - 2 * best, one)
            for i, j in combinations(range(len(one)), 2):
                both = self._total(self.v + nudges[i] + nudges[j])
                curvature[:, i, j] = curvature[:, j, i] = both - up[i] - up[j] + best
            free = ~(((self.v <= low) & (slope > 0)) | ((self.v >= high) & (slope < 0))).T
            curvature = np.where(free[:, :, None] & free[:, None], curvature, one)
            usable = np.linalg.det(curvature) > 0
            curvature = np.where(usable[:, None, None], curvature, one)
            step: Any = np.linalg.solve(curvature, np.where(free & usable[:, None], slope.T, 0)[..., None])
            moved = np.clip(self.v - width * step[..., 0].T, low, high)
            total = self._total(moved)
            self.v, best = np.where(total < best, moved, self.v), np.fmin(total, best)
