"""Yakubovich's bicyclist learns to balance a bicycle that it knows nothing of: `python examples/bicyclist.py`."""

import math

from matplotlib.figure import Figure

import trimtab as tt

BETA, UPRIGHT, FALLEN, STEPS, MOST_GAIN = 0.5, 0.1, 0.5, 100, 0.5


def energy(lean, before):
    return lean**2 + BETA * before**2


def road(bicycle, push, first_leans=lambda random: random.uniform(-0.05, 0.05, 2).tolist()):
    """x is the last three leans, the latest first. `push` is the disturbance, given the lean without it."""

    def motor(x, steering):
        lean = bicycle[0] * x[0] - bicycle[1] * x[1] + bicycle[2] * steering
        return lean + push(lean), x[0], x[1]

    return tt.World(
        start=lambda x, random: ((*first_leans(random), 0.0), None),
        sensors=lambda x, s: x[:2],
        motor=motor,
        playing=lambda x, s, t: t < STEPS and abs(x[0]) < FALLEN,
        goal=lambda x, s: max(BETA * UPRIGHT**2, energy(*x[1:])) - energy(*x[:2]),
        kind="A",
    )


def rider(**rule):
    def inequalities(steering, leans, next_leans):
        """The goal, solved for the next lean."""
        return next_leans[0], math.sqrt(max(BETA * UPRIGHT**2, energy(*leans)) - BETA * leans[0] ** 2)

    return tt.Brain(tt.InequalityLearner([0, 0], gain_bound=MOST_GAIN, **rule), lambda leans: leans, inequalities)


if __name__ == "__main__":
    hostile, brain = road((2.1, 1, 0.4), lambda lean: math.copysign(0.01, lean)), rider(dead_zone=0.2)
    games = tt.play(hostile, brain, 200, keep=3)
    print(games, "and the weights", brain.learner.weights)

    figure = Figure(figsize=(7, 4), layout="constrained")
    axes = figure.subplots()
    for game, path in enumerate(games.paths):
        label = f"game {game + 1}: {'won' if games.won[game] else 'lost'}, {games.corrections[game]} corrections"
        axes.plot([x[0] for x, _ in path[:26]], ".-", label=label, zorder=5 - game)
    axes.axhspan(-UPRIGHT, UPRIGHT, color="0.93", label="upright")
    axes.set(xlim=(0, 25), xlabel="step", ylabel="lean", title="Balancing against hostile pushes")
    figure.legend(loc="outside lower center", ncols=2, frameon=False)
    figure.savefig("bicyclist.png", dpi=130)
