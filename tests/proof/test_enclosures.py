"""Every operation's enclosure against Arb."""

from functools import cache

import exact
import jax.numpy as jnp
import numpy as np
import pytest
from flint import arb
from hypothesis import given
from hypothesis import strategies as st
from tapes import TAPES

from trimtab.core import series
from trimtab.core.xla import compiled
from trimtab.proof import rules
from trimtab.proof.forms import LARGEST, Forms, Program, along, enclose, hull, radius, times, total

CENTRES = st.one_of(
    st.floats(-6, 6),
    st.sampled_from([0.0, 1.0, -1.0, 0.5, np.pi / 2, 19.0, -708.0, 709.0, 1e15, -1e40, 1e59, 1e-310]),
    st.builds(lambda digits, power: digits * 10.0**power, st.floats(-10, 10), st.integers(-30, 30)),
)
WIDTHS = st.one_of(st.just(0.0), st.floats(0, 3), st.integers(-18, 3).map(lambda power: 10.0**power))
LANES = 64  # as many as the prover has, so that the same vector code is tested


def box_reach(slope):
    return jnp.abs(slope).sum(axis=1)


@compiled
def enclosed(program, inputs):
    return enclose(program, inputs, box_reach)


@cache
def program(name):
    return Program.of(TAPES[name])


def forms(centres, widths, seed):
    """Three inputs over two shared symbols. The first lane is as given, and the others are nearby."""
    random = np.random.default_rng(seed)
    centre = np.array(centres)[:, None] * np.r_[1, random.uniform(0.5, 1.5, LANES - 1)]
    slope = np.array(widths)[:, None, None] * random.uniform(-1, 1, (3, 2, LANES))
    return Forms(centre, slope, np.array(widths)[:, None] * random.choice([0, 0.3], (3, LANES)))


def at(form, row, lane, symbols, error=0.0):
    centre, slope, size = (np.asarray(part)[row, ..., lane] for part in form)
    return (
        sum((arb(float(a)) * s for a, s in zip(slope, symbols, strict=True)), arb(float(centre)))
        + arb(float(size)) * error
    )


def points(seed):
    """Corners first, where linear errors peak, then the inside, where curvature does."""
    random = np.random.default_rng(seed)
    return np.r_[random.choice([-1.0, 1.0], (3, 5)), random.uniform(-1, 1, (3, 5)), np.zeros((1, 5))].tolist()


def check(outputs, inputs, truth, seed):
    outputs = Forms(*map(np.asarray, outputs))
    assert all(np.isfinite(part).all() for part in outputs)
    with exact.precisely():
        for lane in range(0, LANES, 9):
            for point in points(seed + lane):
                values = truth([at(inputs, i, lane, point[:2], point[2 + i]) for i in range(3)])
                for row, value in enumerate(values):
                    if outputs.error[row, lane] < LARGEST:
                        assert abs(value - at(outputs, row, lane, point[:2])) <= float(outputs.error[row, lane])


three = {"centres": st.tuples(*[CENTRES] * 3), "widths": st.tuples(*[WIDTHS] * 3), "seed": st.integers(0, 10**6)}


@pytest.mark.parametrize("name", TAPES)
@given(**three)
def test_encloses(name, centres, widths, seed):
    inputs = forms(centres, widths, seed)
    check(enclosed(program(name), inputs), inputs, lambda x: exact.evaluate(TAPES[name], x), seed)


@compiled
def clipped(inputs, low, high):
    return along(rules.clip(inputs.centre, radius(inputs, inputs.size, box_reach), low, high), [inputs], [inputs.size])[
        0
    ]


@given(limits=st.sampled_from([(-1.0, 1.0), (0.1, 0.3), (-np.inf, 2.0), (-np.inf, np.inf)]), **three)
def test_clip_encloses(limits, centres, widths, seed):
    inputs, (low, high) = forms(centres, widths, seed), limits
    check(
        clipped(inputs, low, high), inputs, lambda xs: [low if x < low else high if x > high else x for x in xs], seed
    )


@given(**three)
def test_hull_holds_both(centres, widths, seed):
    a, b = forms(centres, widths, seed), forms(centres[::-1], widths, seed + 1)
    for side in (a, b):
        check(compiled_hull(a, b), side, lambda x: x, seed)


compiled_hull = compiled(hull)


def boxes(width):
    """Each input has one symbol, so that corners reach the whole radius. Half the lanes are near 0."""
    centre = np.random.default_rng(0).uniform(-1.5, 1.5, (3, LANES)) * np.resize([1, 0.01], LANES)
    return Forms(centre, np.eye(2)[[0, 1, 0], :, None] * np.full(LANES, width), np.zeros((3, LANES)))


@pytest.mark.parametrize("width", [0.0, 0.5])  # all rounding, and all remainder
@pytest.mark.parametrize("name", ["sin", "tanh", "mul", "square", "abs"])
def test_encloses_a_box(name, width):
    check(enclosed(program(name), boxes(width)), boxes(width), lambda x: exact.evaluate(TAPES[name], x), 0)


def test_clip_encloses_a_box_across_a_limit():
    check(clipped(boxes(0.5), 0.0, 1.0), boxes(0.5), lambda xs: [x.max(arb(0)).min(arb(1)) for x in xs], 0)


def test_hull_holds_two_points():
    a = boxes(0.0)
    b = a.rows([1, 2, 0])
    for side in (a, b):
        check(compiled_hull(a, b), side, lambda x: x, 0)


def test_ends_and_radius_round_outward():
    inputs = forms((0.7, -3.0, 1e3), (1.0, 1e-3, 1e-18), 0)
    radii = np.asarray(compiled(lambda forms: radius(forms, forms.size, box_reach))(inputs))
    low, high = map(np.asarray, compiled(rules.ends)(inputs.centre, radii))
    with exact.precisely():
        for i, lane in np.ndindex(radii.shape):
            centre, reach = arb(inputs.centre[i, lane]), arb(radii[i, lane])
            assert sum(map(arb, np.abs(inputs.slope[i, :, lane]))) + arb(inputs.error[i, lane]) <= reach
            assert arb(low[i, lane]) <= centre - reach and centre + reach <= arb(high[i, lane])


@pytest.mark.parametrize(
    "name", ["sin", "tanh", "exp", "recip", "sqrt", "log", "atan", "mul", "network", "mixed", "table"]
)
def test_error_is_second_order(name):
    wide, narrow = (
        np.asarray(
            enclosed(program(name), forms((0.7, 0.9, 1.1), (w,) * 3, 0)._replace(error=np.zeros((3, LANES)))).error
        )
        for w in (2e-3, 1e-3)
    )
    assert np.log2(wide.sum() / narrow.sum()) == pytest.approx(2, abs=0.1)


def test_undefined_survives_clipping_and_cancelling_but_not_an_untaken_branch():
    inputs = Forms(np.zeros((3, LANES)), np.full((3, 2, LANES), 0.1), np.zeros((3, LANES)))
    assert (np.asarray(enclosed(program("laundered pole"), inputs).error) >= LARGEST).all()
    assert (np.asarray(enclosed(program("guarded root"), inputs).error) < 1e-9).all()


@pytest.mark.parametrize(
    ("name", "low", "high"),
    [
        ("tanh", -30, 2),
        ("exp", -20, 2.1),
        ("log", -80, 60),
        ("log1p", -30, 210),
        ("sqrt", -80, 60),
        ("arctan", -30, 30),
        ("reciprocal", -60, 60),
    ],
)
def test_this_backends_functions_use_little_of_the_rounding_margin(name, low, high):
    random = np.random.default_rng(0)
    x = np.r_[10 ** random.uniform(low, high, 3000), random.uniform(0, 20, 3000)]
    x = np.r_[x, 1 + 10 ** random.uniform(-15, 0, 300), 1 - 10 ** random.uniform(-15, -0.1, 300)]
    x = x[x < 130] if name == "exp" else x
    x = x if name in ("log", "log1p", "sqrt") else np.r_[x, -x]
    computed = np.asarray(compiled(lambda x: getattr(series if name == "log1p" else jnp, name)(x))(x))
    truth = {"arctan": arb.atan, "reciprocal": lambda a: 1 / a}.get(name) or getattr(arb, name)
    with exact.precisely():
        worst = max(float(abs(y / truth(arb(a)) - 1)) for a, y in zip(x.tolist(), computed.tolist(), strict=True))
    print(f"{name}: {worst * 2**53:.1f} units of rounding")
    assert worst < rules.ROUNDING / 64


def test_the_sines_series_is_good_to_rounding():
    random = np.random.default_rng(0)
    x = np.r_[10 ** random.uniform(-30, 18, 3000), random.uniform(-4, 4, 3000), np.arange(-50, 50) / 2]
    computed = np.asarray(compiled(series.sine)(x))
    with exact.precisely():
        for a, y in zip(x.tolist(), computed.tolist(), strict=True):
            assert abs(y - arb(a).sin_pi()) <= abs(y) * rules.ROUNDING / 1024


def test_a_sines_own_error_covers_the_rounding_of_a_large_angle():
    angles = np.random.default_rng(0).uniform(1e6, 1e7, LANES)
    line = compiled(lambda x: rules.RULES["sin"]([x], [0 * x]))(angles)
    with exact.precisely():
        for angle, value, error in zip(angles.tolist(), line.value.tolist(), line.error.tolist(), strict=True):
            assert abs(arb(angle).sin() - value) <= error < 1e-4


@pytest.mark.parametrize("shape", [(2, 3), (2, 30), (24, 24)])
def test_sums_as_they_are_written_for_a_gpu(shape, monkeypatch):
    monkeypatch.setattr("trimtab.proof.forms.on_cpu", lambda: False)
    matrix, array = (np.random.default_rng(0).integers(9, size=size) * 1.0 for size in (shape, (shape[1], 3, 5)))
    found = compiled(lambda matrix, array: total(times(matrix, array), 1))(matrix, array)
    assert np.array_equal(found, np.einsum("ij,jkl->il", matrix, array))
