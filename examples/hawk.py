"""Yakubovich's hawk learns how its prey dodges, and catches every one from the first: `python examples/hawk.py`.

Positions are complex numbers.
"""

import cmath
import math
from typing import NamedTuple

import numpy as np
from matplotlib.figure import Figure

import trimtab as tt

HALF_WIDTH, HEIGHT, SPEED, REACH = 20, 10, 2.5, 0.15


class Hawk(NamedTuple):
    place: complex
    heading: float
    flown: complex  # in the last step


class Prey(NamedTuple):
    place: complex
    side: int  # from which it set out


class View(NamedTuple):
    heading: float
    height: float
    nearness: float
    bearing: float
    side: int
    flown: complex

    @property
    def to_prey(self):
        return cmath.rect(1 / self.nearness - 1, self.bearing + self.heading)


def reactions(to_prey, height, side):
    """What the prey's step is made of, across and up: its course, fleeing, swerving and climbing."""
    near, room = 4 * to_prey / (4 + abs(to_prey) ** 2), height * (HEIGHT - height) / 25
    return np.array([[-side, near.real, -near.imag, 0], [0, room * near.imag, room * near.real, room]])


def random_prey(random):
    side = int(random.choice([-1, 1]))
    return Prey(complex(side * HALF_WIDTH, random.uniform(1, 9)), side)


def sky(habits, wobble, new_prey=random_prey):
    """The hawk is told neither the prey's four `habits`, nor that it wobbles."""

    def sensors(hawk, prey):
        distance, angle = cmath.polar(prey.place - hawk.place)
        return View(hawk.heading, hawk.place.imag, 1 / (distance + 1), angle - hawk.heading, prey.side, hawk.flown)

    def motor(hawk, u):
        place = hawk.place + cmath.rect(u[0], heading := hawk.heading + u[1])
        place = complex(min(max(place.real, -HALF_WIDTH), HALF_WIDTH), min(max(place.imag, 0), HEIGHT))
        return Hawk(place, heading, place - hawk.place)

    def environment(prey, hawk):
        parts = reactions(away := prey.place - hawk.place, prey.place.imag, prey.side)
        step = complex(*parts @ habits) + 1j * parts[1, 3] * wobble * math.sin(abs(away))
        return prey._replace(place=prey.place + step)

    def grip(hawk, prey):
        return REACH - abs(prey.place - hawk.place)

    return tt.World(
        start=lambda hawk, random: (hawk or Hawk(5j, 0, 0), new_prey(random)),
        sensors=sensors,
        motor=motor,
        environment=environment,
        playing=lambda hawk, prey, t: abs(prey.place.real) <= HALF_WIDTH and grip(hawk, prey) <= 0,
        goal=grip,
        kind="B",
    )


def hunter():
    """Its control v is the step that it expects of the prey."""

    def swoop(v, view):
        distance, angle = cmath.polar(view.to_prey + complex(*v))
        return min(distance, SPEED), angle - view.heading

    def inequalities(v, view, next_view):
        miss = complex(*v) - (next_view.to_prey + next_view.flown - view.to_prey)
        return [miss.real, miss.imag], REACH / math.sqrt(2)

    return tt.Brain(
        tt.InequalityLearner(np.zeros(4), gain_bound=1, dead_zone=0.3),
        lambda view: reactions(view.to_prey, view.height + view.to_prey.imag, view.side),
        inequalities,
        control=swoop,
    )


if __name__ == "__main__":
    brain = hunter()
    games = tt.play(sky([0.5, 0.15, 0.15, 0.05], 0.02), brain, 200, keep=4)
    print(games, "and the weights", brain.learner.weights)

    figure = Figure(figsize=(11, 4), layout="constrained")
    panels = figure.subplots(2, 2, sharex=True, sharey=True)
    for game, (axes, path) in enumerate(zip(panels.flat, games.paths, strict=True)):
        hawk, prey = np.array([[x.place, s.place] for x, s in path]).T
        axes.plot(hawk.real, hawk.imag, ".-", label="hawk, at each step")
        axes.plot(prey.real, prey.imag, ".-", markersize=3, label="prey")
        axes.plot(prey.real[-1], prey.imag[-1], "ko", markersize=10, fillstyle="none", label="catch")
        axes.set(xlim=(-HALF_WIDTH - 1, HALF_WIDTH + 1), ylim=(0, HEIGHT), aspect=1, xlabel="across", ylabel="height")
        axes.set_title(f"Hunt {game + 1} (steps: {len(path) - 1}, corrections: {games.corrections[game]})")
        axes.label_outer()
    figure.legend(handles=axes.lines, loc="outside lower center", ncols=3, frameon=False)
    figure.savefig("hawk.png", dpi=130)
