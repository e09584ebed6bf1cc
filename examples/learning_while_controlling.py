"""Plain value iteration drops a pendulum while it learns, and stabilizing value iteration does not.

Both end at the same optimal law. Here each iterate controls the plant for two samples, as it would online.
"""

import numpy as np
from matplotlib.figure import Figure

import trimtab as tt

STEPS, DWELL = 100, 2
plant = tt.Plant.continuous(lambda x, u: [x[1], 9.81 * np.sin(x[0]) + u[0]], dt=0.05, states=2, inputs=1)
problem = tt.Problem(plant, Q=[1, 0.1], R=0.1, x_bounds=[(-1, 1), (-4, 4)], u_bounds=[(-40, 40)])
critic = tt.Polynomial(4)


def clumsy(x):
    """Stabilising, and far from optimal."""
    return -40 * x[0] - 3 * x[1]


def evolving(method):
    iterates = list(tt.iterate(problem, method=method, critic=critic, start=clumsy, iterations=STEPS // DWELL))
    return lambda k, x: iterates[k // DWELL](x)


def guarded():
    """The same idea with a proof: an iterate takes over only once it is shown to be safe from here."""
    learner = tt.OnlineLearner(problem, clumsy, critic=critic)

    def control(k, x):
        if k % DWELL == 1:
            learner.improve()
        return learner(x)

    return control


figure = Figure(figsize=(7, 4), layout="constrained")
axes = figure.subplots()
for name, control, style in (
    ("plain value iteration", evolving("value"), "C3"),
    ("stabilizing value iteration", evolving("stabilizing"), "C0"),
    ("OnlineLearner", guarded(), "k:"),
):
    states = [np.array([0.4, 0.0])]
    while len(states) <= STEPS and abs(states[-1][0]) <= 1:
        states.append(problem.plant.step(states[-1], control(len(states) - 1, states[-1])))
    print(f"{name}: the pendulum {'stays up' if len(states) > STEPS else 'falls over'}")
    axes.plot(plant.dt * np.arange(len(states)), np.array(states)[:, 0], style, label=name)
axes.axhline(1, color="0.5", linestyle="--", label="limit")
axes.set(xlabel="time (s)", ylabel="angle from upright (rad)", title="Controlling while learning")
axes.legend()
figure.savefig("learning_while_controlling.png", dpi=130)
