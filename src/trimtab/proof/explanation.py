"""Why a state is in a certificate's region, or is not."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from ..core.arrays import Floats, named
from ..core.sampling import within
from ..model.evaluation import settling_steps
from ..model.rollout import run_home
from ..model.simulation import Trajectory, simulate

if TYPE_CHECKING:
    from .certificate import Certificate


@dataclass(frozen=True, eq=False, repr=False)
class Explanation:
    """Only "certified" is a proof. The other verdicts come from one undisturbed simulation, which is `trajectory`."""

    verdict: str  # "certified", "counterexample" or "undecided"
    reason: str
    trajectory: Trajectory

    def __repr__(self) -> str:
        return f"{self.verdict.capitalize()}: {self.reason}"


def explain(certificate: Certificate, x: Floats) -> Explanation:
    controller, target = certificate.controller, certificate.ellipsoid
    problem, names = controller.problem, controller.problem.plant.states
    patience = 4 * (certificate.effort.longest_run + settling_steps(controller))
    runs = run_home(controller, problem.error(x[None]), lambda e: target.cost_bound(e, 0 * e) < np.inf, patience)
    steps, last = int(runs.steps[0]), runs.last[0]
    run = simulate(controller, x, steps)
    if (bound := certificate.cost_bound(x)) < np.inf:
        return Explanation("certified", f"the claim holds from here, at a cost of at most {bound:.5g}.", run)
    if not np.isfinite(last).all():
        return Explanation("counterexample", f"the plant or the law is undefined on step {steps}.", run)
    if not within(last, problem.limits):
        i = int(((last < problem.limits[:, 0]) | (last > problem.limits[:, 1])).argmax())
        low, high = problem.x_bounds[i]
        reason = f"at sample {steps}, {names[i]} = {run.x[-1, i]:.5g} is outside its limits ({low:g}, {high:g})."
        return Explanation("counterexample", reason, run)
    if not problem.allows(last[None])[0]:
        reason = f"at sample {steps} it breaks a constraint or a limit, at {named(names, run.x[-1])}."
        return Explanation("counterexample", reason, run)
    if not runs.home[0]:
        reason = (
            f"after {steps} samples, far longer than any proven run takes, it has not come to the goal: "
            f"it is at {named(names, run.x[-1])}."
        )
        return Explanation("counterexample", reason, run)
    if not within(problem.error(x), problem.box):
        why = "it is outside the domain, where nothing is searched"
    elif problem.uncertainty:
        why = "some disturbance may stop it, or the search did not get this far"
    else:
        why = "the search did not prove it. It may be near the region's edge, or need more seconds"
    return Explanation("undecided", f"a simulation comes home in {steps} samples, but {why}.", run)
