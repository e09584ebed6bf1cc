"""The paper's two robots against reference values from a separate implementation, and its Theorem 2."""

import math
import runpy
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import trimtab as tt

EXAMPLES = Path(__file__).parents[2] / "examples"
bicyclist, hawk = (SimpleNamespace(**runpy.run_path(EXAMPLES / f"{name}.py")) for name in ("bicyclist", "hawk"))


def hostile(size):
    return lambda lean: size if lean >= 0 else -size


@pytest.mark.parametrize(
    ("push", "rule", "corrections", "weights"),
    [
        (0.01, {"rule": "R1"}, 3, (-4.9105, 1.8258)),
        (0.01, {"dead_zone": 0.2}, 3, (-4.7013, 1.5350)),
        (0.045, {"dead_zone": 0.9}, 9, (-5.2913, 2.0144)),
    ],
)
def test_the_bicyclists_reference_values(push, rule, corrections, weights):
    brain = bicyclist.rider(**rule)
    games = tt.play(bicyclist.road((2.1, 1, 0.4), hostile(push), lambda random: (0.04, 0.02)), brain, 20)
    assert games.corrections.sum() == corrections and games.won.tolist() == [False] + [True] * 19
    assert brain.learner.weights == pytest.approx(weights, abs=5e-5)


def test_the_printed_rule_never_settles_under_pushes_past_its_limit():
    world = bicyclist.road((2.1, 1, 0.4), hostile(0.045), lambda random: (0.04, 0.02))
    games = tt.play(world, bicyclist.rider(rule="R1"), 100)
    assert not games.won.any() and games.corrections.sum() > 1000


def test_any_bicycle_is_learned_within_the_bound():
    random = np.random.default_rng(0)
    for draw in range(300):
        a, b, gain = bicycle = random.uniform([2, 0.9, 0.25], [2.2, 1, 0.5]).tolist()
        push = hostile(0.01) if draw % 2 else lambda lean: random.uniform(-0.01, 0.01)
        brain = bicyclist.rider(dead_zone=0.2)
        games = tt.play(bicyclist.road(bicycle, push), brain, 4, seed=draw)
        # Here the tolerance is at least |features| / sqrt(2).
        most = brain.learner.most_corrections(math.sqrt(2), 1, distance=math.hypot(a, b) / gain)
        assert (~games.won).sum() <= games.corrections.sum() <= most
        assert np.array_equal(games.won, games.corrections == 0)


def test_the_hawks_reference_values():
    brain = hawk.hunter()
    games = tt.play(hawk.sky([0.5, 0.15, 0.15, 0.05], 0.02, lambda random: hawk.Prey(20 + 3j, 1)), brain, 1)
    assert (games.won[0], games.steps[0], games.corrections[0]) == (True, 8, 4)
    assert brain.learner.weights == pytest.approx([0.4485, -0.0376, 0.0385, 0.0788], abs=5e-5)


def test_the_hawk_catches_every_target_from_the_first():
    random = np.random.default_rng(0)
    for draw in range(200):
        habits = random.uniform([0.45, 0, -0.2, -0.08], [0.6, 0.2, 0.2, 0.08])
        games = tt.play(hawk.sky(habits, random.choice([-0.03, 0.03])), hawk.hunter(), 10, seed=draw)
        assert games.won.all() and games.steps.max() <= 35 and 0 < games.corrections.sum() <= 161


def test_a_hawk_that_does_not_learn_loses():
    brain = hawk.hunter()
    brain.learner.update = lambda *_: False
    assert tt.play(hawk.sky([0.5, 0.15, 0.15, 0.05], 0.02), brain, 30).won.sum() <= 3


def aiming(miss, sensors=1):
    """One-step games: a random situation in [-1, 1], and a goal on the miss that a control leaves."""
    return tt.World(
        start=lambda x, random: (None, random.uniform(-1, 1, sensors)),
        sensors=lambda x, s: (s, None if x is None else miss(x, s)),
        motor=lambda x, u: u,
        playing=lambda x, s, t: t < 1,
        goal=lambda x, s: 0.3 - np.abs(miss(x, s)).max(),
        kind="A",
    )


def test_theorem_2_with_a_generic_basis():
    def ideal(s):
        return math.sin(2 * s[0]) * math.exp(s[1] / 2) + abs(s[1]) / 2

    basis, learner = tt.hats([(-1, 1)] * 2, 9), tt.InequalityLearner(np.zeros(81), gain_bound=1.5, rule="R1")
    brain = tt.Brain(learner, lambda seen: basis(seen[0]), lambda v, before, after: (after[1], 0.3))
    games = tt.play(aiming(lambda u, s: (1.2 + 0.3 * s[0]) * (u - ideal(s)), 2), brain, 6000)
    # Interpolation is off by at most (4 + 0.25) e^0.5 / 4^2 / 8 = 0.055, which the gain makes 0.28 of the tolerance.
    truth = [ideal((a, b)) for a in np.linspace(-1, 1, 9) for b in np.linspace(-1, 1, 9)]
    assert (
        (~games.won).sum()
        == learner.corrections
        <= learner.most_corrections(1, 0.3, share=0.28, distance=math.hypot(*truth))
    )
    assert games.won[:100].mean() < 0.7 and games.won[3000:].mean() > 0.995


def test_directions_and_the_constant_feature():
    """Two thrusts must give a sum and a difference. The offset is one that no feature but the constant can meet."""
    directions = np.array([[1.0, 1], [1, -1]])
    world = aiming(lambda u, s: directions @ u - [3 * s[0] + 2, -s[0]])

    def brain(weights, **constant):
        learner = tt.InequalityLearner(np.zeros(weights), gain_bound=1)
        return tt.Brain(
            learner, lambda seen: seen[0] * np.eye(2), lambda v, a, b: (b[1], 0.3), directions=directions, **constant
        )

    assert tt.play(world, brain(4, constant=True), 400).won[200:].mean() > 0.98
    assert tt.play(world, brain(2), 400).won[200:].mean() < 0.5
    with pytest.raises(tt.ProblemError, match="4 features, the constant ones included, but the learner has 2"):
        tt.play(world, brain(2, constant=True), 1)


def test_a_game_without_end_is_an_error():
    with pytest.raises(tt.ProblemError, match="has not ended after 10 steps"):
        tt.play(bicyclist.road((0, 0, 0.4), hostile(0)), bicyclist.rider(), 1, most_steps=10)


@pytest.mark.parametrize("name", ["bicyclist", "hawk"])
def test_the_examples_run(name, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    runpy.run_path(EXAMPLES / f"{name}.py", run_name="__main__")
    assert "of 200" in capsys.readouterr().out and (tmp_path / f"{name}.png").exists()
