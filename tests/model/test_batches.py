"""Batches of many blocks, against formulas on whole arrays."""

import tracemalloc

import numpy as np
import pytest
from plants import A, B, box, upright
from scipy.linalg import solve_discrete_are

import trimtab as tt
from trimtab.core import arrays

P = solve_discrete_are(A, B, np.eye(2), 1)
K = np.linalg.solve(1 + B.T @ P @ B, B.T @ P @ A)
X = np.random.default_rng(0).uniform(-3, 3, (1_200_001, 2))


@pytest.fixture(autouse=True, params=[1, 2])
def cores(request, monkeypatch):
    monkeypatch.setattr(arrays, "cores", lambda: request.param)


def lean(call):
    """The result, having checked that little else was held. Blocks take about 4 MB a core, and a copy of X 19 MB."""
    tracemalloc.start()
    result = call()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < result.nbytes + 8e6 * arrays.cores()
    return result


@pytest.mark.parametrize("place", [None, 0.5, X[::-1, 0] / 3])
def test_a_law_and_its_value(place):
    plant = tt.Plant.discrete(lambda x, u: A @ x + B @ u, states=["place", "speed"], inputs=1)
    setpoints = None if place is None else {"place": (-1, 1)}
    law = tt.lqr(tt.Problem(plant, Q=1, R=1, x_bounds=box(9, 9), u_bounds=box(2), setpoints=setpoints))
    e = X - np.outer(0 if place is None else place, [1, 0])
    assert np.allclose(lean(lambda: law(X, setpoint=place)), np.clip(-e @ K.T, -2, 2), 0, 1e-6)
    assert np.allclose(lean(lambda: law.value(X, setpoint=place)), (e @ P * e).sum(axis=1), 1e-5)


@pytest.mark.parametrize("substeps", [2, None])
def test_a_step(substeps):
    # Runge-Kutta is exact for a double integrator.
    plant = tt.Plant.continuous(lambda x, u: [x[1], u[0]], dt=0.5, states=2, inputs=1, substeps=substeps)
    for u in 0.25, X[:, :1]:
        expected = X @ [[1, 0], [0.5, 1]] + u * np.array([0.125, 0.5])
        assert np.allclose(lean(lambda u=u: plant.step(X, u)), expected, 0, 1e-14)


@pytest.mark.parametrize("count", [1, 8, 2000])
def test_batches_of_each_size_agree_with_the_users_function(count):
    plant = tt.Plant.discrete(upright, states=2, inputs=1)
    assert np.allclose(plant.step(X[:count], 0.5), upright(X[:count].T, [0.5]).T, 0, 1e-14)


def test_the_result_is_not_the_callers_array():
    x = X[:3].copy()
    after = tt.Plant.discrete(lambda x, u: x, states=2, inputs=1).step(x, 0)
    after[:] = 0
    assert x.flags.writeable and np.array_equal(x, X[:3])
