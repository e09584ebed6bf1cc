"""Gymnasium's Pendulum-v1 under a trimtab law and under dynamic programming, on the same seeded episodes.

python benchmarks/gymnasium_pendulum.py [--episodes N] [--seed N] [LAW ...]
"""

import argparse

import gymnasium
import numpy as np
from scipy.ndimage import map_coordinates

import trimtab as tt

DT, STEPS, MAX_RATE, MAX_TORQUE = 0.05, 200, 8.0, 2.0


def pendulum(x, u):
    """The environment's update, with g = 10 and m = l = 1: first the rate, and then the angle."""
    rate = np.clip(x[1] + (15 * np.sin(x[0]) + 3 * u[0]) * DT, -MAX_RATE, MAX_RATE)
    return [x[0] + rate * DT, rate]


problem = tt.Problem(
    tt.Plant.discrete(pendulum, states=["angle", "rate"], inputs=["torque"], dt=DT),
    Q=[1, 0.1],
    R=0.001,
    x_bounds=[(-np.pi, np.pi), (None, None)],  # the environment clips the rate, so it is not a limit to keep
    domain=[(-np.pi, np.pi), (-MAX_RATE, MAX_RATE)],
    u_bounds=(-MAX_TORQUE, MAX_TORQUE),
    periodic=["angle"],
)


def dynamic_programming(fineness):
    """The law that is greedy for the cost of 200 steps on a grid. It shares no code with trimtab.

    There are 800 * fineness angles and as many rates. The torques are those that move the rate by whole cells.
    """
    cells, reach = round(800 * fineness), round(15 * fineness)
    turn, step = 2 * np.pi / cells, 2 * MAX_RATE / cells
    angles, rates = np.arange(cells)[:, None] * turn - np.pi, np.linspace(-MAX_RATE, MAX_RATE, cells + 1)
    pushes = np.arange(-reach, reach + 1)
    efforts = (0.001 * (pushes * step / (3 * DT)) ** 2).astype(np.float32)
    margin = int(15 * DT / step) + 2
    stage = (angles**2 + 0.1 * rates**2).astype(np.float32)

    def between(low, high, share):
        return lambda table: table.take(low) * (1 - share) + table.take(high) * share

    row, column = np.indices(stage.shape)
    whole, share = np.divmod(rates * DT / turn, 1)
    turned = between(*((row + whole.astype(int) + k) % cells * (cells + 1) + column for k in (0, 1)), np.float32(share))
    whole, share = np.divmod(15 * DT * np.sin(angles) / step, 1)
    width = cells + 1 + 2 * margin
    fallen = between(*(row * width + column + margin + whole.astype(int) + k for k in (0, 1)), np.float32(share))

    value = np.zeros_like(stage)
    for _ in range(STEPS - 1):
        ahead = np.pad(turned(value), [(0, 0), (margin + reach,) * 2], mode="edge")  # the edge is the rate's clip
        best = np.full((cells, width), np.inf, np.float32)
        for rows in (slice(first, first + 16) for first in range(0, cells, 16)):  # few enough to stay in the cache
            for push, effort in zip(pushes + reach, efforts, strict=True):
                np.minimum(best[rows], ahead[rows, push : push + width] + effort, out=best[rows])
        value = stage + fallen(best)
    value, torques = np.r_[value, value[:1]], np.linspace(-MAX_TORQUE, MAX_TORQUE, 201)

    def law(x):
        angle, rate = pendulum(x.T[..., None], [torques])
        places = [(angle + np.pi) % (2 * np.pi) / turn, (rate + MAX_RATE) / step]
        costs = 0.001 * torques**2 + map_coordinates(value, places, order=1, mode="nearest")
        return torques[costs.argmin(axis=1), None]

    return law


def returns(law, episodes):
    """Of the episodes with seeds 0, 1, 2 and so on. The law sees only the observations."""
    environments = gymnasium.make_vec("Pendulum-v1", episodes, vectorization_mode="sync")
    seen, _ = environments.reset(seed=list(range(episodes)))
    total = np.zeros(episodes)
    for _ in range(STEPS):
        cos, sin, rate = seen.T.astype(float)
        seen, reward, _, ended, _ = environments.step(law(np.c_[np.arctan2(sin, cos), rate]).astype(np.float32))
        total += reward
    assert ended.all()
    return total


LAWS = {
    "dp": lambda seed: dynamic_programming(4),
    "coarser-dp": lambda seed: dynamic_programming(2),
    "solve": lambda seed: tt.solve(problem, seed=seed),
    "grid": lambda seed: tt.solve(problem, critic=tt.Grid(401), seed=seed),
    "design": lambda seed: tt.design(problem, seed=seed).controller,
    "lqr": lambda seed: tt.lqr(problem),
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("laws", nargs="*", default=["dp", "coarser-dp", "grid", "solve"], help=f"of {list(LAWS)}")
    parser.add_argument("--episodes", type=int, default=1000)
    parser.add_argument("--seed", type=int, default=0, help="of learning; the episodes are always the same")
    options, first = parser.parse_args(), None
    for name in options.laws:
        mean = returns(LAWS[name](options.seed), options.episodes).mean()
        first = first or mean
        print(f"{name}: mean return {mean:.3f}, {mean / first - 1:+.2%} in cost against {options.laws[0]}", flush=True)
