"""Parameters, setpoints and memory, against closed forms and loops written out by hand."""

import pickle

import numpy as np
import pytest
from plants import A, B, box, law, upright
from scipy.linalg import solve_discrete_are

import trimtab as tt


def tank(**settings):
    plant = tt.Plant.continuous(
        lambda x, u, p: u - p * np.sqrt(x),
        dt=0.5,
        states=["level"],
        inputs=["inflow"],
        parameters={"valve": (0.4, 0.6)},
    )
    defaults = {"Q": 1, "R": 1, "x_bounds": (1, 9), "u_bounds": (0, 3), "setpoints": {"level": (2, 8)}}
    return tt.Problem(plant, **defaults | settings)


def cart(delay=0, measure=None, **settings):
    plant = tt.Plant.discrete(
        lambda x, u: A @ x + B @ u, states=["place", "speed"], inputs=["force"], dt=0.1, delay=delay, measure=measure
    )
    return tt.Problem(plant, **{"Q": 1, "R": 1, "x_bounds": box(10, 10), "u_bounds": box(2)} | settings)


def pendulum(measure, **settings):
    plant = tt.Plant.continuous(upright, dt=0.05, states=["angle", "rate"], inputs=1, measure=measure, substeps=1)
    return tt.Problem(plant, Q=1, R=1, x_bounds=box(np.pi, 8), u_bounds=box(12), periodic=["angle"], **settings)


@pytest.fixture(scope="module")
def tank_law():
    return tt.lqr(tank())


def test_the_trim_and_the_gain_follow_the_parameter_and_the_setpoint(tank_law):
    valve, level = np.random.default_rng(0).uniform([0.4, 2], [0.6, 8], (50, 2)).T
    assert tank_law(level[:, None], valve, setpoint=level)[:, 0] == pytest.approx(valve * level**0.5, abs=1e-6)
    assert pytest.approx(0.68527, rel=1e-3) == tank_law.at(0.5, setpoint=4).K  # the tank of the plain problem
    assert tank_law.problem.at({"valve": 0.45}, setpoint={"level": 4}).trim == pytest.approx(0.9)


def test_the_law_for_one_value_has_the_exact_trim_and_converges(tank_law):
    controller = tank_law.at(0.45, setpoint=7)
    assert controller.problem.trim == pytest.approx(0.45 * 7**0.5, rel=1e-12)
    assert tt.certify(controller, seconds=1e-9).contains(7.001)
    with pytest.raises(tt.ProofError, match="not an equilibrium"):
        tt.certify(tt.lqr(controller.problem.changed(trim=controller.problem.trim + 1e-6)), seconds=1e-9)


def test_every_way_to_give_the_constants_gives_one_input(tank_law):
    expected = tank_law(np.array([3.0]), np.array([0.45]), setpoint=np.array([7.0]))
    for x, p, setpoint in ([3], 0.45, 7), (3, [0.45], (7,)), (3.0, {"valve": 0.45}, {"level": 7}):
        assert tank_law(x, p, setpoint=setpoint) == pytest.approx(expected, rel=1e-14)
    assert tank_law([[3], [3]], 0.45, setpoint=[7, 7]) == pytest.approx(np.array([expected] * 2), rel=1e-14)
    assert tank_law.at(0.45, setpoint=7)([3]) == pytest.approx(expected, rel=1e-6)
    assert 3 - 1e-14 < tank_law([1], 0.6, setpoint=8) <= 3 and 0 <= tank_law([9], 0.4, setpoint=2) < 1e-14


def test_a_run_follows_a_step_in_the_setpoint_and_pays_for_its_errors_from_it(tank_law):
    wanted = np.where(np.arange(120) < 60, 7.0, 2.5)
    run = tt.simulate(tank_law, [3], 120, p=0.55, setpoint=wanted)
    assert run.x[[60, 120], 0] == pytest.approx([7, 2.5], abs=1e-5) and not len(run.violations)
    assert run.cost == pytest.approx(((run.x[:-1, 0] - wanted) ** 2 + (run.u[:, 0] - 0.55 * wanted**0.5) ** 2).sum())


def test_the_goal_and_the_trim_may_be_functions_of_the_setpoint_and_p():
    problem = tank(
        setpoints={"outflow": (0.8, 1.1)}, goal=lambda s, p: (s / p) ** 2, trim=lambda s: s, u_bounds=(0.1, 3)
    )
    run = tt.simulate(tt.lqr(problem), [3], 100, p=0.4, setpoint=1.0)
    assert (run.x[-1, 0], run.u[-1, 0]) == pytest.approx((6.25, 1.0), abs=1e-9)


def test_a_users_law_takes_p_and_the_setpoint(tank_law):
    own = law(tank_law.problem, lambda x, p, s: p * np.sqrt(s) - 0.3 * (x - s))
    assert own([5], 0.5, setpoint=4) == pytest.approx(0.7, abs=1e-6)
    with pytest.raises(tt.ProblemError, match="only the trim"):
        law(tank_law.problem, lambda x, p, s: 1 - 0.3 * (x - s))


def test_a_delay_gives_the_lqr_of_the_plant_with_its_pending_inputs():
    a = np.block([[A, B, 0 * B], [0, 0, 0, 1], [0, 0, 0, 0]])
    b = np.eye(4)[:, 3:]
    cost = solve_discrete_are(a, b, np.diag([1.0, 1, 0, 0]), 1)
    controller = tt.lqr(cart(delay=2))
    assert pytest.approx(np.linalg.solve(1 + b.T @ cost @ b, b.T @ cost @ a), rel=1e-6) == controller.K
    run = tt.simulate(controller, [1, 0], 300)
    assert run.x[3] == pytest.approx([1, 0] + B[:, 0] * run.u[0])
    assert run.cost == pytest.approx(cost[0, 0])


def test_the_rate_limit_is_kept_exactly_from_the_input_before():
    running = tt.lqr(cart(rate_bounds=(-1, 3))).start([-5, 0], u0=-0.5)
    inputs = [running(x)[0] for x in [[-5, 0]] * 10 + [[5, 0]] * 3]
    assert inputs == pytest.approx([-0.2, 0.1, 0.4, 0.7, 1, 1.3, 1.6, 1.9, 2, 2, 1.9, 1.8, 1.7])
    assert (np.diff([-0.5, *inputs]) <= 0.3 + 1e-15).all() and max(inputs) == 2


def test_integral_action_leaves_no_offset_and_does_not_wind_up():
    plain, integrating = tt.lqr(cart()), tt.lqr(cart(integrate=["place"]))
    assert tt.simulate(plain, [0, 0], 900, actuator=1.5).x[-1, 0] == pytest.approx(1.5 / 0.91707, rel=1e-3)
    assert abs(tt.simulate(integrating, [0, 0], 900, actuator=1.5).x[-1, 0]) < 1e-9
    # Held away from the goal for long or for ten times as long, it remembers the same.
    running = integrating.start([8, 0])
    memories = [(running([8, 0]), running.memory)[1] for _ in range(3000)]
    assert memories[300] == pytest.approx(memories[-1])
    assert tt.simulate(running, [8, 0], 900).x[-1] == pytest.approx([0, 0], abs=1e-9)


@pytest.mark.parametrize("measure", [["angle"], lambda x: [np.sin(x[0]), np.cos(x[0])], lambda x: np.degrees(x[0])])
def test_an_observer_brings_the_pendulum_home_from_its_angle_alone(measure):
    run = tt.simulate(tt.lqr(pendulum(measure)), [0.3, 0.5], 200)
    assert run.x[-1] == pytest.approx([0, 0], abs=1e-8)


def test_an_empty_list_of_constraints_is_none():
    assert cart(constraints=lambda x: []).constraints is None


def test_parameters_by_name_must_be_equally_many():
    plant = tt.Plant.discrete(
        lambda x, u, p: p[0] * x + p[1], states=1, inputs=1, parameters={"a": (0, 1), "b": (0, 9)}
    )
    assert plant.step([[1], [2]], 0, {"a": 0.5, "b": [3, 4]}).tolist() == [[3.5], [5]]
    with pytest.raises(tt.ProblemError, match=r"a has \(2,\), b has \(3,\)"):
        plant.step([[1], [2]], 0, {"a": [0, 1], "b": [3, 4, 5]})


def test_an_angle_may_be_read_on_any_turn():
    controller, readings = tt.lqr(pendulum(["angle"])), np.linspace(2.9, 3.4, 20)
    plain, turned = controller.start(readings[0]), controller.start(readings[0] - 6 * np.pi)
    for k, y in enumerate(readings):
        assert plain(y) == pytest.approx(turned(y + 2 * np.pi * (k % 3 - 1)), abs=1e-9)
    assert plain.memory == pytest.approx(turned.memory)


def test_the_users_gain_and_the_users_observer_do_what_they_say():
    gain = np.array([1.0, 2.0])
    for observer in gain, lambda estimate, y, u: A @ estimate + B @ u + gain * (y - estimate[0]):
        running = tt.lqr(cart(measure=["place"], observer=observer)).start(0.5)
        u = running(0.7)
        assert u == pytest.approx(-0.91707 * 0.5, rel=1e-4)
        assert running.memory == pytest.approx(A @ [0.5, 0] + B @ u + gain * 0.2)


def everything():
    plant = tt.Plant.continuous(
        lambda x, u, p: [x[1], 10 * np.sin(x[0]) + u[0] / p[0]],
        dt=0.05,
        states=["angle", "rate"],
        inputs=1,
        parameters={"mass": (0.8, 1.2)},
        delay=2,
        measure=["angle"],
    )
    limits = {"x_bounds": box(np.pi, 8), "u_bounds": (-6, 9), "rate_bounds": (-60, 50), "periodic": [0]}
    return tt.Problem(plant, Q=1, R=1, **limits, setpoints={"angle": (-0.2, 0.3)}, integrate={"angle": 0.5})


def test_the_flat_loop_that_is_proved_is_the_loop_that_runs(tmp_path):
    tt.save(tt.lqr(everything()), tmp_path / "law")
    controller = pickle.loads(pickle.dumps(tt.load(tmp_path / "law")))
    problem, flat, constants = controller.problem, controller.flat, {"p": 1.15, "setpoint": 0.25}
    x0 = np.array([-0.1, 0.3])
    run, running = tt.simulate(controller, x0, 60, **constants), controller.start(x0[0], **constants)
    assert run.u.min() == -6 or np.diff(run.u[:, 0]).max() == pytest.approx(2.5)
    e, cost = problem.extension.flat_errors(problem.extension.with_memory(x0, **constants)[0])[0], 0
    for x in run.x[:-1]:
        state = problem.extension.with_memory([*x, *running.memory], **constants)[0]
        assert e == pytest.approx(problem.extension.flat_errors(state)[0], abs=1e-9)
        u, _ = flat.act(e), running(x[0])
        cost += flat.problem.cost(np.c_[e, u])[0, 0] - 0.5 * e[0, 4] ** 2
        e = flat.problem.error(flat.problem.plant.advance(flat.problem.goal + e, u))
    assert cost == pytest.approx(run.cost)
    with pytest.raises(tt.FileError, match="Save the object that it came from"):
        tt.save(flat, tmp_path / "flat")


def test_a_broken_constraint_is_a_violation():
    run = tt.simulate(tt.lqr(cart(constraints=lambda x: -x[1] - 0.9)), [4, 0], 100)
    assert run.violations.tolist() == np.flatnonzero(run.x[:, 1] < -0.9).tolist() != []


def test_a_constraint_reads_an_angle_within_half_a_turn_of_the_goal():
    plant = tt.Plant.discrete(lambda x, u: x + u, states=1, inputs=1)
    limits = {"x_bounds": box(np.pi), "u_bounds": box(1), "periodic": [0], "constraints": lambda x: -2.5 - x}
    assert not len(tt.simulate(tt.lqr(tt.Problem(plant, Q=1, R=1, goal=1, **limits)), [-3], 20).violations)


def test_a_running_controllers_pending_input_is_the_plants():
    running = tt.lqr(cart(delay=1)).start([0, 0], u0=2)
    assert tt.simulate(running, [0, 0], 1).x[1] == pytest.approx(2 * B[:, 0])
    with pytest.raises(tt.ProblemError, match="Give u0 to its start"):
        tt.simulate(running, [0, 0], 1, u0=1)


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda own: own([3]), "Pass p=.*valve from 0.4 to 0.6"),
        (lambda own: own([3], 0.5), "Pass setpoint="),
        (lambda own: own([3], 0.7, setpoint=4), r"valve = 0.7 is outside its range \(0.4, 0.6\)"),
        (lambda own: own([3.0], np.nan, setpoint=4.0), "valve = nan is outside"),
        (lambda own: own([[3], [4]], [0.5] * 3, setpoint=4), "x has 2 rows but"),
        (lambda own: tt.simulate(own, [3], 5, setpoint=4), "Pass p="),
        (lambda own: tt.solve(own.problem, critic=tt.Grid(11)), "Only the Network critic"),
        (lambda own: tt.lqr(cart())([0, 0], 1.0), "p was given, but the problem has none"),
        (lambda own: tt.lqr(cart(delay=1))([0, 0]), r"controller.start\(y0\)"),
        (lambda own: tt.lqr(cart(delay=1)).start([0, 0], u0=3), "outside u_bounds"),
        (lambda own: tank(u_bounds=(0, 1.5)), "With valve = 0.6, level = 8: .* outside its limits"),
        (lambda own: tank(setpoints={"level": (2, 9)}), "level = 9, which is not strictly inside"),
        (lambda own: tank(setpoints={"height": (2, 8)}), "not the name of a state"),
        (lambda own: tank(setpoints=[(2, 8)]), "names with their ranges"),
        (lambda own: tank(Q=lambda x: (x - 5) ** 2), "cannot follow a goal that moves"),
        (lambda own: cart(goal=lambda s: [s[0], 0]), "no setpoints or parameters"),
        (lambda own: cart(rate_bounds=(0, 1)), "both fall and rise"),
        (lambda own: cart(constraints=lambda x: x[0]), "below 0 at the goal"),
        (lambda own: cart(integrate=["place", "speed"]), "an input of its own"),
        (lambda own: cart(integrate={"place": 1, 0: 2}), "two weights"),
        (lambda own: tt.lqr(cart(delay=1))([[0, 0, 0], [0]]), "x must be real numbers in a regular shape"),
        (lambda own: own([10**400], 0.5, setpoint=4), "x must be real numbers"),
        (lambda own: cart(measure=["speed"]), "the sensors do not show .* in place"),
        (lambda own: cart(measure=lambda x: x[0] + x[1], integrate="place"), "must be measured"),
        (lambda own: cart(observer=[1, 1]), "no measure="),
        (lambda own: cart(delay=31), "the limit is 32"),
        (lambda own: cart(delay=0.5), "whole number"),
    ],
)
def test_mistakes_are_named(tank_law, mistake, message):
    with pytest.raises(tt.ProblemError, match=message):
        mistake(tank_law)
