"""Mending a network critic where the proof contradicts it.

In the certified region, the value must be under the proven bound and fall along each run. Nor may it sink
far below the simulated cost, or shrinking it would do. Each is linear in the last layer of log V, so every
counterexample is a goal inequality. The law is untouched, and the certificate with it.
"""

from dataclasses import replace
from typing import Any

import numpy as np

from ..core.arrays import Floats
from ..core.inequalities import InequalityLearner
from ..core.sampling import spread
from ..core.symbols import Recorder, Symbol, build
from ..core.tape import Tape
from ..model.evaluation import costs
from .certificate import Certificate

_STATES, _CANDIDATES = 4096, 2**17
_MARGIN = 0.002  # in log V, that R3 assumes
_FIRST_STEP = 1e-3  # of R4
_BUDGET = 1000  # corrections by each rule, since no weights may meet every inequality
_LEEWAY = 0.02  # in log V
_STEPS = 8  # over which V must fall


def repaired(certificate: Certificate) -> Certificate:
    controller = certificate.controller
    if (neurons := _last_layer(controller.critic)) is None or certificate.settling is not None:
        return certificate
    problem = controller.problem
    at_goal, everywhere = neurons(0 * problem.goal[None]), spread(problem.box, _CANDIDATES)
    # In these coordinates the shortest correction is the one that changes log V least over the box.
    _, sizes, axes = np.linalg.svd((neurons(everywhere[:_STATES]) - at_goal) / _STATES**0.5, full_matrices=False)
    basis = axes.T / (sizes + 1e-3 * sizes[0])
    features, residuals = inequalities(certificate, everywhere, lambda e: (neurons(e) - at_goal) @ basis)
    weights = basis @ correction(features, residuals)

    def body(recorder: Recorder, e: list[Symbol]) -> Any:
        exponent = recorder.linear(weights, recorder.inline(neurons, e), -float(at_goal[0] @ weights))
        return [recorder.inline(controller.critic, e)[0] * exponent.apply("exp")]

    critic = build(len(problem.goal), body) if weights.any() else controller.critic
    return replace(certificate, controller=replace(controller, critic=critic))


def _last_layer(critic: Tape) -> Tape | None:
    """The neurons that the output layer reads, if the critic is a network."""
    neurons = {i for i, node in enumerate(critic.nodes, critic.inputs) if node.op == "tanh"}
    layers = [node.args for node in critic.nodes if len(node.args) > 1 and neurons.issuperset(node.args)]
    return critic.selecting(layers[-1]) if layers else None


@np.errstate(all="ignore")
def inequalities(certificate: Certificate, candidates: Floats, features: Any) -> tuple[Floats, Floats]:
    """Rows a and numbers g such that g + a . change > 0 is wanted, at those candidate errors that are certified."""
    controller, problem = certificate.controller, certificate.controller.problem
    later = e = candidates[certificate.contains(problem.goal + candidates)][:_STATES]
    for _ in range(_STEPS):
        later = problem.error(problem.plant.advance(problem.goal + later, controller.act(later)))
    value, later_value = (np.log(controller.critic(errors)[:, 0]) for errors in (e, later))
    ceiling, floor = (
        np.log(certificate.cost_bound(problem.goal + e)),
        np.minimum(np.log(costs(controller, e).cost), value) - _LEEWAY,
    )
    rows = np.r_[-features(e), features(e), features(e) - features(later)]
    residuals = np.r_[ceiling - value, value - floor, value - later_value]
    usable = np.isfinite(residuals) & rows.any(axis=1)
    return rows[usable], residuals[usable]


def correction(features: Floats, residuals: Floats) -> Floats:
    """By R3, and if its margin proves too bold, by R4. Returns the weights that left the fewest counterexamples."""
    best, fewest = np.zeros(features.shape[1]), len(residuals) + 1
    rules: list[dict[str, Any]] = [{"rule": "R3", "margin": _MARGIN}, {"rule": "R4", "step": _FIRST_STEP}]
    for rule in rules:
        learner = InequalityLearner(best, gain_bound=1, **rule)
        for _ in range(_BUDGET):
            now = residuals + features @ learner.weights
            wrong = np.flatnonzero(now <= 0)
            if len(wrong) < fewest:
                best, fewest = learner.weights, len(wrong)
            if not fewest:
                return best
            row = wrong[np.argsort(now[wrong])[len(wrong) // 2]]  # the worst may be one that no weights can mend
            learner.update(features[row], now[row])
    return best
