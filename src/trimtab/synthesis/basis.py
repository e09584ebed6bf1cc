"""A critic that is linear in features, and a polynomial law fitted to its greedy inputs."""

import math
from dataclasses import replace
from itertools import combinations_with_replacement
from typing import Any

import numpy as np

from ..core.arrays import Floats
from ..core.errors import ProblemError
from ..core.sampling import spread
from ..core.symbols import Recorder, Symbol, build
from ..core.tape import Tape
from ..model.evaluation import costs
from .bellman import NUMPY, System
from .greedy import GreedyScheme, Reader
from .scheme import Setup

MAX_FEATURES = 500
_LAW_TERMS, _LAW_DEGREE = 130, 9


def monomial_count(system: System, degree: int) -> int:
    return math.comb(len(system.goal) + len(system.periodic) + degree, degree) - 1


def monomials(system: System, lowest: int, highest: int) -> Tape:
    """From e to the monomials of the features, with these degrees. A versine is small to second order."""

    def body(_: Recorder, e: list[Symbol]) -> Any:
        features = system.features(system.symbolic(e), NUMPY)[:, 0]
        terms: dict[tuple[int, ...], Symbol] = {(i,): feature for i, feature in enumerate(features)}
        for degree in range(2, highest + 1):
            for key in combinations_with_replacement(range(len(features)), degree):
                terms[key] = terms[key[:-1]] * features[key[-1]]
        return [term for key, term in terms.items() if len(key) >= lowest or key[-1] >= len(e)]

    return build(len(system.goal), body)


def _combined(features: Tape, weights: Floats, bias: Any = 0.0) -> Tape:
    return build(features.inputs, lambda r, e: r.layer(weights, r.inline(features, e), bias))


class BasisScheme(GreedyScheme):
    """A smooth critic cannot hold the jump at a state limit, so the backup leaves those limits out."""

    refinements, settled, is_unbounded = 4, 1e-8, True
    advice = (
        "The features likely cannot represent this value function, as where limits bind or a pendulum must swing: "
        "use other features, a smaller domain, or the Network critic."
    )

    def __init__(self, setup: Setup, features: Tape, levels: int) -> None:
        super().__init__(setup, levels)
        self.system = replace(self.system, limits=self.system.limits + np.array([-np.inf, np.inf])[:, None, None])
        self.features, self.at_goal = features, features(np.zeros((1, features.inputs)))
        if setup.samples is None:
            count = max(1024, 8 * len(features.outputs))
            nodes = self.system.scaled(spread(setup.start.problem.box, count))
            nodes[:, ::8] *= np.geomspace(0.01, 1, len(nodes[0, ::8]))
            # The paper's domain of interest is where the start is admissible.
            self.samples = nodes[:, self._start_costs(nodes, np.inf) < np.inf]
        else:
            self.samples = setup.samples
        values = self._values(self.samples)
        if not np.isfinite(values).all():
            raise ProblemError("The critic's features are undefined at the goal or at some of the sample states.")
        if len(values) < values.shape[1]:
            raise ProblemError(
                f"The critic has {values.shape[1]} features, but only {len(values)} sample states to fit them on. "
                "Give more samples, or a domain in which the starting law comes home."
            )
        # Relative errors count, so that the fit is good near the goal too.
        self.emphasis = 1 / np.sqrt((self.samples**2).sum(axis=0) + 1e-6)
        weighted = values * self.emphasis[:, None] ** 2
        sizes = np.linalg.norm(weighted, axis=0) + 1e-300
        self.projection = np.linalg.pinv(weighted / sizes, rcond=1e-11) / sizes[:, None] * self.emphasis**2
        self.begin(self.samples)

    def _values(self, z: Floats) -> Floats:
        return self.features(self.system.errors(z)) - self.at_goal

    def _start_costs(self, z: Floats, tolerance: float) -> Floats:
        runs = costs(self.setup.start, self.system.errors(z), tolerance * self.system.unit, within_limits=False)
        return runs.cost / self.system.unit

    def reader(self, z: Floats) -> Reader:
        return self._values(z).dot

    def fitted(self, values: Floats) -> Floats:
        return self.projection @ values

    def evaluate_start(self, tolerance: float) -> None:
        values = self._start_costs(self.nodes, tolerance)
        if (lost := values == np.inf).any():
            x = self.system.errors(self.nodes)[lost.argmax()] + self.system.goal[:, 0]
            raise ProblemError(
                f"The starting law is not admissible: it does not come home from the sample {x.tolist()}."
            )
        self.parameters = self.fitted(values)

    def inputs(self) -> Floats:
        return self.v

    def value_tape(self) -> Tape:
        weights = self.parameters[None] * self.system.unit
        return _combined(self.features, weights, -(weights * self.at_goal).sum())

    def law_tape(self) -> Tape:
        """The polynomial of least degree that gives the greedy inputs, or else the best of bounded size."""
        system, most = self.system, min(_LAW_TERMS, len(self.emphasis) // 4)
        degrees = [1] + [d for d in range(2, _LAW_DEGREE + 1) if monomial_count(system, d) <= most]
        for degree in degrees:
            terms = monomials(system, 1, degree)
            values = terms(system.errors(self.nodes))
            fits = [
                self._fit_input(values, v, *limits)
                for v, limits in zip(self.v, system.input_limits[..., 0].T, strict=True)
            ]
            if max(misfit for _, misfit in fits) < 1e-6:
                break
        return _combined(terms, np.array([weights for weights, _ in fits]) * system.u_scale)

    def _fit_input(self, values: Floats, v: Floats, low: float, high: float) -> tuple[Floats, float]:
        """Where the input is on a limit, any value past that limit will do."""
        counted = (low < v) & (v < high)
        for _ in range(8):
            weights = np.linalg.lstsq((values * self.emphasis[:, None])[counted], (v * self.emphasis)[counted], 1e-7)[0]
            misfit = np.abs(np.clip(values @ weights, low, high) - v) * self.emphasis
            if not (missed := ~counted & (misfit > 1e-6)).any():
                break
            counted |= missed
        return weights, float(misfit.max())
