import exact
import numpy as np
import pytest
from flint import arb, arb_mat
from hypothesis import given
from hypothesis import strategies as st
from tapes import TAPES

from trimtab.core.slopes import Neighbourhood, middle
from trimtab.core.stages import Staged
from trimtab.core.tracing import trace

CENTRES = st.tuples(*[st.one_of(st.floats(-4, 4), st.sampled_from([0.0, 0.5, 1.0, 3.0]))] * 3)


@pytest.mark.parametrize("name", TAPES)
@given(centre=CENTRES, radius=st.sampled_from([1e-9, 1e-3, 0.1, 1.0]), seed=st.integers(0, 1000))
def test_first_and_second_order_forms_hold(name, centre, radius, seed):
    near = Neighbourhood(3, radius, second_order=True)
    locals_ = near.enclose(TAPES[name], near.about(np.array(centre), np.ones(3)))
    direction = np.random.default_rng(seed).normal(size=3)
    with exact.precisely():
        start = exact.evaluate(TAPES[name], centre)
        for length in (0.999, -0.999, 0.3):
            y = arb_mat(3, 1, (length * radius * direction / np.linalg.norm(direction)).tolist())
            values = exact.evaluate(TAPES[name], [d + c for c, d in zip(centre, y.entries(), strict=True)])
            for local, f0, f in zip(locals_, start, values, strict=True):
                if local.span.is_finite():
                    second = local.gradient * y + y.transpose() * local.curvature * y
                    assert f.is_finite() and local.span.overlaps(f) and local.centre.overlaps(f0)
                    assert (local.slope * y)[0, 0].overlaps(f - f0) and second[0, 0].overlaps(f - f0)


@pytest.mark.parametrize(
    ("f", "slope"),
    [
        (lambda x: np.sign(x) * x**2 + x, 1),
        (lambda x: x * np.sqrt(x**2) + 2 * x, 2),
        (lambda x: np.where(x > 0, 3 * x, 3 * x - x**2), 3),
        (np.sign, np.nan),
        (lambda x: np.sqrt(abs(x)), np.nan),
    ],
)
def test_a_jump_has_no_slope_but_a_join_does(f, slope):
    near = Neighbourhood(1, 1e-9)
    (value,) = near.enclose(trace(f, (1,), 1, "f"), [near.affine(arb(0), [1])])
    np.testing.assert_allclose(middle(value.slope), [[slope]], atol=1e-6)


@pytest.mark.parametrize("name", TAPES)
def test_numpy_evaluators_agree_with_arb(name):
    tape, x = TAPES[name], np.random.default_rng(0).uniform(-3, 6, (40, 3))
    with exact.precisely():
        truth = [[float(v) if v.is_finite() else np.nan for v in exact.evaluate(tape, row)] for row in x.tolist()]
    for values in (tape(x), Staged(tape)(x), [Staged(tape).one(row) for row in x]):
        np.testing.assert_allclose(values, truth, rtol=1e-11, atol=1e-9)
