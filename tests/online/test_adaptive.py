import warnings

import numpy as np
import pytest
from plants import box

import trimtab as tt
from trimtab.proof.tree import UNPROVED, Tree

NOISE = tt.Uncertainty(per_step=[0, 0.002], measurement=[0.0005, 0.001], actuator=0.01)


def pendulum(x, u, p):
    return [x[1], 9.81 * np.sin(x[0]) + (u[0] - 0.1 * x[1]) / p[0] + p[1]]


def scalar(f=lambda x, u, p: p * x + u, parameters=None, delay=0, **settings):
    plant = tt.Plant.discrete(f, states=["x"], inputs=1, parameters=parameters or {"a": (0, 2)}, delay=delay)
    return tt.lqr(tt.Problem(plant, **{"Q": 1, "R": 1, "x_bounds": (-5, 5), "u_bounds": (-10, 10)} | settings))


@pytest.fixture(scope="module")
def made():
    ranges = {"mass": (0.5, 1.5), "load": (-1, 1)}
    plant = tt.Plant.continuous(pendulum, dt=0.05, states=2, inputs=1, parameters=ranges)
    problem = tt.Problem(plant, Q=[1, 0.1], R=0.1, x_bounds=box(np.pi, 8), u_bounds=box(20), periodic=[0])
    return tt.AdaptiveController(tt.lqr(problem), uncertainty=NOISE)


@pytest.fixture
def adaptive(made):
    made.reset()
    return made


def test_the_noise_bound_holds_the_bend_of_sampling_and_of_a_reciprocal(adaptive):
    regression, plant, random = adaptive.regression, adaptive.controller.problem.plant, np.random.default_rng(0)
    points, p = random.uniform(*regression.box.T, (20_000, 3)), random.uniform([0.5, -1], [1.5, 1], (20_000, 2))
    scaled = np.c_[(4 / 3 - 1 / p[:, 0]) * 1.5, p[:, 1]]
    rows = regression.tape(points).reshape(-1, 2, 3)
    predicted = rows[..., 0] + np.einsum("nij,nj->ni", rows[..., 1:], scaled)
    bends = np.abs(predicted - plant.step(points[:, :2], points[:, 2:], p)).max(axis=0)
    assert (bends <= regression.remainder).all() and regression.remainder[1] < 0.003
    true = points + random.choice([-1, 1], points.shape) * [0.0005, 0.001, 0.01]
    misses = np.abs(predicted - plant.step(true[:, :2], true[:, 2:], p)).max(axis=0) + np.array([0.0005, 0.003])
    assert (misses <= regression.noise).all() and (regression.noise < 1.6 * misses).all()


@pytest.mark.parametrize("held", [False, True])
def test_it_settles_after_few_corrections_and_never_loses_the_truth(adaptive, held):
    random = np.random.default_rng(1)
    for p in random.uniform([0.5, -1], [1.5, 1], (8, 2)):
        adaptive.reset()
        push, noise, slip = (
            np.multiply(size, random.choice([-1, 1], (1 if held else 150, np.size(size))).repeat(150 if held else 1, 0))
            for size in vars(NOISE).values()
        )
        run = tt.simulate(adaptive, [3, 0], 150, p=p, disturbance=push, noise=noise, actuator=slip)
        assert np.abs(run.x[-30:]).max() < 0.05 and 0 < adaptive.corrections < 25 and not adaptive.restarts
        assert (adaptive.feasible[:, 0] <= p).all() and (p <= adaptive.feasible[:, 1]).all()
        assert adaptive.estimate == pytest.approx(p, abs=0.3)


def test_a_jump_in_p_is_reported_and_followed(adaptive):
    with pytest.warns(tt.TrimtabWarning, match="No parameters fit"):
        run = tt.simulate(adaptive, [1, 0], 200, p=lambda k: [1.4, 0.8] if k < 100 else [0.6, -0.8])
    assert adaptive.restarts == 1 and np.abs(run.x[-1]).max() < 0.02
    assert adaptive.estimate[1] < 0


@pytest.mark.parametrize("missing", [None, [np.nan, np.nan], [0.3, np.nan], [np.inf, None]])
def test_a_missing_reading_never_corrupts_the_estimate(adaptive, missing):
    plant, p, x = adaptive.controller.problem.plant, [0.6, 0.5], np.array([1.0, 0])
    for k in range(120):
        before = adaptive.estimate, adaptive.feasible
        u = adaptive(missing if (k % 5 == 0 and missing != [0.3, np.nan]) or k == 7 else x)
        if k in (7, 8):
            assert np.array_equal(adaptive.estimate, before[0]) and np.array_equal(adaptive.feasible, before[1])
        x = plant.step(x, u, p)
    assert np.abs(x).max() < 0.02 and adaptive.skipped >= 2 and not adaptive.restarts


def test_the_estimate_does_not_wind_up_at_rest():
    adaptive = tt.AdaptiveController(scalar(), uncertainty=tt.Uncertainty(per_step=0.01))
    rest = np.zeros(1)
    for _ in range(100_000):
        adaptive(rest)
    assert adaptive.estimate == 1 and adaptive.corrections == 0
    with warnings.catch_warnings(action="ignore"):  # no parameter explains the kick itself
        u = adaptive([1])
    adaptive(1.2 + u)
    assert adaptive.estimate == pytest.approx(1.19) and adaptive.feasible[0] == pytest.approx([1.19, 1.21])


def test_it_adapts_through_a_delay_and_to_a_setpoint():
    law = scalar(lambda x, u, p: 0.9 * x + u + p, {"load": (-1, 1)}, 2, setpoints={"x": (-2, 2)})
    adaptive = tt.AdaptiveController(law, uncertainty=tt.Uncertainty(measurement=1e-4))
    with pytest.raises(tt.ProblemError, match="Pass setpoint="):
        adaptive([0])
    run = tt.simulate(adaptive, [0], 100, p=0.7, setpoint=lambda k: -1.0 if k < 50 else 2.0)
    assert run.x[[50, 100], 0] == pytest.approx([-1, 2], abs=2e-3) and adaptive.corrections == 1


def test_the_safe_mode_keeps_a_limit_that_a_mistake_would_break(monkeypatch):
    monkeypatch.setattr("trimtab.proof.certify._default_work", lambda loop: 3e5)
    # A first guess of a weak input makes the law push so hard that a strong one overshoots the limit.
    law = scalar(lambda x, u, p: x + p * u, {"gain": (0.5, 1.5)}, R=0.01, x_bounds=(-2, 5))
    noise = tt.Uncertainty(per_step=0.01)
    bold, safe = tt.AdaptiveController(law, uncertainty=noise), tt.AdaptiveController(law, uncertainty=noise, safe=True)
    again = tt.AdaptiveController(law, uncertainty=noise, safe=safe.fallback)
    for adaptive, breaks in (bold, True), (safe, False), (again, False):
        adaptive.reset(0.5)
        run = tt.simulate(adaptive, [3], 30, p=1.5, disturbance=-0.01)
        assert bool(len(run.violations)) == breaks and adaptive.estimate == pytest.approx(1.5, abs=0.02)
    assert 0 < safe.overruled < 3
    safe.reset()
    with pytest.raises(tt.ProblemError, match="safety cannot be guaranteed"):
        safe([4.9])
    with pytest.raises(tt.ProblemError, match="just like this one"):
        tt.AdaptiveController(law, uncertainty=tt.Uncertainty(per_step=0.02), safe=safe.fallback)


@pytest.mark.parametrize(
    ("f", "parameters", "message"),
    [
        (lambda x, u, p: x / 2 + (u + p[0]) / p[1], {"wind": (-1, 1), "mass": (1, 3)}, r"such as wind \* 1/mass"),
        (lambda x, u, p: p**2 * x + u, {"w": (0.2, 1.4)}, r"far from affine in w.*such as c = w\S+2"),
        (lambda x, u, p: np.where(p > 1, x, 0.9 * x) / 2 + u, {"mode": (0, 2)}, "not a continuous function of mode"),
        (lambda x, u, p: x + u, {"unused": (0, 2)}, "does not depend on unused"),
    ],
)
def test_a_plant_that_is_not_affine_is_told_what_to_name(f, parameters, message):
    with pytest.raises(tt.ProblemError, match=message):
        tt.AdaptiveController(scalar(f, parameters))


def test_an_angle_whose_turn_the_parameters_leave_open_is_refused():
    def spun(most):
        law = scalar(lambda x, u, p: x + u + p, {"spin": (-most, most)}, x_bounds=box(np.pi), periodic=[0])
        return tt.AdaptiveController(law, uncertainty=tt.Uncertainty(per_step=0.01))

    tt.simulate(adaptive := spun(3), [0], 10, p=2.9)
    assert adaptive.feasible[0] == pytest.approx([2.89, 2.91])
    with pytest.raises(tt.ProblemError, match="half a turn"):
        spun(4)  # no reading tells 3.5 from 3.5 - 2 pi


def test_its_certificate_keeps_to_where_mistakes_are_noticed(monkeypatch):
    monkeypatch.setattr("trimtab.proof.certify.certify", lambda controller, seconds: controller.problem)
    adaptive = tt.AdaptiveController(scalar(x_bounds=(-5, None), domain=(-1, 1)))
    # Past the domain, a wrong estimate lets the state run away with no correction.
    assert tt.simulate(adaptive, [1.1], 5, p=2).x[-1] > 4 and adaptive.corrections == 0
    assert adaptive.certify().x_bounds.tolist() == [[-5, 1]]
    with pytest.raises(tt.ProblemError, match="finite u_bounds"):
        tt.AdaptiveController(scalar(u_bounds=(-10, None)))


def proved_nowhere(controller, seconds):
    whole = controller.problem.flat.box
    tree = Tree(whole, np.array([UNPROVED], np.int8), np.zeros(0, np.int32), np.zeros((0, len(whole) + 1)))
    return tt.Certificate(controller, None, None, tree, None)


def test_the_safe_mode_must_be_told_the_inputs_that_are_on_their_way(monkeypatch):
    monkeypatch.setattr("trimtab.proof.certify.certify", proved_nowhere)
    monkeypatch.setattr("trimtab.online.adaptive.covers", lambda *_: True)
    law = scalar(lambda x, u, p: x / 2 + u + p, {"load": (-1, 1)}, 1)
    safe = tt.AdaptiveController(law, safe=True)
    with pytest.raises(tt.ProblemError, match=r"reset\(u0="):
        safe([0])
    safe.reset(u0=0.5)
    assert safe([0]) == pytest.approx(law.start([0], 0.5, 0)([0]))


def test_a_fallback_for_an_angle_does_not_serve_a_state_with_limits(monkeypatch):
    monkeypatch.setattr("trimtab.proof.certify.certify", proved_nowhere)
    wrapping, limited = (
        scalar(lambda x, u, p: x + u + p, {"spin": (-1, 1)}, x_bounds=box(np.pi), periodic=angles)
        for angles in ([0], [])
    )
    with pytest.raises(tt.ProblemError, match="just like this one"):
        tt.AdaptiveController(limited, safe=tt.AdaptiveController(wrapping, safe=True).fallback)
