"""Certificates under disturbances, attacked by hostile ones."""

import numpy as np
import pytest
from plants import box, discrete, hostile_attack, law, linear, periodic_upright

import trimtab as tt
from trimtab.proof import certify as certify_module


@pytest.fixture(autouse=True)
def only_the_proof(monkeypatch):
    monkeypatch.setattr(certify_module, "_default_work", lambda loop: 1.5e6)
    monkeypatch.setattr(certify_module, "_cross_check", lambda *_: None)


@pytest.mark.parametrize(
    ("bounds", "push", "edge"),
    [({"per_step": 0.1}, 0.1, 3.6), ({"actuator": 0.1}, 0.1, 3.6), ({"measurement": 0.1}, 0.075, 4)],
)
def test_each_disturbance_gives_the_exact_interval(bounds, push, edge):
    """x+ = 1.25 x + u, |u| <= 1, is held from |x| < 4 (1 - w). Near 0, x+ = x / 2 + push can stay at 2 push."""
    problem = discrete(
        lambda x, u: 1.25 * x + u, x_bounds=box(5), u_bounds=box(1), uncertainty=tt.Uncertainty(**bounds)
    )
    certificate = tt.certify(law(problem, lambda x: -0.75 * x))
    assert 0.97 * 2 * edge < certificate.volume < 2 * edge
    assert (2 * push <= np.abs(certificate.settles_in)).all() and np.abs(certificate.settles_in).max() < 4 * push
    assert "for all disturbances" in certificate.claim and "0.1" in certificate.assumptions[0]
    hostile_attack(certificate)
    assert tt.recheck(certificate, samples=4, seed=0).in_arb == 4


def test_state_limits_keep_a_margin():
    uncertainty = tt.Uncertainty(per_step=[0.002, 0.005], measurement=0.004, actuator=0.02)
    certificate = tt.certify(tt.lqr(linear(x_bounds=[(-3, 1), (-2, 2)], u_bounds=box(1), uncertainty=uncertainty)))
    # Full braking takes this one to 0.995, and the disturbances further.
    assert not certificate.contains([0.87, 0.5]) and certificate.contains([0.7, 0.5])
    hostile_attack(certificate)


def test_a_reading_across_the_seam():
    """The law pushes towards 0 from either side of the seam, so a reading from the far side pushes back."""
    noisy = tt.Uncertainty(measurement=0.05)
    problem = discrete(lambda x, u: x + u, x_bounds=box(np.pi), u_bounds=box(0.02), periodic=[0], uncertainty=noisy)
    certificate = tt.certify(law(problem, lambda x: -0.1 * x))
    assert not certificate.contains([[np.pi - 0.03], [0.03 - np.pi]]).any() and certificate.contains(np.pi - 0.1)


def test_a_pendulum_that_wraps():
    uncertainty = tt.Uncertainty(per_step=[0, 0.01], measurement=[0.002, 0.01], actuator=0.1)
    certificate = tt.certify(tt.lqr(periodic_upright(u_bounds=box(25), N=[0.3, 0], uncertainty=uncertainty)))
    assert certificate.box_fraction > 0.5 and certificate.contains([3, 4])
    hostile_attack(certificate)


def test_the_box_covers_a_run_that_leaves_the_ellipsoid_and_returns():
    def step(x, u):  # a thin spike throws the state far out
        return 0.5 * x + u + np.where(abs(x - 0.01) < 1e-9, 2, 0)

    with pytest.raises(tt.ProofError, match="No box could be proved"):
        tt.certify(law(discrete(step, x_bounds=box(2), uncertainty=tt.Uncertainty(per_step=0.1)), lambda x: 0 * x))


@pytest.mark.parametrize(
    ("uncertainty", "message"),
    [
        (0.1, "must be Uncertainty"),
        (tt.Uncertainty(per_step=-1), "must not be negative"),
        (tt.Uncertainty(measurement=[1, 2, 3]), "measurement has 3 entries"),
        (tt.Uncertainty(actuator=np.nan), "actuator must be finite"),
    ],
)
def test_bad_bounds(uncertainty, message):
    with pytest.raises(tt.ProblemError, match=message):
        linear(uncertainty=uncertainty)


def test_an_absurd_uncertainty_is_named():
    with pytest.raises(tt.ProofError, match="uncertainty is too large"):
        tt.certify(tt.lqr(linear(uncertainty=tt.Uncertainty(per_step=1e200))))


def test_zero_bounds_are_no_uncertainty_and_the_online_learner_refuses_any():
    assert linear(uncertainty=tt.Uncertainty(per_step=0)).uncertainty is None
    with pytest.raises(tt.ProblemError, match="exact model"):
        tt.OnlineLearner(linear(uncertainty=tt.Uncertainty(per_step=0.1)))


def test_simulate_adds_the_actuators_error_after_the_limits():
    run = tt.simulate(tt.lqr(discrete(lambda x, u: x + u, u_bounds=box(1))), 5, 1, actuator=-0.5)
    assert run.u.tolist() == [[-1]] and run.x[1] == 3.5
