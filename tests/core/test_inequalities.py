import math

import numpy as np
import pytest

import trimtab as tt


def test_each_rules_step_by_hand():
    def after(residual, tolerance, **rule):
        learner = tt.InequalityLearner([1, 1], gain_bound=2, **rule)
        assert learner.update([3, 4], residual, tolerance) and learner.corrections == 1
        return learner.weights - 1

    a = np.array([3, 4])
    assert after(5, 1, rule="R1") == pytest.approx(-5 * a / 50)
    assert after(-5, 1) == pytest.approx(4.2 * a / 50)
    assert after(1, 1, dead_zone=0.5) == pytest.approx(-0.5 * a / 50)  # the goal is strict
    assert after(0, None, rule="R3", margin=2) == pytest.approx(2 * a / 50)
    assert after(5, 1, rule="R4", step=0.1) == pytest.approx(-(4 / 10 + 0.1) * a / 5)
    assert after(-5, None, rule="R4", step=0.1) == pytest.approx((5 / 10 + 0.1) * a / 5)


@pytest.mark.parametrize(
    ("rule", "share", "tolerances"),
    [
        ({"rule": "R1"}, 0.4, [0.2]),
        ({}, 0.8, [0.2, 0.3]),
        ({"dead_zone": 0.5}, 0.7, [0.2]),
        ({"rule": "R3", "margin": 0.2}, None, [None, None]),
        ({"margin": 0.2}, 0.8, [0.2, None]),
        ({"rule": "R4", "step": 0.3}, 0.9, [0.2, None]),
    ],
)
@pytest.mark.parametrize("bounds", [None, [(-1, 1)] * 3])
@pytest.mark.filterwarnings("error")
def test_hostile_noise_and_gains_never_pass_the_bound_or_refute(rule, share, tolerances, bounds):
    random, two_sided = np.random.default_rng(0), np.array([t is not None for t in tolerances])
    sizes = np.array([t or 0 for t in tolerances]) * (share or 0)
    for _ in range(5):
        truth, learner = random.uniform(-1, 1, 3), tt.InequalityLearner([0, 0, 0], gain_bound=2, bounds=bounds, **rule)
        for _ in range(500):
            # The features look along the present error, and the noise adds to it.
            features = random.normal(size=(len(sizes), 3)) + 5 * random.choice([-1, 1]) * (learner.weights - truth)
            features /= np.linalg.norm(features, axis=1, keepdims=True)
            errors, before = random.uniform(1, 2) * features @ (learner.weights - truth), learner.weights
            learner.update(features, errors + np.where(two_sided, np.sign(errors) * sizes, 0.2), tolerances)
            if learner.rule != "R4":
                assert np.linalg.norm(learner.weights - truth) <= np.linalg.norm(before - truth) + 1e-12
        margin = None if two_sided.all() else 0.2
        most = learner.most_corrections(1, tolerances[0], share=share, margin=margin, distance=np.linalg.norm(truth))
        assert 0 < learner.corrections <= min(most, 250) and learner.refuted is None
        assert bounds is None or np.abs(learner.weights).max() <= 1


def test_the_bounds_on_corrections():
    def most(*args, rule, **known):
        return tt.InequalityLearner([0], gain_bound=2, **rule).most_corrections(*args, distance=3, **known)

    assert most(1, 0.5, share=0.25, rule={"rule": "R1"}) == 288
    assert most(1, 0.5, share=0.5, rule={"rule": "R1"}) == math.inf
    assert most(1, 0.5, rule={}) == 3600 and most(1, rule={"rule": "R3", "margin": 0.5}) == 144
    count = most(1, margin=0.5, rule={"rule": "R4", "step": 2})
    holds = [2 * (math.sqrt(n + 1) - 1) <= 9 + 4 * (1 + math.log(n)) for n in (count, count + 1)]
    assert holds == [True, False]
    assert tt.InequalityLearner([0], gain_bound=1, bounds=(-1, 3)).most_corrections(1, 1) == 225


def test_resting_winds_nothing_up():
    """x+ = a x + u with a = 1.2, at rest for a long time, and then one step from x = 1."""
    learner, rest = tt.InequalityLearner([0.5], gain_bound=1), np.zeros(1)
    assert not any(learner.update(rest, 0.0, 0.01) for _ in range(100_000)) and learner.weights == 0.5
    assert learner.update([1], 0.5 - 1.2, 0.01) and learner.weights == pytest.approx(1.192)


@pytest.mark.parametrize(
    "data",
    [([1, 1], np.nan, 1), ([1, 1], None, 1), ([np.nan, 1], 5, 1), ([np.inf, 1], 5, 1), ([1, 1], np.inf, 1),
     ([1, 1], 5, np.nan), ([1e-200, 0], 1e200, 1)],
)  # fmt: skip
def test_missing_data_never_corrupt_the_weights(data):
    learner = tt.InequalityLearner([1, 2], gain_bound=1)
    assert not learner.update(*data) and learner.weights.tolist() == [1, 2] and learner.skipped == 1


def test_only_the_worst_usable_row_is_corrected_with_its_own_gain_bound():
    learner = tt.InequalityLearner([0, 0], gain_bound=[1, 1, 4], rule="R1")
    learner.update([[1, 0], [np.nan, 0], [0, 1]], [3, 99, 2], [2, 1, 1])
    assert learner.weights.tolist() == [0, -0.5]


def test_it_says_when_the_assumptions_are_refuted():
    with pytest.warns(tt.TrimtabWarning, match="features were all 0"):
        tt.InequalityLearner([1], gain_bound=1).update([0], 5, 1)
    with pytest.warns(tt.TrimtabWarning, match="no weights within the bounds"):
        tt.InequalityLearner([0], gain_bound=1, bounds=(-1, 1)).update([1], -5, 1)
    learner = tt.InequalityLearner([0], gain_bound=1, bounds=(-1, 1))
    with pytest.warns(tt.TrimtabWarning) as said:
        for truth in [0.5, -0.5] * 5:  # each alone would fit
            learner.update([1], learner.weights[0] - truth, 0.1)
    assert len(said) == 1 and learner.refuted == str(said[0].message)


@pytest.mark.parametrize("tolerance", [1.0, []])
def test_a_step_may_have_no_goals(tolerance):
    assert not tt.InequalityLearner([0, 0], gain_bound=1).update(np.zeros((0, 2)), [], tolerance)


@pytest.mark.parametrize(
    ("settings", "data", "message"),
    [
        ({"rule": "R5"}, (), "rule must be one of"),
        ({"gain_bound": 0}, (), "gain_bound must be a positive"),
        ({"dead_zone": 1}, (), "below 1"),
        ({"rule": "R3"}, (), "margin must be a positive"),
        ({"step": 1}, (), "no meaning under rule R2"),
        ({"bounds": [(1, 2), (0, 1)]}, (), "within their bounds"),
        ({}, ([1, 2, 3], 1, 1), "features has shape"),
        ({}, ([1, 2], 1), "needs margin="),
        ({}, ([1, 2], 1, -1), "tolerance must be positive"),
        ({}, (np.eye(2), [1, 1], [1, 1, 1]), "one number, or 2"),
        ({"gain_bound": [1, 100]}, (np.ones(2), 2.0, 1.0), "one number, or 1"),
    ],
)
def test_bad_input(settings, data, message):
    with pytest.raises(tt.ProblemError, match=message):
        tt.InequalityLearner([0, 0], **{"gain_bound": 1} | settings).update(*data)
