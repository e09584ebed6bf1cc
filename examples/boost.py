"""A boost converter at 20 kHz, with a current limit, an unknown load and a moving setpoint.

`python examples/boost.py` designs the law, writes firmware/boost.c, and runs that on the switching circuit.
"""

import numpy as np
from compiled import Compiled, columns, flow, quantised

import trimtab as tt

DT, SUPPLY, INDUCTANCE, CAPACITANCE, WINDING, LIMIT = 50e-6, 12.0, 470e-6, 220e-6, 0.05, 6.0
STEPS = np.array([10, 40]) / 4096  # of the converters that read the current and the voltage
STAGES = (40, 18), (40, 26), (20, 26), (20, 20)  # of the trial: the load and the setpoint


def boost(x, u, p):
    """Averaged over a period. A duty of 1 or 0 gives the circuit with its switch closed or open."""
    (current, voltage), off = x, 1 - u[0]
    rise = (SUPPLY - WINDING * current - off * voltage) / INDUCTANCE
    return np.array([rise, (off * current - voltage / p[0]) / CAPACITANCE])


def goal(setpoint, p):
    """The current that supplies the load and the winding's loss."""
    power = setpoint[0] ** 2 / p[0]
    return [2 * power / (SUPPLY + np.sqrt(SUPPLY**2 - 4 * WINDING * power)), setpoint[0]]


plant = tt.Plant.continuous(boost, dt=DT, states=["current", "voltage"], inputs=["duty"], parameters={"load": (16, 48)})
problem = tt.Problem(
    plant,
    Q=[0.2, 1],
    R=20,
    x_bounds=[(-2, LIMIT), (12, 32)],
    u_bounds=[(0.05, 0.85)],
    setpoints={"voltage": (18, 26)},
    goal=goal,
    trim=lambda setpoint, p: 1 - (SUPPLY - WINDING * goal(setpoint, p)[0]) / setpoint[0],
)


def adapting(controller):
    """The estimator is told how far a period of the circuit may be from the average, and how coarse a reading is."""
    return tt.AdaptiveController(controller, uncertainty=tt.Uncertainty(per_step=0.002, measurement=STEPS / 2))


def period(x, duty, load):
    """The pulse is centred, so a sample falls midway along the current's ripple. Also gives that ripple's top."""
    ends = [x]
    for closed, share in (0, (1 - duty) / 2), (1, duty), (0, (1 - duty) / 2):
        ends.append(flow(lambda x, closed=closed: boost(x, [closed], [load]), ends[-1], share * DT, 1))
    return ends[-1], ends[2][0]


def run(export, stages=STAGES, samples=400):
    """Prints a line for each stage. Gives the states, the readings with the setpoint, and the duties."""
    law = Compiled(export, fields=["estimate[0]", "corrections", "restarts"])
    x, rows = np.array([0.7, 18.0]), []
    law.init(quantised(x, STEPS), None, None, [stages[0][1]])
    for load, setpoint in stages:
        highest = np.zeros(2)
        for _ in range(samples):
            y = quantised(x, STEPS)
            flag, u = law.step(y, [setpoint])
            assert not flag
            rows.append((x, [*y, setpoint], u))
            x, top = period(x, u[0], load)
            highest = np.maximum(highest, [x[0], top])
        estimate, corrections, restarts = law.read()
        print(
            f"{load} ohm, {setpoint} V: ends at {x[1]:.2f} V. The current peaks at {highest[0]:.2f} A, or "
            f"{highest[1]:.2f} with ripple. Estimate {estimate:.1f} ohm; {corrections:.0f} corrections and "
            f"{restarts:.0f} restarts so far."
        )
    return columns(rows)


if __name__ == "__main__":
    certificate = tt.design(problem)
    print(certificate, certificate.claim, "That is for a law that is told the load. The C estimates it.", sep="\n")
    export = tt.export_c(adapting(certificate.controller), "firmware", name="boost")
    print(export)
    run(export)
