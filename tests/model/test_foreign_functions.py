"""CasADi and JAX functions. Each tool's own evaluation is the truth."""

import casadi as ca
import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import trimtab as tt
from trimtab.core import functions
from trimtab.core.tracing import trace

POINTS = np.random.default_rng(0).uniform(-3, 3, (200, 3))
BOX = {"Q": 1, "R": 1, "x_bounds": [(-2, 2)] * 2, "u_bounds": (-3, 3)}


def plant_of(f):
    return tt.Plant.continuous(f, dt=0.05, states=2, inputs=1)


def gain(f, **changes):
    return tt.lqr(tt.Problem(plant_of(f), **BOX | changes)).K


def pendulum(x, u):
    return [x[1], 9.81 * np.sin(x[0]) - 0.1 * x[1] + u[0]]


def casadi_function(body, kind=ca.SX):
    x, u = kind.sym("x", 2), kind.sym("u")
    return ca.Function("f", [x, u], [ca.vertcat(*body(x, u))])


def check_casadi(f):
    expected = f(POINTS[:, :2].T, POINTS[:, 2:].T).full().T
    np.testing.assert_allclose(trace(f, (2, 1), None, "f")(POINTS), expected, rtol=1e-10, atol=1e-12)


def check_jax(f, own=None):
    with jax.enable_x64(True):
        expected = jax.jit(jax.vmap(lambda z: jnp.concatenate([v.ravel() for v in (own or f)(z[:2], z[2:])])))(POINTS)
    tape = trace(f, (2, 1), None, "f")
    np.testing.assert_allclose(tape(POINTS), expected, rtol=1e-10, atol=1e-12)
    return tape


@pytest.mark.parametrize("kind", [ca.SX, ca.MX])
def test_every_casadi_operation_is_recorded_as_casadi_evaluates_it(kind):
    def body(x, u):
        a, b = x[0], x[1]
        anywhere = "sin cos tan atan sinh cosh tanh asinh exp expm1 floor ceil fabs sign".split()  # noqa: SIM905
        return [
            *(getattr(ca, name)(a) for name in anywhere),
            *(f(a / 4) for f in (ca.asin, ca.acos, ca.atanh, ca.log1p)),
            *(f(a + 5) for f in (ca.log, ca.sqrt, ca.acosh)),
            *(f(a, b) for f in (ca.atan2, ca.hypot, ca.fmod, ca.fmin, ca.fmax, ca.copysign, ca.remainder)),
            *(-a, 1 / a, a / b, 2 * a, a**2, a**7, (a + 4) ** 0.3, (a + 4) ** b, ca.fmin(a, ca.inf), 3, kind(1, 1)),
            *((a < b) + (b <= u), ca.floor(a) == ca.floor(b), ca.floor(a) != 1, ca.logic_not(a < b)),
            *(ca.logic_and(a < b, b < u), ca.logic_or(a < b, ca.floor(u))),
            *(ca.if_else(a > 0, ca.sqrt(a), b), ca.if_else(ca.floor(a), u, b), ca.if_else(a > b, 0, u)),
        ]

    check_casadi(casadi_function(body, kind))


def test_casadi_solves_go_through_trimtabs_own():
    def body(x, u):
        mass = ca.blockcat([[9 + x[0], 1], [x[1], 5]])
        return [ca.solve(mass.T, ca.solve(mass, x * u) + 1), ca.inv(mass) @ x]

    check_casadi(casadi_function(body, ca.MX))
    singular = casadi_function(lambda x, u: [ca.solve(ca.blockcat([[1, x[0]], [1, 1]]), x + u)], ca.MX)
    with pytest.raises(tt.ProblemError, match="singular inside the box, at x1 = 1"):
        gain(singular)


def test_casadi_arguments_may_be_stacked_or_named_in_another_order():
    x, u, z = ca.SX.sym("x", 2), ca.SX.sym("u"), ca.SX.sym("z", 3)
    rates = [x[1], 9.81 * ca.sin(x[0]) - 0.1 * x[1] + u]
    swapped = ca.Function("f", [u, x], rates, ["u", "x"], ["first", "second"])
    stacked = ca.Function("f", [z], [ca.vertcat(*swapped(z[2], z[:2]))])
    cost = ca.Function("Q", [x], [ca.sumsqr(x)])
    np.testing.assert_allclose([gain(swapped), gain(stacked, Q=cost)], [gain(pendulum)] * 2, rtol=1e-9)


def test_casadi_branches_that_join_at_the_goal_keep_their_slope():
    def body(x, u):
        return [x[1], ca.if_else(x[0] > 0, 2 * x[0] + x[0] ** 2, 2 * x[0]) + u]

    np.testing.assert_allclose(gain(casadi_function(body)), gain(lambda x, u: [x[1], 2 * x[0] + u[0]]), rtol=1e-9)


def test_casadi_functions_that_cannot_be_recorded_say_why():
    x, u, table = ca.SX.sym("x", 2), ca.SX.sym("u"), ca.interpolant("table", "linear", [[0, 1, 2]], [0, 1, 4])
    for f, message in [
        (x * u, "Wrap it"),
        (lambda x, u: [x[1], ca.sin(x[0])], "docs/tools.md"),
        (ca.Function("f", [u, x], [x * u]), r"sizes \[2, 1\]"),
        (ca.Function("f", [x], [x * u], {"allow_free": True}), "free variables"),
        (casadi_function(lambda x, u: [ca.erf(x)]), "erf cannot"),
        (casadi_function(lambda x, u: [table(x[0]), u], ca.MX), "interpolant"),
    ]:
        with pytest.raises(tt.ModelError, match=message):
            plant_of(f)


def test_jax_operations_are_recorded_as_jax_evaluates_them():
    weights = np.float32([[0.1, 0.2], [0.3, 0.7]])

    def f(x, u):
        a, b = x
        mass = jnp.array([[9 + a, 1], [b, 5]])
        return [
            *(g(x / 4) for g in (jnp.tan, jnp.arcsin, jnp.arctanh, jnp.log1p, jnp.cosh, jnp.sign, jnp.cumsum)),
            *(g(x) for g in (jnp.round, jnp.linalg.norm, jnp.max, jnp.prod, jnp.flip, jax.nn.softmax)),
            *(g(x) for g in (jax.nn.gelu, jax.nn.silu, jax.nn.elu, jax.nn.leaky_relu, jax.nn.relu6)),
            *(
                jax.nn.softplus(20 * x),
                jnp.arctan2(a, b),
                x % 2,
                x // 2,
                jnp.hypot(x, u),
                x**-3,
                (x + 4) ** u,
                jnp.clip(x, -1, u),
            ),
            *(jnp.linalg.solve(mass, x), jnp.linalg.inv(mass), jnp.linalg.det(mass), mass.T @ mass, x @ weights),
            *(x.at[1].set(u[0]), x.at[jnp.array([0, 0])].add(x), x[jnp.array([1, 1, 0])], jnp.pad(x, 1)),
            *(jnp.where((a > 0) != (b > 0), a, b), jnp.sum(x > u), jnp.any(x > 1), jnp.select([a > b], [u], 1.0)),
            jnp.interp(x, jnp.array([-1.0, 0, 2]), jnp.array([1.0, 0, 3])),
            jax.lax.cond(a > 0, lambda: jnp.sqrt(a), lambda: b),
            *jax.lax.scan(lambda total, row: (jnp.sin(total) + row @ x, total), a, weights),
            jax.grad(lambda x: jnp.sin(x[0]) * x[1] ** 2)(x),
        ]

    check_jax(f)


@pytest.mark.parametrize("activation", [jnp.tanh, jax.nn.relu])
def test_a_float32_network_is_recorded_exactly_with_one_sum_a_neuron(activation):
    random = np.random.default_rng(0)  # JAX's own generator takes seconds to compile
    shapes = eqx.filter_eval_shape(lambda: eqx.nn.MLP(3, 2, 8, 2, activation, key=jax.random.key(0)))
    network = jax.tree.map(lambda a: a if callable(a) else jnp.asarray(random.normal(size=a.shape).astype("f")), shapes)
    tape = check_jax(network, lambda x, u: [network(jnp.concatenate([x, u]))])
    sums = [node for node in tape.nodes if node.op == "linear" and node.args]
    assert len(sums) == 8 + 8 + 2
    first = network.layers[0]
    assert first.weight.dtype == np.float32
    assert (list(sums[0].weights), sums[0].bias) == (first.weight[0].tolist(), first.bias[0].item())
    assert not jax.config.jax_enable_x64


def test_a_jax_plant_and_cost_give_the_same_gain():
    @jax.jit
    def f(x, u):
        bend = jax.nn.softplus(x[0]) - jax.nn.softplus(-x[0]) - x[0]  # 0, and smooth at the goal
        return jnp.array([x[1], 9.81 * jnp.sin(x[0]) - 0.1 * x[1] + u[0] + bend])

    np.testing.assert_allclose(gain(f, Q=lambda x: jnp.sum(x**2)), gain(pendulum), rtol=1e-9)


@pytest.mark.parametrize(
    ("f", "message"),
    [
        (lambda x, u: jnp.sin(x).astype(jnp.float32), "conversion to float32"),
        (lambda x, u: jnp.sin(x)[2] * x, "out of bounds"),
        (lambda x, u: jnp.sin(x)[(u[0] > 0) * 1] * x, "cannot be an index"),
        (lambda x, u: jax.nn.gelu(x, approximate=False), "erfc? cannot"),
        (lambda x, u: jnp.sin(x) + jax.random.normal(jax.random.key(0)), "random"),
        (lambda x, u: x if jnp.sin(u[0]) > 0 else -x, "(?s)jnp.sin.*TracerBool"),
        (lambda x, u: {"rate": jnp.sin(x[0]), "angle": x[1]}, "not a valid JAX array"),
        (lambda x, u: [x[1], x[2]], "IndexError"),  # which JAX would have let pass
    ],
)
def test_jax_functions_that_cannot_be_recorded_say_why(f, message):
    with pytest.raises(tt.ModelError, match=message):
        plant_of(f)


def test_a_third_argument_is_the_parameters():
    x, u, p = (ca.MX.sym(name) for name in "xup")
    for f in ca.Function("f", [p, x, u], [p * x + u], ["p", "x", "u"], ["next"]), lambda x, u, p: jnp.add(p * x, u):
        assert tt.Plant.discrete(f, states=1, inputs=1, parameters={"a": (1, 4)}).step(2, 5, 3) == 11


def test_a_jax_test_for_nan_is_undefined_where_its_argument_is():
    tape = trace(lambda x: jnp.where(jnp.isnan(jnp.log(x)), 5.0, x), (1,), 1, "f")
    np.testing.assert_array_equal(tape(np.array([[2.0], [-2.0]])), [[2], [np.nan]])


def test_a_wrong_translation_is_caught_by_the_tools_own_values(monkeypatch):
    monkeypatch.setitem(functions.SCALAR, "sin", lambda a: a.apply("sin") * (1 + 1e-6))
    for f in lambda x, u: jnp.sin(x), casadi_function(lambda x, u: [ca.sin(x)]):
        with pytest.raises(tt.ModelError, match="what was recorded gives"):
            plant_of(f)
