from contextlib import contextmanager

import jax
import numpy as np
import pytest
from measure import reference
from plants import EXACT, attack, box, continuous, discrete, law, linear, periodic_upright, true_costs, uniform
from problems import PROBLEMS

import trimtab as tt
from trimtab.model.evaluation import compare
from trimtab.proof.goal import prove_near_goal
from trimtab.proof.tube import Loop
from trimtab.synthesis import solve as driver

QUICK = tt.Network(steps=2500)


@contextmanager
def compilations(found):
    def listener(event, duration, **_):
        found.extend([event] * event.endswith("backend_compile_duration"))

    jax.monitoring.register_event_duration_secs_listener(listener)
    yield
    jax.monitoring.unregister_event_duration_listener(listener)


def gaps(controller, name, steps=400):
    starts, optimal = reference(name)
    return true_costs(controller, starts, steps) * controller.problem.plant.dt / 0.05 / optimal - 1


@pytest.mark.parametrize("method", ["stabilizing", "value", "policy"])
@pytest.mark.parametrize("critic", [tt.Network(steps=4000), tt.Grid(101)])
def test_every_method_swings_up(method, critic):
    found = gaps(tt.solve(PROBLEMS["pendulum"](), method=method, critic=critic), "pendulum")
    assert np.isfinite(found).sum() >= 38 and -1e-3 < np.median(found) < 0.01


def test_a_loop_sampled_ten_times_faster():
    found = gaps(tt.solve(PROBLEMS["pendulum"](dt=0.005), critic=tt.Network(steps=4000)), "pendulum", 3000)
    assert np.isfinite(found).sum() >= 38 and np.median(found) < 0.01


def test_the_law_is_lqr_at_the_goal_and_smooth_across_the_seam():
    controller = tt.solve(periodic_upright(), critic=tt.Network(steps=8000))
    np.testing.assert_allclose(controller.K, [[18.562, 5.9251]], rtol=1e-4)
    turns = [[-0.1 + 2 * np.pi * k, 0] for k in (0, 1, -1)]
    np.testing.assert_allclose(controller(turns), 1.853, rtol=0.01)
    np.testing.assert_allclose(controller.value(turns), 12.895, rtol=0.01)
    np.testing.assert_allclose(*controller([[np.pi - 1e-9, 3], [1e-9 - np.pi, 3]]), atol=1e-5)
    assert controller([0, 0]) == 0


@pytest.mark.parametrize("name", ["semidefinite", "ring"])
def test_networks_come_near_the_exact_solution(name):
    exact = EXACT[name]
    controller, x = tt.solve(exact.problem(), critic=QUICK), exact.states()
    assert np.mean(true_costs(controller, x, q=exact.q) / exact.value(x.T)) < 1.005


def test_nan_in_an_untaken_branch_does_not_reach_the_gradient():
    problem = discrete(lambda x, u: x + u + np.where(x > 1, np.sqrt(x - 1) * (x - 1), 0), x_bounds=box(3))
    x = uniform(problem, 100)
    assert true_costs(tt.solve(problem, critic=QUICK), x).mean() < 0.99 * true_costs(tt.lqr(problem), x).mean()


def test_the_users_start_is_improved():
    problem, x = linear(x_bounds=box(2, 2), u_bounds=box(1)), np.array([[1.0, 0.2], [-0.5, 1]])
    controller = tt.solve(problem, start=lambda x: -0.2 * x[0] - 3 * x[1], critic=QUICK)
    assert (true_costs(controller, x) <= 1.005 * true_costs(tt.lqr(problem), x)).all()


def test_the_seed_decides_the_result_and_other_weights_and_limits_compile_nothing():
    def learned(seed, **settings):
        setup = driver.set_up(
            linear(**{"x_bounds": box(2, 2), "u_bounds": box(1)} | settings), "stabilizing", None, seed
        )
        scheme = driver.scheme_of(setup, QUICK)
        scheme.update()
        controller = tt.Controller(setup.problem, scheme.law_tape(), scheme.value_tape())
        return controller.law, jax.tree.structure(Loop.of(controller, prove_near_goal(controller)))

    first, compiled = learned(1), []
    with compilations(compiled):
        again, other, changed = (
            learned(1),
            learned(2),
            learned(1, Q=[3, 0.5], R=2, x_bounds=box(3, 1), u_bounds=(-2, 1)),
        )
    assert first[0] == again[0] != other[0]
    assert not compiled and changed[1] == first[1]  # which is all that the prover's kernel is compiled for


def test_a_grid_law_can_be_certified():
    certificate = tt.certify(tt.solve(EXACT["varying gain"].problem(u_bounds=box(4)), critic=tt.Grid(41)))
    assert certificate.box_fraction > 0.2 and attack(certificate, q=EXACT["varying gain"].q) < 1.2


def test_an_optimal_start_is_not_made_worse():
    problem = linear(x_bounds=box(np.inf, np.inf), domain=box(1, 1))
    controller, x = tt.solve(problem, critic=tt.Network(steps=300)), uniform(problem, 100)
    assert true_costs(controller, x).mean() <= true_costs(tt.lqr(problem), x).mean() * (1 + 1e-9)


def test_a_worse_law_is_an_error(monkeypatch):
    problem = linear(x_bounds=box(2, 2))
    monkeypatch.setattr(driver, "controller_of", lambda *_: law(problem, lambda x: -0.1 * x[0] - 5 * x[1]))
    with pytest.raises(tt.SolveError, match="made the law worse"):
        tt.solve(problem, critic=tt.Polynomial(2))


def test_a_cheaper_law_that_loses_starts_is_not_returned(monkeypatch):
    problem = discrete(lambda x, u: 1.25 * x + u, x_bounds=box(3.9), u_bounds=box(1))
    timid = law(problem, lambda x: np.clip(-0.82 * x, -0.955, 0.955))  # it cannot hold |x| > 3.82
    monkeypatch.setattr(driver, "controller_of", lambda *_: timid)
    monkeypatch.setattr(driver, "compare", lambda *args: compare(*args)._replace(cost_ratio=0.9))
    with pytest.warns(tt.TrimtabWarning, match="starting law is kept"):
        assert tt.solve(problem, critic=tt.Network(steps=300))(3.85) == -1


def test_a_far_wider_basin_outweighs_a_little_cost(monkeypatch):
    monkeypatch.setattr(driver, "compare", lambda *args: compare(*args)._replace(cost_ratio=1.02))
    controller = tt.solve(PROBLEMS["pendulum"](), critic=tt.Grid(61))
    assert np.isfinite(gaps(controller, "pendulum")).sum() > 35


def test_a_critic_that_cannot_cope_is_named():
    with pytest.raises(tt.SolveError, match="features likely cannot represent"):
        tt.solve(periodic_upright(), critic=tt.Polynomial(4))


def test_a_rough_integrator_is_reported():
    rough = continuous(lambda x, u: u - x**3, 0.25, n=1, substeps=1, x_bounds=box(3), u_bounds=box(1))
    with pytest.warns(tt.TrimtabWarning, match="raise substeps"):
        tt.solve(rough, critic=tt.Grid(101))


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"start": lambda x: x[0] + x[1]}, "does not stabilise the goal.*pole of size 1.1654"),
        ({"start": lambda x: 0.1 - x[0] - x[1]}, "at the goal it gives u1 = 0.1"),
        ({"start": lambda x: -np.sign(x[0] + x[1])}, "discontinuous"),
        ({"start": lambda x: -x}, "returns 2 values; expected 1"),
        ({"method": "sarsa"}, "method must be one of"),
        ({"critic": "grid"}, "critic must be"),
        ({"critic": tt.Grid(10_000)}, "the limit is"),
        ({"critic": tt.Grid([5, 5, 5])}, "expected one count, or 2"),
        ({"critic": tt.Polynomial(1000)}, "the limit"),
        ({"seed": -1}, "seed must be"),
    ],
)
def test_bad_settings_are_explained(settings, message):
    with pytest.raises(tt.TrimtabError, match=message):
        tt.solve(linear(), **settings)
