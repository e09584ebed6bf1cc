import runpy
from pathlib import Path

import gymnasium
import gymnasium_pendulum
import numpy as np
import pytest

import trimtab as tt

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.mark.parametrize("name", ["tanks", "generator", "trailer", "arm"])
def test_the_gallerys_problems_come_home_under_lqr(name):
    problem = runpy.run_path(str(EXAMPLES / f"{name}.py"))["problem"]
    run = tt.simulate(tt.lqr(problem), problem.goal - 0.1 * problem.x_scale, 200)
    assert len(run.violations) == 0
    assert np.abs((run.x[-1] - problem.goal) / problem.x_scale).max() < 1e-3


def test_the_benchmarks_problem_is_gymnasiums_pendulum():
    environment, problem = gymnasium.make("Pendulum-v1").unwrapped, gymnasium_pendulum.problem
    for point in np.random.default_rng(0).uniform([-7, -8, -2], [7, 8, 2], (200, 3)):
        environment.state = x = point[:2]
        reward = environment.step(point[2:])[1]
        np.testing.assert_allclose(problem.plant.step(x, point[2:]), environment.state, atol=1e-12)
        assert problem.cost(np.r_[problem.error(x), point[2]][None])[0, 0] == pytest.approx(-reward)
