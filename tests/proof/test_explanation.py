"""A user's own law, on a plant whose true region is known."""

import numpy as np
import pytest
from matplotlib.path import Path
from plants import box, continuous, discrete, law, uniform
from scipy.integrate import solve_ivp

import trimtab as tt
from trimtab.proof import certify as certify_module


def test_the_reversed_van_der_pol_oscillator(monkeypatch):
    """Its region is the inside of the ordinary oscillator's limit cycle."""
    monkeypatch.setattr(certify_module, "_default_work", lambda loop: 4e6)
    problem = continuous(lambda x, u: [-x[1], x[0] + (x[0] ** 2 - 1) * x[1] + u[0]], 0.1, x_bounds=box(3, 3))
    certificate = tt.certify(tt.Controller.from_policy(problem, lambda x: 0.0, critic=tt.Polynomial(2)))

    times = np.linspace(60, 66.6633, 4000)  # one period
    flow = solve_ivp(lambda t, x: [x[1], (1 - x[0] ** 2) * x[1] - x[0]], (0, 67), [2, 0], t_eval=times, rtol=1e-11)
    (a, b), x = flow.y, uniform(problem, 50_000)
    area = abs(a @ np.roll(b, 1) - b @ np.roll(a, 1)) / 2
    assert Path(flow.y.T).contains_points(x[certificate.contains(x)]).all()
    assert 0.98 * area < certificate.volume < area

    assert certificate.explain([1, 1]).verdict == "certified"
    outside = certificate.explain([2.1, 0])
    assert outside.verdict == "counterexample" and "outside its limits (-3, 3)" in str(outside)
    assert outside.trajectory.violations.tolist() == [len(outside.trajectory.u)]
    edge = certificate.explain(flow.y[:, 0] * (1 - 2e-4))
    assert edge.verdict == "undecided" and np.abs(edge.trajectory.x[-1]).max() < 1


@pytest.mark.parametrize(
    ("x", "verdict", "reason"),
    [
        (1.5, "counterexample", "has not come to the goal: it is at x1 = 1.5"),
        (-1.5, "counterexample", "undefined on step 1"),
        (7, "counterexample", "at sample 0, x1 = 7"),
        (0.7, "undecided", "outside the domain"),
    ],
)
def test_each_reason(x, verdict, reason):
    def step(x, u):
        return np.where(x > 1, x, x / 2) + u + 0 * np.sqrt(x + 1)

    certificate = tt.certify(law(discrete(step, x_bounds=box(5), domain=box(0.5)), lambda x: 0 * x), seconds=1e-9)
    explanation = certificate.explain(x)
    assert explanation.verdict == verdict and reason in explanation.reason
