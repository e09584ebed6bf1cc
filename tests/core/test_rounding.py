import exact
import numpy as np
import pytest
from flint import arb
from tapes import TAPES

from trimtab.core.rounding import NUMPY, rounding_error
from trimtab.core.tracing import trace

BOXES = [[(0.3, 2.5), (0.6, 7), (1, 3)], [(-4, 3), (-2, 5), (-3, -1)]]


def _bound(f, box, **options):
    return rounding_error(trace(f, (len(box),), None, "f"), box, **options)[0]


@pytest.mark.parametrize("name", TAPES)
@pytest.mark.parametrize("moved", [0, 1e-3])
def test_the_bound_holds_against_exact_arithmetic(name, moved):
    tape, random = TAPES[name], np.random.default_rng(0)
    for box in BOXES:
        bound = rounding_error(tape, box, input_error=moved, boxes=16)
        points = random.uniform(*np.transpose(box), size=(25, 3))
        computed = tape(points + 0.999 * moved * random.choice([-1, 1], points.shape))
        with exact.precisely():
            for point, values in zip(points, computed, strict=True):
                for real, value, limit in zip(exact.evaluate(tape, point), values, bound, strict=True):
                    assert limit == np.inf or abs(real - arb(value)) <= arb(limit) + 1e-100
        if box is BOXES[0] and name != "guarded root":  # which jumps
            assert (bound < (np.inf if moved else 1e-9)).all()


@pytest.mark.parametrize("name", TAPES)
def test_small_boxes_where_the_bound_is_sharp(name):
    tape, random = TAPES[name], np.random.default_rng(0)
    for width in np.geomspace(1e-3, 3, 8):
        low = random.uniform(-3, 3, 3)
        points = low + width * random.random((2000, 3))
        change = tape(points + 1e-4 * random.choice([-1, 1], points.shape)) - tape(points)
        bound = rounding_error(tape, np.c_[low, low + width], input_error=1.001e-4, boxes=1)
        assert ((np.abs(change) <= bound) | (bound == np.inf)).all()


def test_a_sum_in_float32_is_bounded_closely():
    x = np.random.default_rng(0).uniform(1, 2, (2, 100_000)).astype(np.float32)
    seen = np.abs((np.float32(0.1) * x[0] + x[1]) - (0.1 * x[0].astype(float) + x[1])).max()
    assert seen <= _bound(lambda x: [0.1 * x[0] + x[1]], [(1, 2)] * 2, unit=2.0**-24) <= 1.2 * seen


def test_a_jump_counts_only_if_rounding_can_change_its_side():
    def step(x):
        return [np.where(x[0] > 0, 5.0, 2.0)]

    assert _bound(step, [(-1, 1)]) == 0
    assert _bound(step, [(0.1, 1)], input_error=1e-9) == 0
    assert 3 <= _bound(step, [(-1, 1)], input_error=1e-9) < 3.001


def test_poles_and_overflow_have_no_bound():
    assert _bound(lambda x: [np.tanh(1 / x[0])], [(-1, 1)]) == np.inf
    assert _bound(lambda x: [np.tanh(np.exp(x[0]))], [(0, 100)], largest=3e38) == np.inf


def test_halving_finds_that_a_root_is_guarded():
    assert rounding_error(TAPES["guarded root"], BOXES[1], boxes=1) == np.inf
    assert rounding_error(TAPES["guarded root"], BOXES[1]) < 2 + 5


@pytest.mark.parametrize("op", NUMPY)
def test_numpy_is_as_accurate_as_assumed(op):
    points = np.tile(np.geomspace(1e-6, 700, 500)[:, None], 3)
    with exact.precisely():
        for point, (value,) in zip(points, TAPES[op](points), strict=True):
            (real,) = exact.evaluate(TAPES[op], point)
            assert abs(real - value) <= NUMPY[op].relative * abs(real)
