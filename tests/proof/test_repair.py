from dataclasses import replace

import numpy as np
from plants import EXACT, law

import trimtab as tt
from trimtab.core.symbols import build
from trimtab.proof.repair import correction, repaired


def test_a_critic_that_the_proof_contradicts_is_mended():
    """The true value is 2 x^2. This critic has a bump that is above the bound, and that rises along runs."""
    exact = EXACT["saturation"]

    def critic(recorder, e):
        neurons = [n.apply("tanh") for n in recorder.layer([[2.0], [2.0], [0.5]], e, [-3, -5, 0])]
        return [2 * e[0] * e[0] * recorder.linear([0.8, -0.8, 0], neurons, -0.004).apply("exp")]

    before = tt.certify(replace(law(exact.problem(), exact.law), critic=build(1, critic)))
    after, x = repaired(before), np.linspace(-3.9, 3.9, 1000)[:, None]
    assert (before.controller.value(x) > before.cost_bound(x)).mean() > 0.2
    assert (after.controller.value(x) > after.cost_bound(x)).mean() < 0.005
    assert (after.controller.value(x) > 0.97 * exact.value(x.T)).all()
    assert after.controller.law is before.controller.law and after.tree is before.tree


def test_corrections_end_where_a_solution_has_a_margin():
    random = np.random.default_rng(0)
    features, solution = random.normal(size=(3000, 5)), random.normal(size=5)
    residuals = random.uniform(0.05, 1, 3000) - features @ solution
    assert (residuals + features @ correction(features, residuals) > 0).all()
