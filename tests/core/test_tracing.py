"""A recorded function gives the function's own values, however it is written."""

import math
import threading
import types
from math import cos, sqrt

import numpy as np
import pytest
import scipy.linalg
import scipy.special
from numpy import where, zeros

import trimtab as tt
from trimtab.core.functions import MATH, SCALAR
from trimtab.core.tracing import trace

POINTS = np.r_[np.random.default_rng(0).uniform(-2, 2, (60, 3)), [[0, 0, 0], [0.5, 0.5, 1], [1.5, -2.5, 0], [-1, 0, 1]]]
M = np.array([[2.0, 1], [1, 3]])


def agrees(f):
    def plain(point):
        try:
            return np.hstack([np.asarray(part, dtype=float).ravel() for part in f(point[:2].copy(), point[2:].copy())])
        except (ValueError, ZeroDivisionError):
            return np.full(len(tape.outputs), np.nan)

    tape = trace(f, (2, 1), None, "f")
    with np.errstate(all="ignore"):
        expected = np.array([plain(point) for point in POINTS], dtype=float)
    defined = np.isfinite(expected).all(axis=1)
    assert defined.sum() > 5
    np.testing.assert_allclose(tape(POINTS[defined]), expected[defined], rtol=1e-9, atol=1e-9)


@pytest.mark.parametrize(
    "name", sorted(SCALAR.keys() - {"bitwise_and", "bitwise_or", "invert", "power", "float_power"})
)
def test_each_ufunc(name):
    ufunc = getattr(np, name, None) or getattr(scipy.special, name)
    agrees(lambda x, u: [ufunc(*x[: ufunc.nin]), *ufunc(*[x, 0.5][: ufunc.nin])])


@pytest.mark.parametrize("name", sorted(MATH.keys() - {"fsum", "pow"}))
def test_each_math_function(name):
    count = 2 if name in ("atan2", "copysign", "fmod", "hypot") else 1
    agrees(lambda x, u: [getattr(math, name)(*x[:count])])


def filled(x, u):
    rate = np.zeros(2)
    rate[0] = x[1]
    rate[1] += 10 * math.sin(x[0]) + float(u[0])
    return rate


def overwrites(x, u):
    out = np.zeros_like(x)
    x *= 2
    x[x > 1] = 1
    out[:] = x[::-1] + u
    return out


def nested_ifs(x, u):
    if x[0] > 0.5 and not x[1] < 0:
        return [4 * x[0], u[0]]
    if -1 < x[1] <= 1 or u[0] == 1:
        return [sqrt(x[1] + 3), 0]
    return [max(x[0], u[0], 0.1), min(x)]


def matrix_filled(x, u):
    mass = np.eye(3)
    mass[0, 0], mass[0, 1], mass[1, 0] = 3, cos(x[1]), cos(x[1])
    return [*np.linalg.solve(mass, [u[0], x[0], 1]), *np.linalg.inv(mass)[0], np.linalg.det(mass)]


class Cart:
    drag = 0.3

    def force(self, v):
        return -self.drag * v * math.fabs(v)

    def __call__(self, x, u):
        return [x[1], self.force(x[1]) + u]


def with_helper_module(x, u):
    return [HELPERS.lift(x[0]), u[0]]


HELPERS = types.ModuleType("aero")
exec("import math\ndef lift(a): return math.exp(a) * math.pi", vars(HELPERS))


@pytest.mark.parametrize(
    "f",
    [
        filled,
        overwrites,
        nested_ifs,
        matrix_filled,
        Cart(),
        with_helper_module,
        lambda x, u: [np.sqrt(2) * x[0], M[0, 0] / x[1], M[0, 0] - u, M[1, 1] ** x[0], M[0, 1] > x[0]],
        lambda x, u: [min((x[0], 1.0), (x[1], -1.0)), np.sum(x > 0), np.where(x[0] > 0, 1, 0) + np.where(u > 0, 1, 0)],
        lambda x, u: [np.where(~(x[0] < np.inf), 1, 2), 1 if np.isscalar(x[0]) else 2, np.logical_or(x[0] > 0, 0.0)],
        lambda x, u: M @ x + np.array([0, 1]) * u,
        lambda x, u: [x @ M @ x, x.dot(x), np.sum(x**3), x.max(), np.mean(x), np.prod(x), np.dot(M, x)],
        lambda x, u: [np.linalg.norm(x), np.linalg.norm(x, 1), np.linalg.norm([x[0], 2.0], np.inf)],
        lambda x, u: [np.clip(u, -1, 0.5), x.clip(0, None), np.clip(x[0], -np.inf, 1), np.clip(0.2, x[0], 3)],
        lambda x, u: [where((x > 0) & (u < 1), x, -u), np.where(x[0] > 0, np.log(x[0]), 0), (x[1] > 0) * 2.0],
        lambda x, u: [np.select([x[0] < -1, x[0] < 1], [x[1], u[0]], 7), np.any(x > 1), np.all(x > 0)],
        lambda x, u: [np.interp(x[0], [-1, 0, 1.5], [2, 0, 1]), (x[1] + np.pi) % (2 * np.pi), np.round(x, 1)],
        lambda x, u: [x[0] ** -2, abs(x[0]) ** 1.5, 2 ** x[1], (3 + x[0]) ** 0.3, np.power(x, 5), math.pow(x[0], 2)],
        lambda x, u: [np.concatenate([x, u]), np.hstack((u, 1, x)), np.r_[x, u], np.append(x, u), np.stack([x, x]).T],
        lambda x, u: [np.cross([*x, 1], np.array([u[0], 0, x[0]])), np.outer(x, x), np.diag(x), np.cumsum(x)],
        lambda x, u: [np.polyval([1, 0, 2], x[0]), np.einsum("ij,j", M, x), np.trace(np.outer(x, x)), np.roll(x, 1)],
        lambda x, u: [np.array([x[0], 1], dtype=float), np.asarray(x, np.float64), x.astype(float), zeros(2) + u],
        lambda x, u: [np.sin(np.array([x[0], 1.0])), np.full(2, u[0]), np.atleast_1d(x[0]), np.squeeze(u), u.item()],
        lambda x, u: [scipy.linalg.expm(np.eye(2)) @ x, np.linalg.solve(M, x), scipy.linalg.solve(M + x[0] / 9, x)],
        lambda x, u: [np.linalg.solve([[x[0], 1], [1, 0]], x), np.block([[M, x[:, None]]]), np.linspace(0, 1, 2) * x],
    ],
)
def test_ways_of_writing(f):
    agrees(f)


def test_the_users_module_is_left_as_it_was_and_other_threads_see_plain_numpy():
    before, seen = dict(globals()), []

    def f(x, u):
        thread = threading.Thread(target=lambda: seen.append(np.zeros(2).dtype))
        thread.start()
        thread.join()
        return filled(x, u)

    trace(f, (2, 1), 2, "f")
    assert seen == [np.float64]
    assert globals().keys() == before.keys() and all(globals()[name] is value for name, value in before.items())


BUFFER = np.zeros(1)


def shared_buffer(x, u):
    BUFFER[0] = x[0] + u[0]
    return BUFFER


def forgiving(x, u):
    try:
        return int(x[0])
    except ValueError:
        return 0


def endless(x, u):
    while x[0] > 1:
        x = x / 2
    return x


def too_long(x, u):
    for _ in range(10**9):
        x = np.sin(x[0]) + u
    return x


@pytest.mark.parametrize(
    ("f", "message"),
    [
        (shared_buffer, r"line \d+:\n    BUFFER\[0\] = x\[0\] \+ u\[0\]\n.*np\.zeros"),
        (lambda x, u: [[1, 2][int(x[0])]], r"int\(x\[0\]\).*\n.*np\.interp"),
        (lambda x, u: scipy.special.erf(x), "erf cannot be recorded"),
        (lambda x, u: np.linalg.eigvals([x]), r"eigvals[\s\S]*Write this line"),
        (lambda x, u: x + np.random.random(), "no randomness"),
        (lambda x, u: [x[0], u[0]], "returns 2 values; expected 1"),
        (lambda x, u: None, "returns nothing"),
        (lambda t, x, u: x, "missing 1 required"),
        (lambda x, u: np.array([x[0], u]), r"u\[0\]"),
        (lambda x, u: {1: 9}.get(round(x[0]), 0), "or a key"),
        (lambda x, u: (x[0] > 0) + (u[0] > 0), "sum of truth values"),
        (lambda x, u: x[np.where(x > 0, 0, 0)], "an index"),
        (forgiving, "cannot be an integer"),
        (endless, "fixed count"),
        (too_long, "100,000 operations"),
        ("x + u", "must be a function"),
    ],
)
def test_what_cannot_be_recorded_is_explained(f, message):
    with pytest.raises(tt.ModelError, match=message):
        tt.Plant.discrete(f, states=1, inputs=1)


def test_a_function_changed_after_recording_is_noticed():
    gains = [0.5]
    plant = tt.Plant.discrete(lambda x, u: gains[0] * x + u, states=1, inputs=1)
    gains[0] = 0.6
    with pytest.raises(tt.ModelError, match="changed since"):
        tt.Problem(plant, Q=1, R=1, x_bounds=(-1, 1), u_bounds=(-1, 1))
