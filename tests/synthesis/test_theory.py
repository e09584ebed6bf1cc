"""The paper's results, against the Riccati recursion and problems with exact solutions."""

from itertools import pairwise

import numpy as np
import pytest
from plants import EXACT, A, B, box, discrete, linear, uniform
from scipy.linalg import solve_discrete_are, solve_discrete_lyapunov

import trimtab as tt

UNSTABLE = np.array([[1, 0.1], [0.981, 1]]), np.array([[0], [0.1]])
START = np.array([[30.0, 12]])
X = np.random.default_rng(0).uniform(-1, 1, (50, 2))
QUADRATIC = tt.Polynomial(2)


def form(p, x=X):
    return ((x @ p) * x).sum(axis=1)


def greedy(p, a, b):
    return np.linalg.solve(1 + b.T @ p @ b, b.T @ p @ a)


def backup(p, k, a, b, q=1.0):
    return q * np.eye(2) + k.T @ k + (a - b @ k).T @ p @ (a - b @ k)


def cost_of(k, a, b):
    return solve_discrete_lyapunov((a - b @ k).T, np.eye(2) + k.T @ k)


def unstable(q=1.0):
    return linear(*UNSTABLE, Q=q, x_bounds=box(1, 1), u_bounds=box(1000))


def radius(controller):
    return np.abs(np.linalg.eigvals(UNSTABLE[0] - UNSTABLE[1] @ controller.K)).max()


def stabilizing(problem=None, **settings):
    return list(tt.iterate(problem or unstable(), critic=QUADRATIC, start=lambda x: -START @ x, **settings))


@pytest.mark.parametrize(("method", "lookahead"), [("stabilizing", 1), ("stabilizing", 4), ("value", 1), ("policy", 1)])
def test_each_iterate_is_the_exact_one(method, lookahead):
    p = np.zeros((2, 2)) if method == "value" else cost_of(START, *UNSTABLE)
    iterates = stabilizing(method=method, lookahead=lookahead, iterations=6)
    assert len(iterates) == 7
    for count, controller in enumerate(iterates, 1):
        k = greedy(p, *UNSTABLE)
        np.testing.assert_allclose(controller.value(X), form(p), rtol=1e-6, atol=1e-9)
        np.testing.assert_allclose(controller.K, k, rtol=1e-5, atol=1e-6)
        assert len(controller.history) == count
        for _ in range(lookahead):
            p = cost_of(k, *UNSTABLE) if method == "policy" else backup(p, k, *UNSTABLE)


def test_stabilizing_iterates_fall_to_the_riccati_solution_and_each_stabilises():
    iterates = stabilizing()
    assert all((new.value(X) <= old.value(X) * (1 + 1e-9)).all() for old, new in pairwise(iterates))
    assert max(map(radius, iterates)) < 1
    np.testing.assert_allclose(iterates[-1].value(X), form(solve_discrete_are(*UNSTABLE, np.eye(2), 1)), rtol=1e-6)


def test_plain_iterates_rise_and_the_early_ones_destabilise():
    iterates = stabilizing(method="value")
    assert all((new.value(X) >= old.value(X) * (1 - 1e-9)).all() for old, new in pairwise(iterates))
    assert radius(iterates[3]) > 1 > radius(iterates[-1])
    with pytest.raises(tt.ProofError, match="does not stabilise"):
        tt.certify(iterates[3])


@pytest.mark.parametrize("seed", range(5))
def test_the_evolving_policy_costs_at_most_the_first_value_for_any_dwell_times(seed):
    random, iterates = np.random.default_rng(seed), stabilizing(iterations=25)
    schedule = np.repeat(range(26), random.integers(0, [2, 4, 10, 30, 60][seed], 26)).tolist() + [25] * 300
    x, cost = X.copy(), 0
    for i in schedule:
        u = iterates[i](x)
        cost, x = cost + (x**2).sum(axis=1) + u[:, 0] ** 2, x @ UNSTABLE[0].T + u @ UNSTABLE[1].T
    assert (cost <= iterates[0].value(X)).all() and np.abs(x).max() < 1e-6


def test_errors_of_a_known_size_keep_the_iterates_in_the_sandwich():
    c, random = 0.2, np.random.default_rng(0)
    lower, exact, upper = (stabilizing(unstable(q), iterations=12) for q in (1 - c, 1, 1 + c))
    noisy = exact[0]
    for low, middle, high in list(zip(lower, exact, upper, strict=True))[1:]:
        angle = random.uniform(0, np.pi)
        error = c * np.array([[np.cos(angle), np.sin(angle)], [np.sin(angle), -np.cos(angle)]])
        backed_up = stabilizing(initial_value=noisy.value, iterations=1, samples=X)[1]
        (noisy,) = stabilizing(
            initial_value=lambda x, v=backed_up, e=error: v.value(x) + x @ e @ x, iterations=0, samples=X
        )
        chain = [(1 - c) * middle.value(X), low.value(X), noisy.value(X), high.value(X), (1 + c) * middle.value(X)]
        assert (np.diff(chain, axis=0) >= -1e-7).all() and np.abs(noisy.value(X) - middle.value(X)).max() > 0.01


def test_history_measures_the_error_and_its_limits():
    row = stabilizing(iterations=3)[-1].history[-1]
    g = np.linalg.eigvalsh(cost_of(START, *UNSTABLE))[-1]
    assert row.error < 1e-6 and row.error_limit == pytest.approx(1 / (2 * g - 1), rel=1e-3)
    assert row.crude_limit_fixed == pytest.approx(1 + 2 * g - np.sqrt(4 * g**2 + 4 * g), rel=1e-3)
    assert row.crude_limit_evolving == pytest.approx(1 + 4 * g - np.sqrt(16 * g**2 + 8 * g), rel=1e-3)
    assert 0 < row.region_evolving <= row.region_fixed <= 1

    # One sample and a quadratic cannot fit x^2 + x^4; with several, the misfit is known from the samples.
    quartic, x = EXACT["quartic"], np.array([0.5, 1.0])
    first, second = tt.iterate(
        quartic.problem(), critic=QUADRATIC, samples=x, initial_value=lambda x: x**2, iterations=1
    )
    target = quartic.q([x]) + (x + x**3 / 4) ** 2 / 2
    c = np.abs((second.value(x[:, None]) - target) / quartic.q([x])).max()
    assert second.history[1].error == pytest.approx(c, rel=1e-6) and c > 0.1 and np.isnan(first.history[0].error)
    assert second.history[1].region_evolving == 0


@pytest.mark.parametrize("name", EXACT)
@pytest.mark.parametrize("method", ["stabilizing", "value", "policy"])
def test_polynomials_reach_the_exact_solution(name, method):
    exact = EXACT[name]
    domain = {"varying gain": box(1.5, 1.5), "semidefinite": box(0.6, 0.6), "quartic": box(1)}.get(name)
    controller = tt.solve(exact.problem(domain=domain), method=method, critic=tt.Polynomial(exact.degree))
    x = exact.states() if domain is None else uniform(controller.problem, 100)
    np.testing.assert_allclose(controller.value(x), exact.value(x.T), rtol=1e-5)
    np.testing.assert_allclose(controller(x), np.transpose(exact.law(x.T)), atol=0.03 if name == "ring" else 1e-3)


def test_the_users_own_basis():
    exact = EXACT["quartic"]
    basis = tt.Basis(lambda x: [1 + x[0] ** 2, x[0] ** 4])
    iterates = list(tt.iterate(exact.problem(), critic=basis, start=exact.law))
    np.testing.assert_allclose(iterates[-1].value(x := exact.states()), exact.value(x.T), rtol=1e-6)
    assert tt.certify(iterates[0]).box_fraction > 0.99


@pytest.mark.parametrize("name", ["quartic", "saturation", "varying gain"])
def test_grid_iterates_fall_to_the_exact_solution(name):
    exact = EXACT[name]
    iterates, x = list(tt.iterate(exact.problem(), critic=tt.Grid(61), lookahead=3)), exact.states()
    assert all((new.value(x) <= old.value(x) * (1 + 1e-6)).all() for old, new in pairwise(iterates))
    assert np.median(np.abs(iterates[-1].value(x) / exact.value(x.T) - 1)) < 2e-3


def test_a_diverging_iteration_is_yielded_and_then_ends():
    # The classic counterexample: a fit at one state that overrates the other, which is where the plant goes.
    problem = discrete(lambda x, u: 3 * x**2 + 1e-3 * u, u_bounds=box(1), x_bounds=box(2))
    values = [c.value(1) for c in tt.iterate(problem, critic=QUADRATIC, samples=[1.0], method="value")]
    assert values[1] == pytest.approx(1) and values[-1] > 1e50 and len(values) < 200


def test_network_iterates_follow_the_one_step_backup():
    p, k = cost_of(np.array([[3.0, 4]]), A, B), None
    problem = linear(x_bounds=box(np.inf, np.inf), domain=box(1, 1))
    for controller in tt.iterate(problem, start=lambda x: -3 * x[0] - 4 * x[1], iterations=4):
        k = greedy(p, A, B)
        assert np.median(np.abs(controller.value(X) / form(p) - 1)) < 0.01
        np.testing.assert_allclose(controller.K, k, rtol=0.1)
        p = backup(p, k, A, B)


@pytest.mark.parametrize(("critic", "tolerance"), [(QUADRATIC, 1e-6), (tt.Grid(81), 2e-2), (None, 1e-2)])
def test_from_policy_keeps_the_law_and_fits_its_cost(critic, tolerance):
    problem = linear(x_bounds=box(4, 4))
    controller = tt.Controller.from_policy(problem, lambda x: -3 * x[0] - 4 * x[1], critic=critic)
    np.testing.assert_allclose(controller(X)[:, 0], X @ [-3, -4], atol=1e-12)
    assert np.median(np.abs(controller.value(X) / form(cost_of(np.array([[3.0, 4]]), A, B)) - 1)) < tolerance
