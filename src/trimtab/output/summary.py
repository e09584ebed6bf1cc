"""A certificate in a few lines of text."""

import numpy as np

from ..core.sampling import spread
from ..model.evaluation import costs
from ..proof.certificate import Certificate, percent, ranges

_STOPPED = {
    "finished": "ran until little was left to gain",
    "work": "reached its default budget",
    "time": "reached the time limit",
    "memory": "reached its limit on cells",
    "interrupted": "was interrupted",
}


def summary(certificate: Certificate) -> str:
    controller, effort = certificate.controller, certificate.effort
    problem = controller.problem
    lines = {
        "Proved": f"{percent(certificate.box_fraction)} of the box (volume {certificate.volume:.5g}) "
        f"{'settles' if problem.uncertainty else 'reaches the goal'} within the limits"
    }
    if certificate.settles_in is not None:
        lines["Settles in"] = ranges(problem.plant.states, certificate.settles_in)
    if effort.simulated_share is not None:
        lines["Simulated"] = f"about {effort.simulated_share:.1%} does"
    errors = spread(problem.box, 256)
    bounds = certificate.cost_bound(problem.goal + errors)
    if (proved := bounds < np.inf).any():
        ratio = np.median(bounds[proved] / costs(controller, errors[proved]).cost)
        lines["Cost bound"] = f"a median of {ratio:.2f} times the simulated cost"
    lines["Gain at goal"] = "K = " + str([[float(f"{k:.5g}") for k in row] for row in controller.K])
    if effort.integration_error is not None:
        lines["Integration"] = (
            f"{problem.plant.substeps} RK4 step{'s' * (problem.plant.substeps != 1)} a sample, "
            f"off by about {effort.integration_error:.0e} half-widths of the box at worst"
        )
    lines["Search"] = _STOPPED[effort.stopped]
    if effort.outlook is not None:
        lines["More time"] = f"ten times as long would prove about {100 * effort.outlook:.3g}% of the box"
    return "\n".join(f"{name:<12} {text}" for name, text in lines.items())
