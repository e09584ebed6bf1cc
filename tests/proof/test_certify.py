"""Certificates, attacked by simulation; and regions that must not be certified."""

import _thread
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from plants import EXACT, attack, box, continuous, discrete, law, linear, periodic_upright, true_costs, uniform
from problems import PROBLEMS

import trimtab as tt
from trimtab.proof import certify as certify_module


@pytest.fixture(autouse=True)
def only_the_proof(monkeypatch):
    """A small budget, and no help from the guard that compares the result with simulations."""
    monkeypatch.setattr(certify_module, "_default_work", lambda loop: 1.5e6)
    monkeypatch.setattr(certify_module, "_cross_check", lambda *_: None)


def line(low, high):
    return np.linspace(low, high, 20_001)[:, None]


@pytest.mark.parametrize("name", EXACT)
def test_the_optimal_law_is_proved_and_no_bound_is_below_the_optimum(name):
    exact = EXACT[name]
    certificate = tt.certify(law(exact.problem(), exact.law))
    x = exact.states()
    ratios = certificate.cost_bound(x) / exact.value(x.T)
    assert ratios.min() >= 1 and np.median(ratios) < 1.2 and np.isfinite(ratios).mean() > 0.97
    attack(certificate, q=exact.q)


def test_lopsided_limits_give_the_exact_interval():
    certificate = tt.certify(tt.lqr(discrete(lambda x, u: 1.25 * x + u, u_bounds=(-1, 0.25), x_bounds=(-5, 5))))
    proved = line(-5, 5)[certificate.contains(line(-5, 5))]
    assert -1 < proved.min() < -0.98 and 3.98 < proved.max() < 4 and 4.96 < certificate.volume < 5
    assert certificate.cost_bound(3) >= 35.966 and certificate.cost_bound(-0.8) >= 2.9504
    assert certificate.contains(0) is True and certificate.cost_bound(0) == 0
    assert not certificate.contains([[7], [np.nan], [np.inf]]).any()
    attack(certificate)


@pytest.mark.parametrize("sign", [1, -1])
def test_state_limits_count(sign):
    limits = [sorted((-3 * sign, sign)), (-2, 2)]
    certificate = tt.certify(tt.lqr(linear(x_bounds=limits, u_bounds=box(1))))
    assert not certificate.contains([0.9 * sign, 0.5 * sign]) and certificate.contains([0.8 * sign, 0.5 * sign])
    assert attack(certificate) < 1.2


def test_the_region_does_not_depend_on_the_units_of_cost():
    volumes = []
    for scale in (1, 1e8, 1e-8):
        cubic = discrete(lambda x, u: 0.5 * x + x**3 + u, Q=scale, R=scale, x_bounds=box(2), u_bounds=box(0.1))
        certificate = tt.certify(tt.lqr(cubic))
        assert np.abs(line(-2, 2)[certificate.contains(line(-2, 2))]).max() < 0.79143
        volumes.append(certificate.volume)
    assert volumes == pytest.approx([2 * 0.79143] * 3, rel=3e-3) and np.ptp(volumes) < 1e-6


def test_the_region_does_not_depend_on_the_units_of_state():
    units = np.array([1e6, 1e-3])
    plain = tt.certify(tt.lqr(linear(x_bounds=box(2, 2), u_bounds=box(1))))
    a, b = np.array([[1, 1e8], [0, 1]]), np.array([[5000], [1e-4]])
    scaled = tt.certify(tt.lqr(linear(a, b, Q=units**-2.0, x_bounds=box(*2 * units), u_bounds=box(1))))
    assert scaled.box_fraction == pytest.approx(plain.box_fraction, rel=1e-3)
    assert scaled.cost_bound(units / 2) == pytest.approx(plain.cost_bound([0.5, 0.5]), rel=1e-3)


def test_a_slow_loop_is_not_underpriced():
    certificate = tt.certify(tt.lqr(discrete(lambda x, u: x + 0.01 * u)))
    assert 100.50 <= certificate.cost_bound(1) < 120


@pytest.mark.parametrize(
    ("trap", "where"),
    [
        (lambda x: 0.01 * x**2 / (x - 1.37), 1.37),
        (lambda x: 1e-12 * x**2 / (x - 1.37), 1.37),
        (lambda x: x**2 * np.clip(np.tanh(1e-9 / (x - 1.37)), -1e-3, 1e-3), 1.37),
        (lambda x: 5 * np.exp(-(((x - 0.7123) / 1e-7) ** 2)), 0.7123),
        (lambda x: np.where(abs(x - 1e-4) < 1e-12, 5, 0), 1e-4),
        (lambda x: np.where(x == 0.3, x + 5, 0), 0.3),
        (lambda x: 0 * np.log(abs(x - 0.9)), 0.9),
    ],
)
def test_a_pole_or_a_thin_spike_is_never_certified(trap, where):
    certificate = tt.certify(tt.lqr(discrete(lambda x, u: 0.5 * x + u + trap(x), x_bounds=box(2))))
    closed = 0.5 - certificate.controller.K[0, 0]
    assert not certificate.contains(where) and certificate.contains(-1)
    if where < 0.5 * closed:  # and nor is the state that steps onto it
        assert not certificate.contains(where / closed)


def test_a_spike_in_the_cost_is_priced():
    def q(x):
        return x[0] ** 2 * (1 + 1e4 * np.exp(-(((x[0] - 0.01) / 1e-6) ** 2)))

    certificate = tt.certify(tt.lqr(discrete(lambda x, u: 0.5 * x + u, Q=q, x_bounds=box(2))))
    starts = 0.01 / (0.5 - certificate.controller.K[0, 0]) ** np.arange(4)[:, None]
    assert (certificate.cost_bound(starts) >= 1).all()
    attack(certificate, q=q)


def test_where_the_plant_is_undefined_is_left_out():
    tank = continuous(lambda h, u: u - 0.5 * np.sqrt(h), 0.5, n=1, x_bounds=(-1, 9), u_bounds=(0, 3), goal=4)
    certificate = tt.certify(tt.lqr(tank))
    assert not certificate.contains(line(-1, -1e-12)).any() and certificate.volume > 8.9


def test_a_second_equilibrium_and_a_limit_cycle_are_not_certified():
    def cycle(x):  # a law that swaps 1 and -1, and holds 2.5
        return np.interp(x, [-3, -1, -0.2, 0.2, 1, 2, 2.5, 3], [0, 1, 0, 0, -1, 2.5, 2.5, 2.5])

    certificate = tt.certify(law(discrete(lambda x, u: u, x_bounds=box(3)), cycle))
    assert not certificate.contains([[1], [-1], [2.5], [2.2]]).any() and certificate.contains(0.9)
    attack(certificate)


@pytest.mark.parametrize("gain", [-1, 0, 0.25, 2.25, 3])
def test_a_wrong_controller_is_refused(gain):
    with pytest.raises(tt.ProofError, match="does not stabilise"):
        tt.certify(law(discrete(lambda x, u: 1.25 * x + u), lambda x: -gain * x))


def test_a_kink_at_the_goal_is_proved_only_if_both_sides_are_stable():
    def one_sided(slope):
        return law(discrete(lambda x, u: 0.3 * x + slope * np.maximum(x, 0) + u), lambda x: 0 * x)

    assert attack(tt.certify(one_sided(0.3))) < 3
    with pytest.raises(tt.ProofError, match="kink"):
        tt.certify(one_sided(0.75))


def test_runs_that_cross_the_seam_where_the_law_jumps():
    certificate = tt.certify(tt.lqr(periodic_upright(u_bounds=box(25), N=[0.3, 0])))
    assert certificate.contains([[3, 4], [3 + 2000 * np.pi, 4], [-3, -4]]).all() and certificate.box_fraction > 0.5
    attack(certificate)


def test_a_plant_that_only_looks_periodic():
    def step(x, u):  # it misbehaves just past the seam, where a cell across the seam has some of its states
        return x + u - 0.3 * np.sin(x) ** 2 + np.where(abs(x + 3.14) < 1e-9, np.nan, 0)

    certificate = tt.certify(
        law(discrete(step, x_bounds=box(np.pi), periodic=[0]), lambda x: 0.3 * x * (abs(x) - 2.5) / 2.5)
    )
    assert not certificate.contains([[-3.14], [2 * np.pi - 3.14]]).any()
    attack(certificate)


def test_two_angles_and_two_inputs():
    def step(x, u):
        return [x[0] + 0.4 * np.sin(x[1]) + u[0], x[1] + 0.3 * (1 - np.cos(x[0])) + u[1]]

    torus = discrete(step, 2, 2, x_bounds=box(np.pi, np.pi), u_bounds=box(0.35, 0.4), periodic=[0, 1])
    certificate = tt.certify(tt.lqr(torus))
    assert certificate.box_fraction > 0.3
    attack(certificate)


def test_an_inexact_goal_and_a_rough_integrator_are_stated():
    certificate = tt.certify(tt.lqr(PROBLEMS["reactor"]()))
    assert 0.68 < certificate.box_fraction < 0.72 and attack(certificate) < 1.2
    assert any("subtracts step(goal, trim) - goal" in line for line in certificate.assumptions)
    rough = continuous(lambda x, u: u - x**3, 0.25, n=1, substeps=1, x_bounds=box(3), u_bounds=box(1))
    with pytest.warns(tt.TrimtabWarning, match="raise substeps"):
        tt.certify(tt.lqr(rough))


def test_a_domain_within_open_limits_and_several_substeps():
    def oscillator(x, u):
        return [x[1], (1 - x[0] ** 2) * x[1] - x[0] + u[0]]

    problem = continuous(oscillator, 0.2, x_bounds=box(np.inf, np.inf), domain=box(2, 2), u_bounds=box(1.5))
    certificate = tt.certify(tt.lqr(problem))
    assert problem.plant.substeps > 1 and certificate.box_fraction > 0.95 and not certificate.contains([2.001, 0])
    attack(certificate)


def test_an_interrupt_while_merging_loses_nothing():
    notes = []

    def progress(phase, done, note):
        notes.append(note)
        if note.startswith("merging") and notes.count(note) == 1:
            raise KeyboardInterrupt

    assert tt.certify(tt.lqr(discrete(lambda x, u: x / 2 + u)), progress=progress).box_fraction > 0.99


@pytest.mark.parametrize("stop_at", [0, 3, 16])
def test_an_interrupt_at_any_point_gives_a_true_certificate(stop_at):
    calls = iter(range(10**6))

    def progress(phase, done, note):
        if next(calls) == stop_at:
            _thread.interrupt_main()

    certificate = tt.certify(tt.lqr(periodic_upright(u_bounds=box(25), N=[0.3, 0])), progress=progress)
    assert certificate.effort.stopped == "interrupted" and certificate.box_fraction > 0
    attack(certificate)


def test_no_time_still_proves_the_goal_even_with_many_states():
    chain = linear(np.eye(32) * 0.9 + np.eye(32, k=1) * 0.05, np.ones((32, 1)))
    certificate = tt.certify(tt.lqr(chain), seconds=1e-6)
    near = uniform(chain, 50) / 100
    assert certificate.effort.stopped == "time" and certificate.volume > 0
    assert (true_costs(certificate.controller, near) <= certificate.cost_bound(near)).all()
    assert certificate.contains(near).all()


def test_the_result_does_not_depend_on_how_the_work_is_cut(monkeypatch):
    controller = tt.lqr(linear(x_bounds=box(2, 2), u_bounds=box(1)))
    first = tt.certify(controller)
    monkeypatch.setattr("trimtab.proof.search.cores", lambda: 5)
    with ThreadPoolExecutor(1) as executor:
        second = tt.certify(controller, executor=executor)
    assert np.array_equal(first.tree.bounds, second.tree.bounds) and first.ellipsoid.level == second.ellipsoid.level


def test_a_backend_that_computes_wrongly_is_caught(monkeypatch):
    monkeypatch.undo()
    real = certify_module.Loop.of
    monkeypatch.setattr(certify_module.Loop, "of", lambda _, ellipsoid: real(tt.lqr(linear()), ellipsoid))
    with pytest.raises(tt.ProofError, match="contradicts the proof"):
        tt.certify(tt.lqr(linear(u_bounds=box(1))))


def test_joined_conditions_are_decided():
    def step(x, u):
        return x / 2 + u + np.where((x > 1) & (x < 1.5) | (x < -1.9), 9, 0)

    certificate = tt.certify(law(discrete(step, x_bounds=box(2)), lambda x: 0 * x))
    assert 3.39 < certificate.volume <= 3.4


def test_a_cost_that_is_negative_beyond_the_domain():
    def q(x):
        return x[0] ** 2 + x[1] ** 2 - np.where(abs(x[0]) > 4, 1e4, 0)

    problem = discrete(lambda x, u: [2 * x[1], u[0]], 2, Q=q, domain=box(3, 3))
    certificate = tt.certify(law(problem, lambda x: 0.0))
    assert -9968.75 <= certificate.cost_bound([0, 2.5]) < 0
