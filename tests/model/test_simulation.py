import numpy as np
import pytest
from plants import A, B, box, discrete, linear, periodic_upright, true_costs

import trimtab as tt
from trimtab.core import stages


def test_cost_matches_a_plain_loop_and_the_riccati_value():
    controller = tt.lqr(linear(N=[0.5, 0.2]))
    run = tt.simulate(controller, [1, -2], 400)
    assert run.x.shape == (401, 2) and run.u.shape == (400, 1) and run.t[-1] == 400
    assert run.cost == pytest.approx(true_costs(controller, [[1, -2]])[0]) == pytest.approx(controller.value([1, -2]))


def test_violations_are_the_samples_past_a_limit():
    run = tt.simulate(tt.lqr(linear(x_bounds=[(-5, 1), (-5, 5)], u_bounds=box(1))), [0.9, 0.5], 100)
    assert run.x[:, 0].max() == pytest.approx(1.025)
    assert run.violations.tolist() == np.flatnonzero(run.x[:, 0] > 1).tolist() != []


def test_another_plant_with_disturbance_and_noise():
    controller, pushes = tt.lqr(linear()), np.random.default_rng(0).normal(size=(3, 2))
    heavier = tt.Plant.discrete(lambda x, u: A @ x + B @ u / 2, states=2, inputs=1)
    run = tt.simulate(controller, [1, 0], 3, plant=heavier, disturbance=pushes, noise=lambda k: [0.1 * k, 0])
    x = np.array([1.0, 0])
    for k in range(3):
        x = A @ x - B @ controller.K @ (x + np.array([0.1 * k, 0])) / 2 + pushes[k]
    np.testing.assert_allclose(run.x[-1], x)


def test_an_undefined_plant_ends_the_run():
    run = tt.simulate(tt.lqr(discrete(lambda x, u: np.sqrt(x + 1) - 1 + u)), -2, 5)
    assert run.cost == np.inf and run.violations.tolist() == [1, 2, 3, 4, 5]


def test_plot_has_a_panel_for_each_signal(tmp_path):
    figure = tt.simulate(tt.lqr(periodic_upright()), [2, 5], 50).plot()
    figure.savefig(tmp_path / "run.png")
    assert [axes.get_ylabel() for axes in figure.axes] == ["x1", "x2", "u1"]


def test_a_long_plant_gives_its_own_values_in_stages():
    def series(x, u):
        return [x[1], u[0] + sum(np.sin(k * x[0]) * np.tanh(x[1] + k) / k**2 for k in range(1, 200))]

    plant, points = tt.Plant.discrete(series, states=2, inputs=1), np.random.default_rng(0).normal(size=(20, 3))
    expected = np.transpose(series(points.T[:2], points.T[2:]))
    assert stages.is_wide(plant.tape)
    assert plant.step(points[:, :2], points[:, 2:]) == pytest.approx(expected)
    assert plant.step(points[0, :2], points[0, 2]) == pytest.approx(expected[0])
    assert pytest.approx(expected) == stages.evaluate(plant.tape, list(points.T), np).T
