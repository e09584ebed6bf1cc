"""Proofs over parameters, setpoints and memory, attacked by loops that are written out by hand."""

from dataclasses import replace

import numpy as np
import pytest
from plants import box

import trimtab as tt


@pytest.fixture(autouse=True)
def small_budget(monkeypatch):
    monkeypatch.setattr("trimtab.proof.certify._default_work", lambda loop: 4e5)


def on_the_edge(inside, points):
    """The points that are inside, and as many more on the region's very edge."""
    near = points[inside(points)]
    far, inner = np.resize(points[~inside(points)], near.shape), near
    for _ in range(55):
        proved = inside(between := (near + far) / 2)[:, None]
        near, far = np.where(proved, between, near), np.where(proved, far, between)
    return np.r_[inner, near]


def test_a_law_is_learned_and_proved_for_every_value_of_a_parameter(tmp_path):
    plant = tt.Plant.discrete(lambda x, u, p: p * x + u, states=1, inputs=1, parameters={"growth": (1.1, 1.5)})
    problem = tt.Problem(plant, Q=1, R=1, x_bounds=(-6, 6), u_bounds=(-1, 1))
    tt.save(tt.design(problem, critic=tt.Network(width=8, steps=600)), tmp_path / "proof")
    certificate = tt.load(tmp_path / "proof")
    # Exactly |x| < 1 / (growth - 1) can be saved.
    growths = np.linspace(1.1, 1.5, 10_001)
    best = 2 * np.minimum(1 / (growths - 1), 6).mean()
    assert 0.95 * best < certificate.volume < best and certificate.settles_in is None

    points = np.random.default_rng(0).uniform([-6, 1.1], [6, 1.5], (1000, 2))
    x, p = np.hsplit(on_the_edge(lambda z: certificate.contains(z[:, :1], z[:, 1:]), points), 2)
    bounds, costs = certificate.cost_bound(x, p), 0
    for _ in range(300):
        u = certificate.controller(x, p)
        costs, x = costs + (x * x + u * u)[:, 0], p * x + u
    assert np.abs(x).max() < 1e-12 and (costs <= bounds).all() and np.median(bounds / costs) < 1.5
    assert not certificate.contains(0, 1.51) and certificate.explain(2.1, 1.5).verdict == "counterexample"

    assert tt.recheck(certificate, samples=2, seed=0).in_arb == 2
    for change in {"level": 1e3 * certificate.ellipsoid.level}, {"share": 1.5}:
        with pytest.raises(tt.ProofError):
            tt.recheck(replace(certificate, ellipsoid=certificate.ellipsoid._replace(**change)), samples=0)


def test_contains_tells_which_steps_in_the_setpoint_are_safe():
    plant = tt.Plant.discrete(lambda x, u: x + 0.1 * x**2 + u, states=["x"], inputs=1)
    problem = tt.Problem(plant, Q=1, R=1, x_bounds=(-3, 4), u_bounds=(-1, 0.5), setpoints={"x": (-2, 2.5)})
    certificate = tt.certify(tt.lqr(problem))
    # Past the root of 10, no input holds the state. Everywhere else the law works, up to the limit at -3.
    assert certificate.contains(3, setpoint=-2) and certificate.contains(-2.9, setpoint=2.5)
    assert not certificate.contains([[3.17], [-3.001]], setpoint=-2).any()
    assert 0.95 * (3 + 10**0.5) / 7 < certificate.box_fraction < (3 + 10**0.5) / 7

    points = np.random.default_rng(0).uniform([-3.5, -2], [4, 2.5], (1000, 2))
    x, wanted = np.hsplit(on_the_edge(lambda z: certificate.contains(z[:, :1], setpoint=z[:, 1:]), points), 2)
    bounds, costs = certificate.cost_bound(x, setpoint=wanted), 0
    for _ in range(300):
        assert (x >= -3).all() and (x <= 4).all()
        u = certificate.controller(x, setpoint=wanted)
        costs, x = costs + ((x - wanted) ** 2 + (u + 0.1 * wanted**2) ** 2)[:, 0], x + 0.1 * x**2 + u
    low, high = certificate.settles_in[0] - problem.goal
    assert (costs <= bounds).all() and low < (x - wanted).min() and (x - wanted).max() < high < 1e-5
    tt.recheck(certificate, samples=2, seed=0)
    for settling in None, certificate.settling / 10:
        with pytest.raises(tt.ProofError):
            tt.recheck(replace(certificate, settling=settling), samples=0)


def test_a_delay_a_rate_limit_and_a_constraint_are_inside_the_proof():
    plant = tt.Plant.discrete(lambda x, u: 1.1 * x + u, states=1, inputs=1, delay=1)
    problem = tt.Problem(
        plant, Q=1, R=4, x_bounds=(-6, 6), u_bounds=(-1, 1), rate_bounds=(-0.3, 0.2), constraints=lambda x: x**3 - 8
    )
    certificate, gain = tt.certify(tt.lqr(problem)), tt.lqr(problem).K[0]

    def costs(states):
        (x, last), total = states.T, np.zeros(len(states))
        for _ in range(300):
            u = np.clip(np.clip(-gain @ [x, last], last - 0.3, last + 0.2), -1, 1)
            total += np.where((x < -6) | (x > 2), np.inf, x * x + 4 * u * u)
            x, last = 1.1 * x + last, u
        return np.where(np.abs(x) < 1e-9, total, np.inf)

    points = np.random.default_rng(0).uniform([-6, -1], [6, 1], (3000, 2))
    assert certificate.contains(points).sum() > 0.9 * (costs(points) < np.inf).sum()
    starts = on_the_edge(certificate.contains, points)
    assert (costs(starts) <= certificate.cost_bound(starts)).all()
    assert certificate.cost_bound([1.0]) == certificate.cost_bound([1.0, 0.0])
    assert "constraint" in certificate.explain([1.9, 0.5]).reason
    tt.recheck(certificate, samples=2, seed=0)
    stricter = problem.changed(
        constraints=tt.Problem(
            plant, Q=1, R=1, x_bounds=(-6, 6), u_bounds=(-1, 1), constraints=lambda x: x - 1
        ).constraints
    )
    with pytest.raises(tt.ProofError):
        tt.recheck(replace(certificate, controller=replace(certificate.controller, problem=stricter)), samples=0)


def test_an_observer_is_inside_the_proof_with_its_noise():
    plant = tt.Plant.discrete(lambda x, u: 1.1 * x + u, states=1, inputs=1, measure=lambda x: 2 * x + np.sin(x))
    noise = tt.Uncertainty(per_step=0.002, measurement=0.01, actuator=0.002)
    problem = tt.Problem(plant, Q=1, R=1, x_bounds=box(4), u_bounds=box(0.3), observer=0.3, uncertainty=noise)
    certificate, random = tt.certify(tt.lqr(problem)), np.random.default_rng(0)
    gain, (low, high) = certificate.controller.K[0, 0], certificate.settles_in[0]
    points = random.uniform([-4, -0.25], [4, 0.25], (2000, 2)) @ [[1, 1], [0, 1]]
    assert 0.5 < certificate.contains(points).mean() < 0.75  # past 3, no input holds the state
    starts = on_the_edge(certificate.contains, points)
    (x, estimate), signs = starts.T, random.choice([-1, 1], (3, len(starts)))
    spent, until_settled = np.zeros((2, len(starts)))
    for _ in range(300):
        u, y = np.clip(-gain * estimate, -0.3, 0.3), 2 * x + np.sin(x) + 0.01 * signs[0]
        spent += x * x + u * u
        until_settled = np.where((x < low) | (x > high), spent, until_settled)
        estimate = 1.1 * estimate + u + 0.3 * (y - 2 * estimate - np.sin(estimate))
        x = 1.1 * x + u + 0.002 * (signs[1] + signs[2])
        assert np.abs(x).max() <= 4
    assert (until_settled <= certificate.cost_bound(starts)).all() and low < x.min() < x.max() < high < 0.2
