"""Printed equations, run as Python, must give what the tape gives."""

import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from tapes import TAPES

from trimtab.core.formulas import equations
from trimtab.core.symbols import build
from trimtab.core.tracing import trace

POINTS = np.random.default_rng(0).uniform(-2, 2, (20, 3))


def agrees(tape, tolerance):
    sides = [f"y{i}" for i in range(len(tape.outputs))]
    lines = equations(tape, ["a", "b", "t1"], sides, most_terms=1000)
    code = "\n".join(lines[len(sides) :] + lines[: len(sides)]).replace("^", "**")
    for point, expected in zip(POINTS, tape(POINTS), strict=True):
        if np.isfinite(expected).all():
            exec(code, names := vars(math) | dict(zip(["a", "b", "t1"], point, strict=True)))
            assert [names[side] for side in sides] == pytest.approx(expected, rel=tolerance, abs=tolerance), code


@pytest.mark.parametrize("name", sorted(set(TAPES) - {"table", "root", "cancelling sum", "laundered pole"}))
def test_each_operation(name):
    agrees(TAPES[name], 1e-4)


STEPS = [
    lambda a, b: a + b,
    lambda a, b: a - b,
    lambda a, b: -a,
    lambda a, b: 1.5 - a,
    lambda a, b: -0.5 * a,
    lambda a, b: a * b,
    lambda a, b: a**2,
    lambda a, b: a / (-3 - b**2),
    lambda a, b: 1 / (1 / (2 + abs(a))) * b,
    lambda a, b: a.apply("sin"),
    lambda a, b: a.apply("max", -1.0),
    lambda a, b: (-a).apply("max", 0.5),
    lambda a, b: -(-a).apply("max", -b),
    lambda a, b: (a.apply("sin") + 0.25).apply("where", a, b),
    lambda a, b: (-(0.25 + a.apply("sin"))).apply("where", -b, a),
]


@given(st.lists(st.tuples(st.sampled_from(STEPS), st.integers(1, 3), st.integers(1, 3)), min_size=8, max_size=14))
def test_signs_and_brackets_in_any_nesting(steps):
    def body(recorder, inputs):
        values = list(inputs)
        for step, i, j in steps:
            values.append(step(values[-i], values[-j]))
        return values[3:]

    agrees(build(3, body), 1e-9)


@pytest.mark.parametrize(
    ("f", "expected"),
    [
        (lambda x: 9.81 * np.sin(x[0]) - 0.1 * x[1] + 2, ["y = 9.81 * sin(angle) - 0.1 * 'cart speed' + 2"]),
        (lambda x: np.clip(x[0], -1, 2), ["y = min(max(angle, -1), 2)"]),
        (lambda x: (1 - x[0]) / (x[0] * 3), ["y = (1 - angle) / (3 * angle)"]),
        (lambda x: np.sin(s := 2 + np.cos(x[0]) ** 2 * 3) / s, ["y = sin(t1) / t1", "t1 = 3 * cos(angle)^2 + 2"]),
    ],
)
def test_they_read_as_written(f, expected):
    assert equations(trace(lambda x: [f(x)], (2,), 1, "f"), ["angle", "cart speed"], ["y"]) == expected


def test_long_outputs_are_described_and_short_ones_kept():
    def body(recorder, x):
        value = x[0]
        for _ in range(5000):
            value = (value * value).apply("tanh")
        return [value, 2 * x[1]]

    long, short = equations(build(2, body), ["a", "b"], ["y", "z"])
    assert long.startswith("y = a function of a with") and "tanh: 5,000" in long and short == "z = 2 * b"


def test_sharing_does_not_blow_up():
    def body(recorder, x):
        for _ in range(60):
            x = [x[0].apply("sin") * x[0]]
        return x

    assert len("".join(equations(build(1, body), ["a"], ["y"]))) < 2000
