"""Tapes as C, and the elementary functions' error bounds."""

import ctypes
import math
import subprocess
from functools import reduce

import exact
import numpy as np
import pytest
from cortex import WARNINGS
from flint import arb
from tapes import TAPES

from trimtab.core.rounding import rounding_error
from trimtab.core.symbols import build
from trimtab.output.c.elementary import accuracy, preamble, series
from trimtab.output.c.function import Function
from trimtab.output.c.precision import DOUBLE, SINGLE


def _layers(recorder, x):
    """A padded layer, one of 16-bit weights, one with no tanh, and a long sum."""
    random = np.random.default_rng(0)
    for weights in random.normal(size=(35, 3)), random.integers(-32767, 32767, (32, 35)) / 2**17:
        x = [v.apply("tanh") for v in recorder.layer(weights, x, 0.1)]
    return [recorder.linear(random.normal(size=9), recorder.layer(random.normal(size=(9, 32)), x))]


ALL = TAPES | {"layers": build(3, _layers)}


@pytest.fixture(scope="module", params=[(SINGLE, "off"), (SINGLE, "fast"), (DOUBLE, "fast")], ids=lambda p: p[0].dtype)
def compiled(request, tmp_path_factory):
    """The precision, each tape's function, and a way to call it on rows."""
    (precision, fusing), folder = request.param, tmp_path_factory.mktemp("c")
    functions = {name: Function(f"f{k}", tape, precision) for k, (name, tape) in enumerate(ALL.items())}
    code = "\n".join(
        f"{f.source}\nvoid run_{f.name}(int n, const tt_real *x, tt_real *y) "
        f"{{ for (int i = 0; i < n; ++i) {f.name}(x + 3 * i, y + {len(f.tape.outputs)} * i); }}\n"
        for f in functions.values()
    )
    (folder / "all.c").write_text(f"{preamble(code, precision)}\n{code}")
    options = ["-O2", "-march=native", f"-ffp-contract={fusing}", "-shared", "-fPIC", "-nostdlib", "-Wl,-z,defs"]
    subprocess.run(["gcc", *WARNINGS, *options, "all.c", "-o", "all.so"], cwd=folder, check=True)
    library = ctypes.CDLL(str(folder / "all.so"))

    def call(name, rows):
        x = np.ascontiguousarray(np.broadcast_to(rows, (len(rows), 3)), precision.dtype)
        y = np.empty((len(x), len(ALL[name].outputs)), precision.dtype)
        library[f"run_{functions[name].name}"](len(x), x.ctypes, y.ctypes)
        return y.astype(float)

    return precision, functions, call


def test_every_operation_is_within_its_bound(compiled):
    precision, functions, call = compiled
    assert "tt_upper" in functions["layers"].source
    for box in np.array([[(0.6, 2.5), (0.6, 7), (1, 3)], [(-4, 3), (-2, 5), (-3, -1)]]):
        points = np.random.default_rng(0).uniform(*box.T, (2000, 3))
        for name, function in functions.items():
            bound, expected = function.error(box, precision.rounding(7), boxes=4), ALL[name](points)
            assert box[0, 0] < 0 or name == "floor" or (bound < 1e7 * precision.unit).all(), name
            found = call(name, points)
            assert (np.isnan(found) == np.isnan(expected)).all(), name
            assert not (np.abs(found - expected) > bound + rounding_error(ALL[name], box, boxes=4)).any(), name


def test_what_is_undefined_stays_so(compiled):
    for name in ALL:
        assert np.isnan(compiled[2](name, [[np.nan]])).all(), name
    assert np.isnan(compiled[2]("max", [[1, np.nan, 0], [np.nan, 1, 0]])).all()


@pytest.mark.parametrize("op", accuracy(SINGLE))
def test_elementary_functions_against_arb(compiled, op):
    precision, _, call = compiled
    (relative, absolute, reach), random = accuracy(precision)[op], np.random.default_rng(0)
    most = min(reach, math.floor(-math.log(precision.smallest)) if op == "exp" else precision.largest / 2)
    x = np.r_[np.geomspace(precision.smallest, most, 300), random.uniform(0, 4, 600), random.uniform(0, most, 100)]
    x = (x if op in ("log", "sqrt") else np.r_[x, -x, 0, -1.5 * most * (op == "exp")]).astype(precision.dtype)
    with exact.precisely():
        for argument, (value,) in zip(x.tolist(), call(op, x[:, None]).tolist(), strict=True):
            real = getattr(arb(argument), op)()
            assert abs(real - value) <= relative * abs(real) + absolute, argument


def test_floor_is_exact(compiled):
    sizes = np.r_[0, 1e-30, 0.5, (2.0 ** np.arange(60)[:, None] + [-0.5, -0.25, 0, 0.5, 1]).ravel()]
    x = np.r_[sizes, -sizes].astype(compiled[0].dtype)[:, None]
    assert (compiled[2]("floor", x) == np.floor(x)).all()


def _series_error(name, precision, low, high):
    """In units of roundoff: Taylor's remainder, the error of the coefficients in float64, and the rounding in C."""
    coefficients, r = series(precision)[name], arb(max(-low, high))
    powers = range(len(coefficients) + 1) if name == "exp" else range(1, 2 * len(coefficients) + 2, 2)
    true = [1 / arb.fac_ui(p) if name in ("exp", "sin") else 1 / arb(p) for p in powers]
    assert np.sign(coefficients).tolist() == [(-1) ** (k * (name in ("sin", "atan"))) for k in range(len(true) - 1)]
    tail = {"exp": r.exp(), "atanh": 1 / (1 - r * r)}.get(name, 1)  # the others alternate
    left_out = tail * true[-1] * r ** powers[-1]
    stored = sum(abs(t - abs(c)) * r**p for t, c, p in zip(true, coefficients, powers, strict=False))

    def body(recorder, x):
        def horner(terms, z):
            return reduce(lambda total, c: c + z * total, terms[-2::-1], recorder.lift(terms[-1]))

        (r,), z = x, x[0] * x[0]
        return [horner(coefficients, r) if name == "exp" else r + r * (z * horner(coefficients[1:], z))]

    rounding = rounding_error(build(1, body), [(low, high)], precision.unit, boxes=64)[0]
    return (left_out + stored + rounding) / precision.unit


@pytest.mark.parametrize("precision", [SINGLE, DOUBLE], ids=lambda p: p.dtype)
def test_the_stated_accuracies_are_proved(precision):
    """For every argument: each series' error, plus that of its reduction, which is derived beside its source."""
    stated = {op: np.array(bound[:2]) / precision.unit for op, bound in accuracy(precision).items()}
    with exact.precisely():
        for low, high in zip(edges := np.linspace(-0.35, 0.35, 11), edges[1:], strict=False):
            assert _series_error("exp", precision, low, high) / arb(low).exp() + 0.41 < min(stated["exp"][0], 3)
        assert _series_error("sin", precision, -1.572, 1.572) + 2.1 < min(stated["sin"][1], stated["cos"][1])
        assert 2 * _series_error("atanh", precision, -0.172, 0.172) + 0.72 + 0.71 < stated["log"][1]
        assert _series_error("atan", precision, -0.4143, 0.4143) + 3.3 < stated["atan"][1]
