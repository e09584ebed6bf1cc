"""Inputs that users really give. The gains are from independent Riccati solutions of the exactly sampled plants."""

import math

import numpy as np
import pytest
from plants import A, B, box, continuous, discrete, law, linear, periodic_upright, upright
from scipy.linalg import expm

import trimtab as tt

pytestmark = pytest.mark.filterwarnings("ignore::PendingDeprecationWarning")
COUPLED = np.array([[1.1, 0.3], [0.3, 1.1]])
INTEGERS = np.array([[1, 1], [0, 1]]), np.array([[0], [1]])


def tank(**settings):
    defaults = {"x_bounds": [(1, 9)], "u_bounds": [(0, 3)], "goal": 4}
    return continuous(lambda h, u: u - 0.5 * np.sqrt(h), 0.5, n=1, **defaults | settings)


def stiff(x, u):
    return [x[0] + x[1], 2000 * (u[0] - x[1])]


def branches(x, u):
    k = 4 if x[0] > 0.5 else 1
    return [x[1], k * x[0] - x[1] * abs(x[1]) + np.clip(u, -2, 2)]


def cart(mass):
    def f(x, u):
        matrix = np.array([[mass, np.cos(x[1])], [np.cos(x[1]), 1]])
        return [x[2], x[3], *np.linalg.solve(matrix, [u[0] + x[3] ** 2 * np.sin(x[1]), 10 * np.sin(x[1])])]

    return continuous(f, 0.02, n=4, x_bounds=box(2, 1, 3, 3), u_bounds=box(20))


def with_math(x, u):
    rate = np.zeros_like(x)
    rate[0], rate[1] = x[1], 10 * math.sin(x[0]) + u[0]
    return rate


def with_matrices(dtype):
    a, b = (np.matrix(m, dtype) for m in INTEGERS)
    weights = {"Q": np.matrix(np.eye(2) * 20, dtype), "R": np.matrix(20, dtype)}
    return discrete(lambda x, u: a * np.matrix(x).T + b * u[0], 2, **weights)


GAINS = {
    "plain": (linear, [0.91707, 1.6356]),
    "uncontrollable but stabilisable": (lambda: linear(COUPLED, np.ones((2, 1))), [0.54537, 0.54537]),
    "semidefinite Q": (lambda: linear(Q=[1, 0]), [0.93175, 1.3651]),
    "zero Q": (lambda: discrete(lambda x, u: 2 * x + u, Q=0), [1.5]),
    "rounded symmetry": (lambda: linear(Q=[[1, 1e-15], [0, 1]]), [0.91707, 1.6356]),
    "rank-one Q": (lambda: linear(Q=np.outer([0.6, 0.9], [0.6, 0.9])), [0.55895, 1.3494]),
    "cross term": (lambda: linear(N=[0.5, 0.2]), [0.93971, 1.3709]),
    "bad units": (
        lambda: linear(
            np.array([[1, 1e8], [0, 1]]), np.array([[5000], [1e-4]]), Q=[1e-12, 1e6], x_bounds=box(1e7, 1e-2)
        ),
        [9.1707e-7, 1635.6],
    ),
    "tiny cost": (lambda: linear(Q=1e-8, R=1e-8), [0.91707, 1.6356]),
    "very wide limits": (lambda: linear(x_bounds=box(1e6, 1e6), u_bounds=box(1e9)), [0.91707, 1.6356]),
    "no limits": (
        lambda: linear(x_bounds=[(None, None), (-np.inf, np.inf)], u_bounds=box(np.inf), domain=box(1, 1)),
        [0.91707, 1.6356],
    ),
    "function Q": (lambda: linear(Q=lambda x: 2 - 2 * np.cos(x[0]) + x[1] ** 2 + x[1] ** 4), [0.91707, 1.6356]),
    "stiff": (lambda: continuous(stiff, 0.01), [2.2123, 0.0011056]),
    "found trim": (tank, [0.68527]),
    "given trim": (lambda: tank(trim=1), [0.68527]),
    "integers": (lambda: linear(*INTEGERS), [0.42208, 1.2439]),
    "mixed list": (lambda: discrete(lambda x, u: [x[0] + x[1], x[1] + u], 2), [0.42208, 1.2439]),
    "np.matrix": (lambda: with_matrices(float), [0.42208, 1.2439]),
    "uint8": (lambda: with_matrices(np.uint8), [0.42208, 1.2439]),
    "math.sin": (lambda: continuous(with_math, 0.05, goal=[0, 0]), [18.562, 5.9251]),
    "branches": (lambda: continuous(branches, 0.05), [2.3314, 2.3314]),
    "mass matrix": (lambda: cart(3), [-0.91702, -72.059, -2.9249, -19.525]),
    "NaN in an untaken branch": (
        lambda: discrete(lambda x, u: x + u + np.where(x > 20, np.sqrt(x - 20), 0)),
        [0.61803],
    ),
    "large goal": (lambda: discrete(lambda x, u: x + u, goal=1e5, x_bounds=(99999, 100001)), [0.61803]),
}


@pytest.mark.parametrize("name", GAINS)
def test_gain(name):
    make, gain = GAINS[name]
    controller = tt.lqr(make())
    assert type(controller.K) is np.ndarray
    np.testing.assert_allclose(controller.K, [gain], rtol=2e-4)
    assert (controller(controller.problem.goal) == controller.problem.trim).all()


REFUSED = {
    r"cannot reach the mode 1\.4, along \(1, 1\)": lambda: linear(COUPLED, np.array([[1], [-1]])),
    "does not see .* in x1": lambda: linear(Q=[0, 1]),
    "R must be positive definite, but has the eigenvalue 0": lambda: linear(R=0),
    "R must be positive definite": lambda: linear(A, np.c_[B, B], R=np.ones((2, 2))),
    "Q is not symmetric": lambda: linear(Q=[[2, 1], [0, 1]]),
    "Q must be positive semidefinite": lambda: linear(Q=[1e6, -1e-6]),
    "Q has shape": lambda: linear(Q=[1, 2, 3]),
    "Q must be finite": lambda: linear(Q=[1, np.nan]),
    "Q must not be negative": lambda: linear(Q=lambda x: x[0] ** 2 - x[1] ** 4),
    "Q must be 0 at the goal": lambda: linear(Q=lambda x: 1 + x @ x),
    "no faster than a quadratic": lambda: linear(Q=lambda x: abs(x[0])),
    "joint cost .* is indefinite": lambda: linear(N=[2, 0]),
    "too long for this stiff plant.*Raise substeps": lambda: continuous(stiff, 0.01, substeps=1),
    "does not hold the goal: x1' = -1 there": lambda: tank(trim=0),
    "no input holds it still. At best, x1' = 1": lambda: continuous(upright, 0.05, goal=[0, 1]),
    "u1 = -5, which is outside its limits": lambda: continuous(upright, 0.05, goal=[np.pi / 6, 0], u_bounds=box(4)),
    "u1 = 0, which is on its limits": lambda: discrete(lambda x, u: 1.1 * x + u, u_bounds=(0, 1)),
    "x2 is discontinuous": lambda: continuous(lambda x, u: upright(x, u) - [0, 0.3 * np.sign(x[1])], 0.05),
    r"singular inside the box, at x2 = -?0\.7854": lambda: cart(0.5),
    "undefined at the goal": lambda: tank(x_bounds=(-2, 2), goal=-1),
    "not periodic in x1": lambda: periodic_upright(x_bounds=box(3.14, 8)),
    "periodic has 'angle'": lambda: periodic_upright(periodic="angle"),
    "x1 is unbounded. Pass domain": lambda: linear(x_bounds=box(np.inf, 1)),
    "goes outside its x_bounds": lambda: linear(domain=box(11, 1)),
    "low must be below high": lambda: linear(u_bounds=[(1, -1)]),
    "x_bounds has shape": lambda: linear(x_bounds=[-1, 1]),
    "x1 = 0, which is not strictly inside": lambda: tank(goal=None),
    "goal has 3 entries.*expected 2": lambda: linear(goal=[0, 0, 0]),
    "33 states": lambda: discrete(lambda x, u: x, 33),
    "1000000000 inputs": lambda: tt.Plant.discrete(upright, states=2, inputs=10**9),
    "dt must be a positive": lambda: continuous(upright, 0),
    "used twice": lambda: tt.Plant.discrete(upright, states=["a", "a"], inputs=1),
    "must be a Plant": lambda: tt.Problem(upright, Q=1, R=1, x_bounds=box(1, 1), u_bounds=box(1)),
}


@pytest.mark.parametrize("message", REFUSED)
def test_refusal_names_the_cause(message):
    with pytest.raises(tt.ProblemError, match=message):
        tt.lqr(REFUSED[message]())


@pytest.mark.parametrize("x", [[1, 0], (1, 0), np.array([1, 0]), np.array([[1.0], [0]]), np.matrix([[1], [0]])])
def test_one_state_in_any_container(x):
    controller = tt.lqr(linear(*INTEGERS))
    assert type(controller(x)) is np.ndarray and type(controller.value(x)) is float
    np.testing.assert_allclose(controller(x), np.array([-0.42208]), rtol=1e-4, strict=True)


def test_batches_and_bad_states():
    controller = tt.lqr(linear(u_bounds=[(-1, 0.25)]))
    assert controller([[1e300, 0], [-50, 0], [0, 0]]).tolist() == [[-1], [0.25], [0]]
    assert controller.value(np.zeros((5, 2))).shape == (5,) and controller(np.zeros((0, 2))).shape == (0, 1)
    for x, message in ([1, 2, 3], "3 entries; expected 2"), ([np.nan, 0], "finite"), ("up", "real numbers"):
        with pytest.raises(tt.ProblemError, match=message):
            controller(x)


def test_a_periodic_angle_is_the_same_on_every_turn():
    controller = tt.lqr(periodic_upright())
    turns = [[-0.1 + 2 * np.pi * k, 0] for k in (0, 1, -1, 1000)]
    np.testing.assert_allclose(controller(turns), 1.8562, rtol=1e-4)
    np.testing.assert_allclose(controller.value(turns), controller.value(turns[0]), rtol=1e-9)


def test_wide_limits_hide_no_drift_and_cost_no_precision():
    problem = discrete(lambda x, u: x + 0.01 * (u - 0.02), x_bounds=box(1e11))
    assert problem.trim == pytest.approx([0.02], rel=1e-12) and problem.residual < 1e-17
    assert law(problem, lambda x: np.clip(0.02 - x, -1e20, 1e20))(0.5) == pytest.approx([-0.48], rel=1e-14)


def test_a_goal_on_the_seam():
    hanging_at_zero = continuous(
        lambda x, u: [x[1], u[0] - 10 * np.sin(x[0])], 0.05, x_bounds=box(np.pi, 8), goal=[np.pi, 0], periodic=0
    )
    run = tt.simulate(tt.lqr(hanging_at_zero), [0.1 - np.pi, 0], 200)
    assert run.u[0, 0] == pytest.approx(-1.8562, rel=1e-3) and not len(run.violations)
    assert abs(run.x[-1, 0]) == pytest.approx(np.pi) and np.abs(run.x[:, 0]).max() <= np.pi


def test_default_substeps_match_the_exact_flow_even_before_a_problem_picks_them():
    plant = tt.Plant.continuous(stiff, dt=0.01, states=2, inputs=1)
    flow = expm(0.01 * np.array([[1, 1, 0], [0, -2000, 2000], [0, 0, 0]]))[:2] @ [1, -1, 0.5]
    np.testing.assert_allclose(plant.step([1, -1], 0.5), flow, rtol=1e-7)
    np.testing.assert_allclose(continuous(stiff, 0.01).plant.step([1, -1], 0.5), flow, rtol=1e-6)


def test_a_problem_cannot_be_changed_under_its_certificates():
    q, limits = np.eye(2), np.array(box(1.0, 1.0))
    problem = linear(Q=q, x_bounds=limits)
    q[0, 0] = limits[0, 1] = 5
    assert problem.Q[0, 0] == problem.x_bounds[0, 1] == 1
    with pytest.raises(ValueError, match="read-only"):
        problem.x_bounds[0, 1] = 5
    with pytest.raises(AttributeError, match="new one"):
        problem.R = 2
