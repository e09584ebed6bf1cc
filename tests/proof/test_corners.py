"""Corners of the claims on extended problems. The certificates have no cells, so nothing is compiled."""

from dataclasses import replace
from unittest.mock import patch

import numpy as np
import pytest
from plants import A, B, box, law

import trimtab as tt
from trimtab.core.symbols import build
from trimtab.model.schedule import Schedule
from trimtab.proof.certificate import Effort
from trimtab.proof.ellipsoid import Ellipsoid
from trimtab.proof.goal import prove_near_goal
from trimtab.proof.ranges import prove_for_ranges
from trimtab.proof.tree import UNPROVED, Tree


def without_cells(controller, ellipsoid):
    whole = controller.problem.flat.box
    tree = Tree(whole, np.array([UNPROVED], np.int8), np.zeros(0, np.int32), np.zeros((0, len(whole) + 1)))
    return tt.Certificate(controller, ellipsoid, None, tree, Effort("time", 0, 0, None, None, None))


def disc(controller, radius):
    """Not a proof: only a region to look states up in."""
    return without_cells(controller, Ellipsoid(np.eye(2), radius**2, 1.0))


def halving(delay=0, measure=None, **settings):
    plant = tt.Plant.discrete(lambda x, u: 0.5 * x + u, states=1, inputs=1, delay=delay, measure=measure)
    return tt.lqr(tt.Problem(plant, **{"Q": 1, "R": 1, "x_bounds": box(1), "u_bounds": box(1)} | settings))


def wheel(measure, **settings):
    plant = tt.Plant.discrete(lambda x, u: x + u, states=1, inputs=1, measure=measure)
    return tt.lqr(tt.Problem(plant, Q=1, R=1, x_bounds=box(np.pi), u_bounds=box(1), periodic=[0], **settings))


def test_x_alone_allows_for_the_noise_in_the_first_reading():
    controller = halving(measure=[0], observer=0.0, uncertainty=tt.Uncertainty(measurement=0.01))
    x = np.linspace(-0.06, 0.06, 121)
    starts = x[disc(controller, 0.05).contains(x[:, None])]
    assert len(starts) > 40
    for noise in -0.01, 0.01:
        estimates = np.array([controller.start(start + noise).memory[0] for start in starts])
        assert np.hypot(estimates, estimates - starts).max() <= 0.05


def test_x_alone_is_refused_where_noise_may_put_two_encoders_on_different_turns():
    noise = tt.Uncertainty(measurement=0.001)
    one, two = wheel([0], uncertainty=noise), wheel(lambda x: [x[0], x[0]], uncertainty=noise)
    assert two.start([3.142, 3.14]).memory == pytest.approx(0, abs=0.01)  # half a turn from the truth
    assert disc(two, 4).contains([[3.139], [3.141]]).tolist() == [True, False]
    assert disc(one, 4).contains(3.141)
    with pytest.raises(tt.ProblemError, match="not determined"):
        disc(two, 4).explain(3.141)


def test_the_volume_is_no_more_than_contains_accepts():
    certificate = disc(halving(delay=1, uncertainty=tt.Uncertainty(actuator=0.2)), 0.5)
    side = np.linspace(-0.5, 0.5, 201)
    accepted = certificate.contains(np.reshape(np.meshgrid(side, side), (2, -1)).T).sum() / 200**2
    assert 0.6 * accepted < certificate.volume <= accepted


def test_a_changed_travel_neither_widens_the_limits_nor_narrows_the_domain():
    plant = tt.Plant.discrete(lambda x, u, p: A @ x + B @ (p * u), states=2, inputs=1, parameters={"gain": (0.9, 1.1)})
    controller = tt.lqr(tt.Problem(plant, Q=1, R=1, x_bounds=box(1, 2), u_bounds=box(100)))

    def travelling(far, controller=controller):
        schedule = controller.problem.schedule
        schedule = schedule._replace(travel=0 * schedule.travel + [-far, far])
        return replace(controller, problem=controller.problem.changed(schedule=schedule))

    wide = travelling(5.0)
    certificate = without_cells(wide, prove_for_ranges(wide.flat)[0])
    x = np.random.default_rng(0).uniform([-1, -2], [1, 2], (500, 2))
    x = x[certificate.contains(x, 1.0)]
    assert len(x) > 20
    for _ in range(50):
        x = x @ A.T + wide(x, 1.0) @ B.T
        assert (np.abs(x) <= [1, 2]).all()
    narrow = travelling(-0.5, halving(setpoints={"x1": (-0.1, 0.1)}))
    assert narrow.problem.flat.widths[0] >= 2


def test_the_law_gives_the_trim_at_the_goal_however_wide_the_input_limits():
    plant = tt.Plant.discrete(lambda x, u, p: p * x + u, states=1, inputs=1, parameters={"growth": (1.1, 1.3)})
    problem = tt.Problem(plant, Q=1, R=1, x_bounds=box(1), u_bounds=box(1e12))
    controller = law(problem, lambda x, p: -0.9 * x + 0.1 * (p - 1.2))
    certificate, x = without_cells(controller, prove_for_ranges(controller.flat)[0]), 0.0
    assert certificate.contains(x, 1.3) and "converges to the goal" in certificate.claim
    for _ in range(50):
        x = 1.3 * x + controller(x, 1.3)[0]
    assert abs(x) < 1e-15


@pytest.mark.parametrize("side", [-1, 1])
def test_a_constraint_is_kept_by_a_state_across_the_seam_from_its_estimate(side):
    problem = wheel([0], constraints=lambda x: -side * x - 3).problem
    # The estimate is 3.1 each time. The state at 3.2 is the one at -3.08, which breaks the constraint.
    errors, _ = problem.extension.flat_errors(side * np.array([[3.05, 3.1], [3.2 - 2 * np.pi, 3.1]]))
    assert problem.flat.allows(errors).tolist() == [True, False]


def test_a_changed_period_of_a_sensor_is_refused():
    controller = wheel([0])
    # Read on another turn, this observer is kicked by 2 pi, which the flat loop never shows.
    problem = controller.problem.changed(observer=controller.problem.observer._replace(periods=np.zeros(1)))
    with pytest.raises(tt.ProblemError, match="periods"):
        problem.check_restored()


def test_the_assumptions_say_which_memory_x_alone_stands_for():
    controller = halving(delay=1, u_bounds=box(2))
    certificate = disc(controller, 0.1)
    assert certificate.contains(0.0) and len(tt.simulate(controller, [0], 3, u0=1.5).violations)
    assert any("the trim as the input before it" in sentence for sentence in certificate.assumptions)


def test_settles_in_is_round_the_goal_that_the_law_follows():
    plant = tt.Plant.discrete(lambda x, u: x + u, states=["x"], inputs=1)
    controller = tt.lqr(tt.Problem(plant, Q=1, R=1, x_bounds=box(4), u_bounds=box(1), setpoints={"x": (-1, 1)}))
    changed = replace(controller, problem=controller.problem.changed(goal=np.array([0.5])))
    changed.problem.check_restored()
    certificate = without_cells(changed, Ellipsoid(np.eye(1), 0.01, np.inf))
    low, high = replace(certificate, settling=np.array([[-0.2, 0.2]])).settles_in[0]
    assert low < tt.simulate(changed, [0.05], 50, setpoint=0).x[-1, 0] < high


def test_a_file_whose_time_runs_backward_is_refused(tmp_path):
    # It would swap the rate limits, which the flat loop and a run then apply differently.
    tt.save(replace(halving().problem.plant, dt=-1.0), tmp_path / "plant")
    with pytest.raises(tt.FileError, match="Plant is malformed"):
        tt.load(tmp_path / "plant")


def scheduled(**settings):
    """The cost to go is several times higher at one end of the range than in the middle."""
    plant = tt.Plant.discrete(lambda x, u, p: p * x + u, states=1, inputs=1, parameters={"growth": (-3.0, 3.0)})
    problem = tt.Problem(plant, **{"Q": 1, "R": 1, "x_bounds": box(1), "u_bounds": box(10)} | settings)
    return law(problem, lambda x, p: (0.2 - p) * x[0])


def test_the_first_layer_bounds_the_cost_at_the_ends_of_a_range():
    controller = scheduled()
    certificate = without_cells(controller, prove_for_ranges(controller.flat)[0])
    for growth in -3.0, 3.0:
        assert (1 + (0.2 - growth) ** 2) / (1 - 0.2**2) * 1e-4 <= certificate.cost_bound(0.01, growth) < np.inf


def test_the_first_layer_keeps_a_constraint():
    controller = scheduled(constraints=lambda x: x - 0.05)
    assert not without_cells(controller, prove_for_ranges(controller.flat)[0]).contains(0.051, 2.0)


def test_the_first_layer_stops_where_a_rate_limit_loses_the_state():
    plant = tt.Plant.discrete(lambda x, u: 2 * x + u, states=1, inputs=1)
    controller = tt.lqr(tt.Problem(plant, Q=1, R=1, x_bounds=box(1), u_bounds=box(10), rate_bounds=box(1e-4)))
    assert len(tt.simulate(controller, [3e-4], 20).violations)
    assert not without_cells(controller, prove_near_goal(controller.flat)).contains(3e-4)


def test_the_box_holds_the_offset_that_a_drift_leaves():
    plant = tt.Plant.discrete(lambda x, u, p: x + u + 1e-5 * p, states=1, inputs=1, parameters={"load": (-1, 1)})
    problem = tt.Problem(plant.at([0.0]), Q=1, R=1, x_bounds=box(1), u_bounds=box(1))
    schedule = Schedule((), plant.parameter_bounds, build(1, lambda *_: [0.0, 0.0]), np.zeros((2, 2)))
    controller = law(problem.changed(plant=plant, schedule=schedule), lambda x, p: -0.01 * x)
    with patch("trimtab.proof.ranges.drift", lambda _: np.array([1e-5])):
        assert prove_for_ranges(controller.flat)[1][0, 1] >= 1e-5 / 0.01


@pytest.mark.parametrize("kind", ["per_step", "measurement", "actuator"])
@pytest.mark.parametrize("measure", [None, [0]])
def test_a_disturbed_step_is_one_that_the_flat_uncertainty_allows(measure, kind):
    sensing = {"observer": 0.3} if measure else {}
    controller = halving(1, measure, integrate=[0], uncertainty=tt.Uncertainty(**{kind: 0.01}), **sensing)
    flat, (push, noise, slip) = controller.problem.flat, np.ravel(controller.problem.disturbances)
    x, running = 0.01, controller.start(0.01 + noise)

    def state():
        """In the flat loop a pending input holds its slip."""
        pending, integral, *estimate = running.memory
        return np.array([*(estimate or [x]), pending + slip, integral, *(each - x for each in estimate)])

    looked_up = controller.problem.extension.flat_errors(controller.problem.extension.with_memory(x, None, None)[0])[0]
    assert (np.abs(state() - looked_up) <= flat.error_doubt + 1e-15).all()
    before, read = state(), [*running.memory[2:], x + noise][:1] + running.memory[:2].tolist()
    assert (np.abs(read - before[:3]) <= flat.disturbances[1][:3] + 1e-15).all()
    u = running(x + noise)
    x = 0.5 * x + before[1] + push
    assert (np.abs(state() - flat.plant.step(before, u + slip)) <= flat.disturbances[0] + 1e-15).all()
