"""Hold a stirred tank at its unstable middle state, with an unmeasured feed temperature and a slow coolant valve.

`python examples/reactor.py` designs the law, writes firmware/reactor.c, and runs that on a finer model.
"""

import numpy as np
from compiled import Compiled, columns, flow, quantised

import trimtab as tt

DT, FEED = 0.05, 350.0  # minutes; kelvin
STEPS = np.array([1e-4, 0.01])  # of the readings


def reactor(x, u, feed=FEED):
    rate = 7.2e10 * np.exp(-8750.0 / x[1]) * x[0]
    return np.array([1.0 - x[0] - rate, feed - x[1] + 5e4 / 239.0 * rate + 5e4 / 23900.0 * (u[0] - x[1])])


plant = tt.Plant.continuous(reactor, dt=DT, states=["concentration", "temperature"], inputs=["coolant"])
problem = tt.Problem(
    plant,
    Q=[100, 0.04],
    R=0.01,
    x_bounds=[(0.3, 0.7), (340, 360)],
    u_bounds=[(280, 320)],
    goal=[1 / (1 + 7.2e10 * np.exp(-8750.0 / 350.0)), 350],
    rate_bounds=[(-60, 60)],
    integrate=["temperature"],
    # Within the limits, a feed that is 0.5 K off moves a sample by less than this per_step.
    # The other two are for the sensors, the valve and the rounding in C.
    uncertainty=tt.Uncertainty(per_step=[1e-4, 0.04], measurement=STEPS, actuator=0.05),
)


def finer(x, coolant, feed):
    """The jacket follows the valve with a lag of 0.6 seconds."""
    return np.append(reactor(x[:2], x[2:], feed), (coolant - x[2]) / 0.01)


def run(export, start=(0.51, 350.5), feeds=(350.5, 349.5, 353), samples=200):
    """Prints a line for each feed temperature. Gives the states, the readings and the coolant's temperatures."""
    law, x, rows = Compiled(export), np.r_[start, problem.trim], []
    law.init(quantised(start, STEPS), None)
    if export.region_share is not None:
        print(f"reactor_can_engage at {start}: {law.can_engage(start)}")
    for feed in feeds:
        for _ in range(samples):
            y = quantised(x[:2], STEPS)
            flag, u = law.step(y)
            assert not flag
            rows.append((x[:2], y, u))
            x = flow(lambda x, coolant=u[0], feed=feed: finer(x, coolant, feed), x, DT, 8)
        print(f"With the feed at {feed} K, it ends at {x[1]:.3f} K with the coolant at {u[0]:.2f} K.")
    x, y, u = columns(rows)
    fastest = np.abs(np.diff([problem.trim, *u], axis=0)).max() / DT
    print(f"The temperature peaks at {x[:, 1].max():.2f} K, and the valve at {fastest:.1f} K a minute.")
    return x, y, u


if __name__ == "__main__":
    certificate = tt.design(problem)
    export = tt.export_c(certificate, "firmware", name="reactor")
    print(certificate, certificate.claim, export, sep="\n")
    run(export)
