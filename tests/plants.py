"""Small problems with known answers, and a plain simulation that shares no code with trimtab."""

from typing import NamedTuple

import numpy as np

import trimtab as tt
from trimtab.model.evaluation import recorded_law

A = np.array([[1, 0.1], [0, 1]])
B = np.array([[0.005], [0.1]])


def box(*half_widths):
    return [(-w, w) for w in half_widths]


def discrete(f, n=1, m=1, **settings):
    defaults = {"Q": 1, "R": 1, "x_bounds": box(*[10] * n), "u_bounds": box(*[100] * m)}
    return tt.Problem(tt.Plant.discrete(f, states=n, inputs=m), **defaults | settings)


def linear(a=A, b=B, **settings):
    return discrete(lambda x, u: a @ x + b @ u, *np.shape(b), **settings)


def continuous(f, dt, n=2, substeps=None, **settings):
    defaults = {"Q": 1, "R": 1, "x_bounds": box(*[4] * n), "u_bounds": box(100)}
    return tt.Problem(tt.Plant.continuous(f, dt=dt, states=n, inputs=1, substeps=substeps), **defaults | settings)


def upright(x, u):
    return np.array([x[1], 10 * np.sin(x[0]) + u[0]])


def periodic_upright(**settings):
    defaults = {"x_bounds": box(np.pi, 8), "u_bounds": box(4), "periodic": [0], "substeps": 1}
    return continuous(upright, 0.05, **defaults | settings)


def law(problem, policy):
    """The user's law, without the wait for its cost to be fitted, and whether or not it is admissible."""
    return recorded_law(problem, policy)


def true_costs(controller, starts, steps=400, q=None):
    """By the user's own function, which must accept columns. Inf if a run breaks a limit or misses the goal."""
    problem, plant = controller.problem, controller.problem.plant
    (low, high), f, width = problem.x_bounds.T, plant.source, np.diff(problem.domain)[:, 0]
    wraps = np.isin(range(len(low)), problem.periodic)
    x, total = np.array(starts, dtype=float), np.zeros(len(starts))
    with np.errstate(all="ignore"):
        for _ in range(steps):
            e = np.where(wraps, (x - problem.goal + width / 2) % width - width / 2, x - problem.goal)
            x, u = problem.goal + e, controller(x)
            v = u - problem.trim
            total += q(x.T) if q else ((e @ problem.Q) * e).sum(axis=1)
            total += ((v @ problem.R + 2 * e @ problem.N) * v).sum(axis=1)
            total[((u < problem.u_bounds[:, 0]) | (u > problem.u_bounds[:, 1])).any(axis=1)] = np.inf
            x = (_runge_kutta(f, x.T, u.T, plant) if plant.is_continuous else np.array(f(x.T, u.T))).T
            lost = ~(np.isfinite(x) & (wraps | ((low <= x) & (x <= high)))).all(axis=1)
            total[lost], x[lost] = np.inf, problem.goal
    return np.where((np.abs(e) < 1e-4 * width).all(axis=1), total, np.inf)


def _runge_kutta(f, x, u, plant):
    h = plant.dt / plant.substeps
    for _ in range(plant.substeps):
        k1 = np.array(f(x, u))
        k2 = np.array(f(x + h / 2 * k1, u))
        k3 = np.array(f(x + h / 2 * k2, u))
        x = x + h / 6 * (k1 + 2 * k2 + 2 * k3 + np.array(f(x + h * k3, u)))
    return x


def uniform(problem, count, seed=0):
    return np.random.default_rng(seed).uniform(*problem.domain.T, (count, len(problem.goal)))


def attack(certificate, steps=400, q=None):
    """Run from states in the region, half of them on its very edge, and check the whole claim."""
    problem = certificate.controller.problem
    inner, starts = _inner_and_edge(certificate)
    costs, bounds = true_costs(certificate.controller, starts, steps, q), certificate.cost_bound(starts)
    assert np.isfinite(bounds).all()
    assert (costs <= bounds).all(), f"false certificate at {starts[np.argmax(costs - bounds)]}"
    hits = certificate.contains(uniform(problem, 100_000, seed=1)).mean()
    assert certificate.box_fraction <= hits + 4 * np.sqrt(hits * (1 - hits) / 100_000) + 1e-4
    return np.median(bounds[: len(inner)] / costs[: len(inner)])


def hostile_attack(certificate, steps=250):
    """The robust claim, under disturbances at their bounds: held, alternating, or pushing away from the goal."""
    controller, problem, random = certificate.controller, certificate.controller.problem, np.random.default_rng(0)
    plant, bounds, (low, high) = problem.plant, problem.uncertainty, (certificate.settles_in - problem.goal[:, None]).T
    x = _inner_and_edge(certificate)[1]
    allowed, spent, until_settled = certificate.cost_bound(x), np.zeros(len(x)), np.zeros(len(x))
    kind = np.arange(len(x))[:, None] % 4
    held = [random.choice([-1, 1], (len(x), len(size))) for size in vars(bounds).values()]
    for k in range(steps):
        e = problem.error(x)
        assert ((problem.period > 0) | ((problem.x_bounds[:, 0] <= x) & (x <= problem.x_bounds[:, 1]))).all()
        hostile = np.sign(e), -np.sign(e), -np.sign(controller(x) - problem.trim)
        push, noise, slip = (
            size * np.select([kind == 0, kind == 1, kind == 2], [sign, sign * (-1) ** (k // 7), away], -away)
            for size, sign, away in zip(vars(bounds).values(), held, hostile, strict=True)
        )
        u = controller(x + noise)
        spent += ((e @ problem.Q) * e).sum(axis=1) + (
            ((v := u - problem.trim) @ problem.R + 2 * e @ problem.N) * v
        ).sum(1)
        outside = ((e < low) | (e > high)).any(axis=1)
        until_settled[outside] = spent[outside]
        x, u = (problem.goal + e).T, (u + slip).T
        x = (_runge_kutta(plant.source, x, u, plant) if plant.is_continuous else np.array(plant.source(x, u))).T + push
    assert not outside.any() and (until_settled <= allowed).all()


def _inner_and_edge(certificate):
    problem = certificate.controller.problem
    x = uniform(problem, 4000)
    x[::4] = problem.goal + (x[::4] - problem.goal) * np.geomspace(1e-4, 1, 1000)[:, None]
    inner, outer = x[certificate.contains(x)], x[~certificate.contains(x)]
    assert len(inner) > 50
    near = inner.copy()
    far = np.resize(outer, near.shape) if len(outer) else problem.goal + 1e6 * (near - problem.goal)
    for _ in range(70):
        between = (near + far) / 2
        proved = certificate.contains(between)[:, None]
        near, far = np.where(proved, between, near), np.where(proved, far, between)
    return inner, np.r_[inner, near]


class Exact(NamedTuple):
    """A problem built backwards from its optimal value, which is valid where it is at most `level`."""

    step: object
    q: object
    value: object
    law: object
    half_widths: tuple
    limit: float
    degree: int
    level: float = np.inf

    def problem(self, **settings):
        n, m = len(self.half_widths), len(self.law(np.zeros(len(self.half_widths))))
        limits = {"x_bounds": box(*self.half_widths), "u_bounds": box(*[self.limit] * m)}
        return discrete(self.step, n, m, Q=self.q, **limits | settings)

    def states(self, count=300):
        x = np.random.default_rng(3).uniform(-1, 1, (20 * count, len(self.half_widths))) * self.half_widths
        return x[self.value(x.T) <= self.level][:count]


def _swing(x):
    """The drift a, the gain b, and a'Pa, b'Pa and 1 + b'Pb for P = [[40, 20], [20, 20]]."""
    a, b = (x[0] + 0.1 * x[1], x[1] + 0.1 * np.sin(x[0])), 0.2 + 0.1 * np.cos(x[0])
    return a, b, _form(a), 20 * b * (a[0] + a[1]), 1 + 20 * b**2


def _form(x):
    return 40 * x[0] ** 2 + 40 * x[0] * x[1] + 20 * x[1] ** 2


def _ring(x):
    return 1.2 * np.tanh(np.roll(x, -1, axis=0))


GOLDEN = (1 + 5**0.5) / 2
EXACT = {
    "quartic": Exact(
        lambda x, u: x + x**3 / 4 + u,
        lambda x: x[0] ** 2 / 2 + 11 * x[0] ** 4 / 16 - x[0] ** 6 / 16,
        lambda x: x[0] ** 2 + x[0] ** 4,
        lambda x: -x / 2 - x**3 / 4,
        (2,), 5, 6,
    ),
    "saturation": Exact(
        lambda x, u: 1.2 * x + u,
        lambda x: np.where(abs(x[0]) <= 1.25, 1.04 * x[0] ** 2, -0.88 * x[0] ** 2 + 4.8 * abs(x[0]) - 3),
        lambda x: 2 * x[0] ** 2,
        lambda x: np.clip(-0.8 * x, -1, 1),
        (4,), 1, 2,
    ),
    "semidefinite": Exact(
        lambda x, u: [s := x[1] + x[0] ** 2, s - s**2 + u[0]],
        lambda x: x[0] ** 2,
        lambda x: x[0] ** 2 + GOLDEN * (x[1] + x[0] ** 2) ** 2,
        lambda x: [-(x[1] + x[0] ** 2) / GOLDEN],
        (2, 2), 50, 4, 1,
    ),
    "varying gain": Exact(
        lambda x, u: [(s := _swing(x))[0][0], s[0][1] + s[1] * u[0]],
        lambda x: _form(x) - (s := _swing(x))[2] + s[3] ** 2 / s[4],
        _form,
        lambda x: [-(s := _swing(x))[3] / s[4]],
        (3, 3), 30, 2, 90,
    ),
    "ring": Exact(
        lambda x, u: _ring(x) + u,
        lambda x: 2 * (x**2).sum(axis=0) - 2 / 3 * (_ring(x) ** 2).sum(axis=0),
        lambda x: 2 * (x**2).sum(axis=0),
        lambda x: -2 / 3 * _ring(x),
        (2, 2, 2), 2, 2,
    ),
}  # fmt: skip


def saturated():
    """One state, whose basin is (-1, 4)."""
    return tt.lqr(discrete(lambda x, u: 1.25 * x + u, x_bounds=(-5, 5), u_bounds=(-1, 0.25)))


def same_proof(a, b):
    def parts(c):
        return *c.ellipsoid, c.tree.axes, c.tree.priced, c.tree.bounds, c.effort.cell_steps

    return all(map(np.array_equal, parts(a), parts(b)))
