"""python-control, SymPy and .mat files."""

import math
import subprocess
import sys

import control as ct
import numpy as np
import pytest
import scipy.io
import scipy.sparse
import sympy as sp
from sympy.physics import mechanics as me

import trimtab as tt
from trimtab.core import functions

POINTS = np.random.default_rng(0).uniform(-2, 2, (50, 5))


def problem_of(plant):
    return tt.Problem(plant, Q=1, R=1, x_bounds=[(-2, 2)] * len(plant.states), u_bounds=[(-9, 9)] * len(plant.inputs))


def check_rates(plant, expected):
    n, points = len(plant.states), POINTS[:, : plant.tape.inputs]
    np.testing.assert_allclose(plant.tape(points), [expected(z[:n], z[n:]) for z in points], rtol=1e-11, atol=1e-12)


@pytest.mark.parametrize(
    ("own", "asked", "period", "gain"),
    [(0.1, None, 0.1, 0.26556), (0.1, 0.1, 0.1, 0.26556), (True, None, None, 0.26556), (0, 0.1, 0.1, 1.5312)],
)
def test_c18_the_time_base_is_the_systems_own(own, asked, period, gain):
    plant = tt.Plant.from_control(ct.ss(0.5, 1, 1, 0, dt=own), asked)
    assert plant.dt == period
    assert tt.lqr(problem_of(plant)).K[0, 0] == pytest.approx(gain, rel=5e-5)


@pytest.mark.parametrize(
    ("own", "asked", "message"), [(0, None, "needs dt="), (None, 0.1, "Which is it"), (0.1, 0.05, "cannot run at")]
)
def test_c18_a_time_base_is_never_guessed(own, asked, message):
    with pytest.raises(tt.ProblemError, match=message):
        tt.Plant.from_control(ct.ss(0.5, 1, 1, 0, dt=own), asked)


def swing(t, x, u, params):
    rates = np.zeros(2)
    rates[:] = x[1], params["g"] * math.sin(x[0]) + max(u[0], -1)
    return rates


def pendulum():
    names = ["angle", "rate"]
    return ct.nlsys(swing, None, states=names, outputs=names, inputs="torque", params={"g": 9.81}, name="arm")


def test_a_nonlinear_system_keeps_its_params_and_names():
    plant = tt.Plant.from_control(pendulum(), 0.05, substeps=2)
    assert (plant.states, plant.inputs, plant.substeps) == (("angle", "rate"), ("torque",), 2)
    check_rates(plant, lambda x, u: [x[1], 9.81 * np.sin(x[0]) + max(u[0], -1)])


def test_a_transfer_function_keeps_its_poles_and_input():
    plant = tt.Plant.from_control(ct.tf([1, 2], [1, -0.7, 0.1], 0.5, inputs="valve"))
    assert (plant.inputs, plant.dt) == (("valve",), 0.5)
    np.testing.assert_allclose(sorted(np.linalg.eigvals(problem_of(plant).linearisation[0])), [0.2, 0.5])


def test_nested_interconnections_have_python_controls_own_rates():
    lag = ct.tf([1, 3], [1, 5], inputs="limited", outputs="torque")
    limit = ct.nlsys(None, lambda t, x, u, params: np.tanh(u), inputs="error", outputs="limited")
    junction = ct.summing_junction(["command", "-rate"], "error")
    inner = ct.interconnect([pendulum(), lag, limit, junction], inputs="command", outputs="angle", params={"g": 3})
    system = ct.feedback(inner, ct.tf(1, [1, 1]))
    check_rates(tt.Plant.from_control(system, 0.05), lambda x, u: system.dynamics(0, x, u))


def test_systems_that_are_not_plants_are_refused():
    def timed(update):
        return ct.nlsys(update, None, states=1, inputs=1)

    through = ct.nlsys(lambda t, x, u, p: u - x, lambda t, x, u, p: x + u / 2, states=1, inputs=1, outputs=1)
    for system, message in [
        (timed(lambda t, x, u, p: np.sin(t) + u), "uses the time"),
        (timed(lambda t, x, u, p: u if t < 5 else x), "uses the time"),
        (timed(lambda t, x, u, p: x[0] * t), "uses the time"),
        (ct.feedback(through, 1), "algebraic loop"),
        (ct.tf([1, 0, 0], [1, 1]), "cannot give this transfer function states"),
        (ct.ss([], [], [], 2.0), "must have states"),
        (np.eye(2), "Expected a python-control"),
    ]:
        with pytest.raises(tt.TrimtabError, match=message):
            tt.Plant.from_control(system, 0.1)
    with pytest.raises(tt.ProblemError, match=r"no parameter 'mass'.*\['g'\]"):
        tt.Plant.from_control(pendulum(), 0.1, parameters={"mass": (1, 2)})


def test_a_law_closes_a_loop_in_python_control():
    law = tt.lqr(problem_of(tt.Plant.from_control(pendulum(), 0.05)))
    run, signals = tt.simulate(law, [0.05, 0.1], 100), {"inplist": [], "outlist": ["angle", "rate", "torque"]}
    sampled = ct.interconnect([law.problem.plant.to_control(), law.to_control()], **signals)
    assert sampled.dt == 0.05
    response = ct.input_output_response(sampled, run.t, initial_state=run.x[0])
    np.testing.assert_allclose(response.outputs.T[:-1], np.c_[run.x[:-1], run.u], atol=1e-12)
    continuous = ct.interconnect([pendulum(), law.to_control(dt=0)], **signals)
    np.testing.assert_allclose(continuous.linearize([0, 0], []).A, [[0, 1], [9.81, 0] - law.K[0]], rtol=1e-6)
    with pytest.raises(ValueError, match="incompatible timebases"):
        ct.interconnect([pendulum(), law.to_control()], **signals)


def test_a_law_with_a_memory_and_a_parameter_runs_in_python_control_as_in_simulate():
    plant = tt.Plant.from_control(pendulum(), 0.05, parameters={"g": (9, 11)}, delay=1, measure=["angle"])
    expected = swing(0, [0.3, 1], [2], {"g": 10.5})
    np.testing.assert_allclose(plant.tape(np.array([[0.3, 1, 2, 10.5]]))[0], expected)
    law = tt.lqr(problem_of(plant))
    run = tt.simulate(law, [0.01, 0.02], 40, p=10.5)
    loop = ct.interconnect([law.problem.plant.to_control(), law.to_control()], inputs="g", outputs=["angle", "torque"])
    start = [*run.x[0], 0, *law.start(0.01, p=10.5).memory]
    response = ct.input_output_response(loop, run.t, 10.5, start)
    np.testing.assert_allclose(response.outputs.T[:-1], np.c_[run.x[:-1, 0], run.u], atol=1e-12)
    for dt, message in (0, "cannot be continuous"), (0.1, "cannot run at"):
        with pytest.raises(tt.ProblemError, match=message):
            law.to_control(dt=dt)


def test_c13_matrices_as_a_mat_file_gives_them(tmp_path):
    a, b = np.array([[20, 1], [0, 20]]), np.array([0, 20])
    scipy.io.savemat(
        tmp_path / "m.mat", {"A": a.astype("u1"), "S": scipy.sparse.csc_array(a), "B": b.astype("u1"), "T": 2}
    )
    loaded = scipy.io.loadmat(tmp_path / "m.mat")
    assert (loaded["B"].dtype, loaded["B"].shape) == (np.uint8, (1, 2))
    for name, continuous in ("A", False), ("S", True):
        plant = tt.Plant.linear(loaded[name], loaded["B"], continuous=continuous, dt=loaded["T"], inputs="force")
        assert (plant.dt, plant.is_continuous, plant.inputs) == (2.0, continuous, ("force",))
        check_rates(plant, lambda x, u: a @ x + b * u)
    for matrices, settings, message in [
        ((b, b), {}, "square"),
        ((a, np.ones(3)), {}, "a row for each"),
        ((a * np.nan, b), {}, "finite"),
        ((a, b), {"states": 3}, "3 states"),
    ]:
        with pytest.raises(tt.TrimtabError, match=message):
            tt.Plant.linear(*matrices, continuous=False, **settings)


def test_sympy_expressions_have_sympys_own_values():
    a, b, u, k = sp.symbols("a b lambda k")
    for expression in [
        sum(f(a / 3) for f in (sp.tan, sp.asin, sp.acos, sp.atanh, sp.cosh, sp.sec, sp.cot, sp.exp, sp.sign)),
        sp.atan2(a, b) + sp.Max(a, b, u) - sp.Min(a, 1) + sp.Mod(a, k) + sp.ceiling(b) + sp.Heaviside(u) * abs(b),
        sp.Piecewise((sp.sqrt(a), (a > 0) & (b <= u)), (sp.pi / 3, (a < -1) | (b > 1)), (k**b / u**2, True)),
        sp.log(a + 3) * (b + 3) ** sp.Rational(1, 3) * sp.E * (0.1 + 0.2),
    ]:
        plant = tt.Plant.from_sympy([expression, u], [a, b], u, constants={"k": 0.7}, continuous=False)
        for z in POINTS[:10, :3]:
            expected = float(expression.subs(zip((a, b, u, k), (*z, 0.7), strict=True)))
            assert plant.step(z[:2], z[2:])[0] == pytest.approx(expected, rel=1e-12)
    assert (plant.states, plant.inputs) == (("a", "b"), ("lambda",))


def cart_pole(method):
    (q, angle, v, rate, force), (m, g) = me.dynamicsymbols("q angle v rate force"), sp.symbols("m g")
    system = me.System()
    ground, origin = system.frame, system.fixed_point
    at = origin.locatenew("at", q * ground.x)
    tip = at.locatenew("tip", sp.sin(angle) * ground.x + sp.cos(angle) * ground.y)
    cart, bob = me.Particle("cart", at, 2), me.Particle("bob", tip, m)
    bob.potential_energy = m * g * sp.cos(angle)
    if method == "lagrange":
        equations = me.LagrangesMethod(
            me.Lagrangian(ground, cart, bob), [q, angle], [(at, force * ground.x)], frame=ground
        )
        equations.form_lagranges_equations()
        return equations
    system.add_coordinates(q, angle)
    system.add_speeds(v, rate)
    system.add_kdes(q.diff() - v, angle.diff() - rate)
    system.add_bodies(cart, bob)
    system.add_loads((at, force * ground.x), (tip, -m * g * ground.y))
    with pytest.raises(tt.ProblemError, match="Form the equations"):
        tt.Plant.from_sympy(system, inputs=force, dt=0.1)
    system.form_eoms()
    return system if method == "system" else system.eom_method


@pytest.mark.parametrize("method", ["system", "kane", "lagrange"])
def test_mechanics_gives_the_textbook_cart_pole(method):
    def textbook(x, u):
        sin, cos = np.sin(x[1]), np.cos(x[1])
        acceleration = (u[0] + 0.5 * sin * (x[3] ** 2 - 9.8 * cos)) / (2 + 0.5 * sin**2)
        return [x[2], x[3], acceleration, 9.8 * sin - cos * acceleration]

    plant = tt.Plant.from_sympy(cart_pole(method), inputs="force", constants={"m": 0.5, "g": 9.8}, dt=0.02)
    assert plant.states == ("q", "angle", *(("q_dot", "angle_dot") if method == "lagrange" else ("v", "rate")))
    check_rates(plant, textbook)
    assert not any(node.inverts_matrix for node in plant.tape.selecting(plant.tape.outputs[:2]).nodes)


def test_sympy_parameters_are_p_in_the_order_given():
    x, u, a, b = sp.symbols("x u a b")
    plant = tt.Plant.from_sympy(a * x + b * u, x, u, parameters={b: (1, 2), "a": (0, 1)}, continuous=False)
    assert plant.parameters == ("b", "a")
    assert plant.step(1, 10, [2, 0.5]) == 20.5


def test_sympy_models_that_are_not_plants_are_refused():
    a, b, u, t = sp.symbols("a b u t")
    with pytest.raises(tt.ProblemError, match="singular inside the box, at a = 1"):
        problem_of(tt.Plant.from_sympy([b, u], [a, b], [u], mass_matrix=[[1, a], [1, 1]], dt=0.1))
    for equations, message in [
        ([b, u * t], "The equations use t"),
        ([b, sp.erf(u)], "erf cannot"),
        ([b, sp.I * u], "ImaginaryUnit cannot"),
        ([b, sp.Function("drag")(2 * b)], "no definition"),
        ([b, sp.Symbol("b", positive=True)], "two different symbols"),
        ([b], "2 states, but 1 equations"),
        ([b, "u + 1"], "Expected SymPy expressions"),
        ([b, sp.Eq(a, u)], "Expected SymPy expressions"),
    ]:
        with pytest.raises(tt.TrimtabError, match=message):
            tt.Plant.from_sympy(equations, [a, b], [u], dt=0.1)


def test_a_wrong_translation_is_caught_by_the_tools_own_values(monkeypatch):
    monkeypatch.setitem(functions.SCALAR, "sin", lambda a: a.apply("sin") * (1 + 1e-6))
    x, u = sp.symbols("x u")
    with pytest.raises(tt.ModelError, match="what was recorded gives"):
        tt.Plant.from_sympy(sp.Piecewise((sp.sin(x), u < 5), (u, True)), x, u, dt=0.1)
    with pytest.raises(tt.ModelError, match="what was recorded gives"):
        tt.Plant.from_control(ct.nlsys(lambda t, x, u, p: np.sin(x), None, states=1, inputs=1) * ct.tf(1, [1, 1]), 0.1)


def test_no_tool_is_needed_until_it_is_used_and_a_missing_one_says_how_to_install_it():
    script = """if True:
        import sys
        sys.modules.update(dict.fromkeys(["casadi", "control", "equinox", "jax", "sympy"]))
        import trimtab as tt
        plant = tt.Plant.linear(1, 1, continuous=False)
        for use in plant.to_control, lambda: tt.Plant.from_sympy([]):
            try:
                use()
            except tt.TrimtabError as error:
                print(error)
    """
    printed = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout
    assert 'pip install "trimtab[control]"' in printed
    assert 'pip install "trimtab[sympy]"' in printed
