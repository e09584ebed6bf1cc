"""AdaptiveController beside the law that knows p, the nominal law, and least squares.

`python benchmarks/adaptive.py [NAME...]`, after `pip install padasip`. In the environment, KEEP names a folder in which
learned laws are kept between runs.
"""

import os
import sys
import time
import timeit
from copy import copy
from pathlib import Path
from typing import NamedTuple

import numpy as np

import trimtab as tt

DRAWS, STEPS, SETTLED = 200, 400, 100  # the last SETTLED steps must lie in the box


def pendulum(x, u, p):
    return [x[1], 9.81 * np.sin(x[0]) + (u[0] - 0.1 * x[1]) / p[0]]


def quadrotor(x, u, p):
    """Planar. The wind is given as the sideways acceleration that it causes."""
    lift = (u[0] + u[1]) / (0.5 + p[0])
    return [x[3], x[4], x[5], p[1] - lift * np.sin(x[2]), lift * np.cos(x[2]) - 9.81, 20 * (u[0] - u[1])]


class Case(NamedTuple):
    problem: tt.Problem
    noise: tt.Uncertainty
    starts: list  # half-widths


def box(*half_widths):
    return [(-w, w) for w in half_widths]


CASES = {
    "pendulum": lambda: Case(
        tt.Problem(
            tt.Plant.continuous(pendulum, dt=0.05, states=2, inputs=1, parameters={"mass": (0.5, 1.5)}),
            Q=[1, 0.1],
            R=0.1,
            x_bounds=box(np.pi, 8),
            u_bounds=box(3),
            periodic=[0],
        ),
        tt.Uncertainty(per_step=[0, 0.002], measurement=[0.0005, 0.001]),
        [np.pi, 2],
    ),
    "quadrotor": lambda: Case(
        tt.Problem(
            tt.Plant.continuous(
                quadrotor, dt=0.05, states=6, inputs=2, parameters={"payload": (0, 0.25), "wind": (-2, 2)}, substeps=1
            ),
            Q=[10, 10, 10, 1, 1, 0.1],
            R=1,
            x_bounds=box(3, 3, 1.2, 5, 5, 10),
            u_bounds=[(0, 5)] * 2,
            goal=lambda p: [0, 0, np.arctan(p[1] / 9.81), 0, 0, 0],
        ),
        tt.Uncertainty(per_step=[0, 0, 0, 0.002, 0.002, 0.002], measurement=0.0005),
        [1.5, 1.5, 0.4, 1, 1, 1],
    ),
}


class LeastSquares:
    """padasip's filter on the adaptive controller's own regression, each row in units of its noise."""

    def __init__(self, adaptive):
        from padasip.filters import FilterRLS

        self.law, self.regression, self.last = adaptive.controller, adaptive.regression, None
        first = [each.of((each.low + each.high) / 2) for each in self.regression.coefficients]
        self.filters = [FilterRLS(len(first), mu=1.0, eps=0.1, w=np.array(first)) for _ in range(DRAWS)]

    @property
    def estimates(self):
        scaled = np.clip([each.w for each in self.filters], -1, 1).T
        pairs = zip(self.regression.coefficients, scaled, strict=True)
        return np.transpose([np.clip(each.parameter(column), each.low, each.high) for each, column in pairs])

    def __call__(self, y):
        if self.last is not None:
            rows, noise = self.regression.tape(self.last).reshape(*y.shape, -1), self.regression.noise
            surprises, slopes = self.law.problem.error(y, list(rows[..., 0].T)) / noise, rows[..., 1:] / noise[:, None]
            for draw, state in np.argwhere(slopes.any(axis=2)).tolist():
                self.filters[draw].adapt(surprises[draw, state], slopes[draw, state])
        u = self.law(y, self.estimates)
        self.last = np.c_[y, u]
        return u


class Adaptive:
    def __init__(self, adaptive):
        self.each = [copy(adaptive) for _ in range(DRAWS)]
        for one in self.each:
            one.reset()

    @property
    def estimates(self):
        return np.array([one.estimate for one in self.each])

    def __call__(self, y):
        return np.array([one(reading) for one, reading in zip(self.each, y, strict=True)])


class Fixed:
    def __init__(self, law, estimates):
        self.law, self.estimates = law, estimates

    def __call__(self, y):
        return self.law(y, self.estimates)


def run(case, driver, x0, p, kind, seed):
    """One run for each draw, all stepped as a batch. Returns the costs, and the errors of the last steps."""
    problem, random, count = case.problem, np.random.default_rng(seed), len(p)
    targets = problem.extension.targets_at(p)
    goal, trim, n = targets[:, : x0.shape[1]], targets[:, x0.shape[1] :], x0.shape[1]
    sizes = [np.broadcast_to(size, n) for size in (case.noise.per_step, case.noise.measurement)]
    held = random.choice([-1.0, 1.0], (2, count, n))
    x, costs, tail = x0.copy(), np.zeros(count), []
    signs = held
    for k in range(STEPS):
        if kind == "random":
            signs = random.uniform(-1, 1, (2, count, n))
        elif kind == "biased":
            signs = held * random.uniform(0.5, 1, (2, count, n))
        u = driver(x + sizes[1] * signs[1])
        e, after = problem.error(x, list(goal.T)), problem.plant.step(x, u, p)
        costs += ((e @ problem.Q) * e).sum(axis=1) + (((u - trim) @ problem.R) * (u - trim)).sum(axis=1)
        if kind == "hostile":  # each push and the next reading hide what is wrong with the driver's estimate
            believed = problem.plant.step(x, u, driver.estimates)
            signs = np.where(believed == after, held, np.sign(believed - after))
        x = after + sizes[0] * signs[0]
        broken = ~((problem.period > 0) | (np.abs(x) <= problem.x_bounds[:, 1])).all(axis=1)
        costs[broken], x[broken] = np.inf, goal[broken]
        if k >= STEPS - SETTLED:
            tail.append(x)
    return costs, np.array(tail)


def allowed(adaptive, p):
    """Half-widths of the box that errors of the tolerance keep the loop in, linearised about the goal for p."""
    law = adaptive.controller.at(p)
    a, b = law.problem.linearisation
    effect, total = np.eye(len(a)), 0
    for _ in range(300):
        total, effect = (
            total + np.abs(effect) @ (adaptive.tolerance + adaptive.regression.remainder),
            (a - b @ law.K) @ effect,
        )
    return total


def learned(name, problem):
    path = Path(os.environ.get("KEEP", "/nonexistent")) / f"adaptive-{name}.trimtab"
    if path.exists():
        return tt.load(path)
    began = time.time()
    law = tt.solve(problem)
    print(f"  solve: {time.time() - began:.0f} s")
    if "KEEP" in os.environ:
        tt.save(law, path)
    return law


def main(name):
    print(name)
    case, random = CASES[name](), np.random.default_rng(0)
    law, ranges = learned(name, case.problem), case.problem.plant.parameter_bounds
    adaptive = tt.AdaptiveController(law, uncertainty=case.noise)
    p, x0 = (
        random.uniform(*ranges.T, (DRAWS, len(ranges))),
        random.uniform(-1, 1, (DRAWS, len(case.starts))) * case.starts,
    )
    print(f"  tolerance {adaptive.tolerance.round(4)}, at most {adaptive.most_corrections} corrections")
    for kind in ("random", "biased", "hostile"):
        drivers = {
            "knows p": Fixed(law, p),
            "adaptive": Adaptive(adaptive),
            "least squares": LeastSquares(adaptive),
            "nominal": Fixed(law, 0 * p + ranges.mean(axis=1)),
        }
        results = {label: run(case, each, x0, p, kind, 1) for label, each in drivers.items()}
        estimates = drivers["adaptive"].estimates
        room = np.array([allowed(adaptive, each) for each in estimates]) + case.noise.measurement
        for label, (costs, tail) in results.items():
            believed = estimates if label == "adaptive" else p
            goals = case.problem.extension.targets_at(believed)[:, : x0.shape[1]]
            errors = np.abs([case.problem.error(x, list(goals.T)) for x in tail]).max(axis=0)
            inside = (errors <= room).all(axis=1) & (costs < np.inf)
            with np.errstate(invalid="ignore"):
                excess = 100 * np.nanquantile(costs / results["knows p"][0] - 1, [0.5, 0.9], method="nearest")
            wrong = np.abs(drivers[label].estimates - p) / np.diff(ranges)[:, 0]
            row = f"in the box {inside.sum()} | cost above knows p %: median {excess[0]:.3g}, 90th {excess[1]:.3g}"
            row += f" | median error in p, % of its range {(100 * np.median(wrong, axis=0)).round(2)}"
            if label == "adaptive":
                counts = [driver.corrections for driver in drivers[label].each]
                row += f" | corrections: median {np.median(counts):g}, most {max(counts)}"
                row += f" | restarts {sum(driver.restarts for driver in drivers[label].each)}"
            print(f"  {kind:<8}{label:<14}{row}", flush=True)
    print(f"  the box's median half-widths {np.median(room, axis=0).round(3)}")

    adaptive.reset()
    readings = tt.simulate(adaptive, x0[0], STEPS, p=p[0]).x

    def replay():
        adaptive.reset()
        for x in readings:
            adaptive(x)

    print(f"  a step: {1e6 * np.median(timeit.repeat(replay, number=1, repeat=15)) / len(readings):.1f} µs")


if __name__ == "__main__":
    for each in sys.argv[1:] or CASES:
        main(each)
