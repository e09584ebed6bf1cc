"""The lower bound on the optimal cost, against optima and runs that are worked out without trimtab."""

import numpy as np
import pytest
from plants import EXACT, GOLDEN, A, B, box, continuous, discrete, linear, uniform
from scipy.linalg import expm, solve_discrete_are
from scipy.ndimage import map_coordinates

import trimtab as tt
from trimtab.proof.backup import backed_up
from trimtab.proof.floor import prove_non_negative
from trimtab.proof.lattice import Lattice
from trimtab.proof.moves import Model, moves
from trimtab.proof.optimum import _SIZES, prove_optimum

FREE = (-np.inf, np.inf)


def lower(problem, x):
    return prove_optimum(problem)(problem.error(np.reshape(x, (len(x), -1)).astype(float)))


def assert_close_below(bounds, optimum, median):
    assert (bounds <= optimum).all()
    assert np.median(bounds / optimum) > median


def quadratic(x, form):
    return ((x @ form) * x).sum(axis=1)


@pytest.mark.parametrize("name", ["quartic", "saturation", "semidefinite", "varying gain"])
def test_is_just_below_the_exact_optimum(name, monkeypatch):
    monkeypatch.setitem(_SIZES, (2, False), (128, 16))  # a quarter of the work
    exact = EXACT[name]
    x = exact.states(5000)
    assert_close_below(lower(exact.problem(), x), exact.value(x.T), 0.9)


def test_is_just_below_riccati_with_a_cross_term_a_semidefinite_cost_and_free_inputs():
    q, cross = np.diag([1.0, 0]), np.array([[0.5], [0]])
    problem = linear(Q=q, N=cross, u_bounds=[FREE])
    p = solve_discrete_are(A, B, q, 1, s=cross)
    x = uniform(problem, 5000)
    x = x[quadratic(x, p) * np.diag(np.linalg.inv(p)).max() <= 10**2]  # from here the best run keeps the limits
    assert_close_below(lower(problem, x), quadratic(x, p), 0.75)


def test_two_inputs_with_huge_limits():
    a, b, r = np.array([[1.1]]), np.array([[1, -0.5]]), np.array([[2, 0.5], [0.5, 1]])
    problem = linear(a, b, R=r, u_bounds=box(1e20, 1e300))
    x = uniform(problem, 2000)
    assert_close_below(lower(problem, x), quadratic(x, solve_discrete_are(a, b, 1, r)), 0.95)


def test_substeps_and_a_goal_away_from_zero():
    problem = continuous(lambda x, u: x - 1 + u, 0.2, n=1, substeps=3, goal=[1])
    a, b = np.split(expm(0.2 * np.array([[1, 1], [0, 0]]))[:1], 2, axis=1)
    x = uniform(problem, 2000)
    assert_close_below(lower(problem, x), 1.00001 * quadratic(x - 1, solve_discrete_are(a, b, 1, 1)), 0.98)


def crawl(x, u):
    """With inputs up to 0.25, it takes a long time to come home."""
    return x + u


def slow(f, **settings):
    return discrete(f, **{"u_bounds": box(0.25), "x_bounds": box(4)} | settings)


def test_a_thin_shortcut_in_the_plant_is_respected():
    def plant(x, u):
        return np.where(abs(x[0] - 3.1) + abs(u[0] - 0.1) < 1e-9, 0 * x, x + u)

    at, near, elsewhere = lower(slow(plant), [3.1, 3.3, -3.1])
    assert at <= 3.1**2 + 0.1**2
    assert near <= 3.3**2 + 0.2**2 + 3.1**2 + 0.1**2
    assert elsewhere > 40


def test_a_thin_shortcut_in_the_cost_is_respected():
    """A run that steps from one multiple of 1/4 to the next pays only for its inputs."""

    def q(x):
        return x[0] ** 2 * np.minimum(1, 1e9 * abs(4 * x[0] - np.floor(4 * x[0] + 0.5)) + (abs(x[0]) < 0.2)) ** 2

    assert lower(slow(crawl, Q=q), [3])[0] <= 12 * 0.25**2


def test_a_shortcut_outside_the_domain_is_respected():
    def plant(x, u):
        return np.where(x[0] > 4.1, 0 * x, x + u)

    right, left = lower(slow(plant, x_bounds=[(-4, np.inf)], domain=box(4)), [3.9, -3.9])
    assert 30 < right <= 3.9**2 + 0.21**2 + 4.11**2
    assert left > 80
    assert lower(slow(plant), [3.9])[0] > 80  # it is no shortcut if it breaks a limit


def test_the_way_across_a_seam_is_respected():
    """The input only turns one way, so just past the goal the way home is all the way round."""
    problem = slow(lambda x, u: x - 0.1 * np.sin(np.pi / 4 * x) ** 2 + u, u_bounds=[(-0.25, 1e-9)], periodic=[0])
    x = np.array([-3.9, -2, -4, 4, 4 - 1e-15, 12, 3, -2 + 8e6])
    e, cost = (x + 4) % 8 - 4, 0
    for _ in range(100):
        drift = e - 0.1 * np.sin(np.pi / 4 * e) ** 2
        u = np.where(e > 0, np.clip(-drift, -0.25, 0), np.where(e < -0.5, -0.25, 0))
        cost, e = cost + e**2 + u**2, (drift + u + 4) % 8 - 4
    assert abs(e).max() < 1e-12
    bounds = lower(problem, x)
    assert (bounds <= cost).all()
    assert (bounds > 0.85 * cost).all()


def test_a_plant_that_is_undefined_in_places():
    problem = discrete(lambda x, u: np.sqrt(x + 3) ** 2 - 3 + u, x_bounds=box(4))
    x = np.linspace(-3, 4, 500)
    assert_close_below(lower(problem, x), GOLDEN * x**2, 0.9)


def test_it_is_zero_outside_the_domain_and_repeatable():
    x = [1, 4, 4.001, -1e300, np.inf, np.nan, 0]
    bounds = lower(slow(crawl), x)
    assert (bounds[:2] > 1).all()
    assert not bounds[2:].any()
    assert (bounds == lower(slow(crawl), x)).all()


def twisting(x, u):
    return np.array([x[0] + 0.8 * x[1] + 0.3 * u[0], 0.9 * x[1] - 0.7 * np.sin(np.pi * x[0]) + u[0] - 0.2 * u[1] ** 2])


def test_one_backup_is_under_the_truth_for_any_values():
    """Smooth values, noise and cliffs; narrow and wide boxes of inputs; across a seam and past a limit."""
    problem = discrete(twisting, 2, 2, N=np.diag([0.3, 0]), x_bounds=box(1, 2), u_bounds=box(3, 3), periodic=[0])
    lattice, rng, count = Lattice.of(problem, 32), np.random.default_rng(0), 20_000
    cells = rng.integers(32, size=(2, count))
    middle, half = rng.uniform(-1, 1, (2, count)), 10 ** rng.uniform(-4, 0.5, count)
    move = moves(Model.of(problem), lattice, cells, np.array([middle - half, middle + half]))
    i, j = np.indices((33, 33)) * np.pi / 16
    noise = rng.random((33, 33))
    for values in (500 + 400 * np.sin(i) * np.cos(j), 100 * noise, np.where(np.sin(i + j) > 0, 1e6, noise)):
        values[-1] = values[0]
        bounds = np.minimum(np.array(backed_up(lattice.pyramid(values), move)), 1e9).reshape(2, 2, -1)
        for _ in range(20):
            s, t = np.clip(rng.uniform(-0.5, 1.5, (2, 2, count)), 0, 1)
            x, u = lattice.low + (cells + s) * lattice.width / 32, middle + (2 * t - 1) * half
            position = (twisting(x, u) - lattice.low) / lattice.width * 32
            following = map_coordinates(values, [position[0] % 32, position[1]], order=1, mode="nearest")
            truth = (x**2 + u**2).sum(axis=0) + 0.6 * x[0] * u[0] + following
            bound = np.einsum("ijk,ik,jk->k", bounds, [1 - s[0], s[0]], [1 - s[1], s[1]])
            assert (bound <= truth)[abs(position[1] - 16) <= 16].all()


@pytest.mark.parametrize(
    "settings",
    [
        {"Q": lambda x: x[0] ** 2 - 20 * (abs(x[0] - 3.1) < 1e-9)},
        {"Q": lambda x: x[0] ** 2 - x[0] ** 4 / 25, "x_bounds": box(6), "domain": box(4)},
        {"Q": lambda x: x[0] ** 2 - x[0] ** 4 / 25, "x_bounds": [FREE], "domain": box(4)},
        {"Q": lambda x: np.sin(x[0]) ** 2, "N": 0.5},
        {"Q": 1, "N": 1 + 1e-15},
    ],
)
def test_a_cost_that_may_be_negative_is_refused(settings):
    problem = slow(crawl, **settings)
    with pytest.raises(tt.ProofError, match="negative"):
        prove_optimum(problem)


def test_a_cost_that_is_not_a_sum_of_squares_is_proved_positive():
    prove_non_negative(linear(Q=lambda x: 1 - np.cos(x[0]) + x[1] ** 2, N=[[0.1], [0.5]], x_bounds=box(3, 8)))


def test_three_states_are_refused():
    with pytest.raises(tt.ProblemError, match="at most 2 states"):
        prove_optimum(EXACT["ring"].problem())


def test_a_certificate_brackets_the_optimum():
    exact = EXACT["saturation"]
    certificate, x = tt.certify(tt.lqr(exact.problem())), exact.states()
    lower = certificate.optimum_bound(x)
    assert (lower <= exact.value(x.T)).all() and np.median(lower / certificate.cost_bound(x)) > 0.85
    assert certificate.optimum_bound(9) == 0
