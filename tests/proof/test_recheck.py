"""True files pass, and files that were changed so that the claim is false do not."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest
from plants import box, discrete, law, linear
from typer.testing import CliRunner

import trimtab as tt
from trimtab.cli import app
from trimtab.core.tracing import trace
from trimtab.model.problem import Problem
from trimtab.proof import certify as certify_module
from trimtab.proof import recheck as recheck_module
from trimtab.proof.tree import PROVED, UNPROVED


def step(x, u):
    return 1.25 * x + u - 0.01 * np.sin(x)


@cache
def certificate(robust=False):
    uncertainty = tt.Uncertainty(per_step=0.02) if robust else None
    return tt.certify(
        law(discrete(step, x_bounds=box(5), u_bounds=box(1), uncertainty=uncertainty), lambda x: -0.7 * x)
    )


def with_problem(c, **changes):
    problem = c.controller.problem
    changed = Problem.restore(**{name: getattr(problem, name) for name in Problem.STORED} | changes)
    return replace(c, controller=replace(c.controller, problem=changed))


def with_plant(c, f):
    return with_problem(c, plant=tt.Plant.discrete(f, states=1, inputs=1))


def with_all_cells(c):
    axes, root = np.where(c.tree.axes == UNPROVED, np.int8(PROVED), c.tree.axes), np.zeros(1, np.int32)
    return replace(c, tree=replace(c.tree, axes=axes, priced=root, bounds=np.array([[1e6, 0.0]])))


def with_one_cheap_cell(c):
    bounds = c.tree.bounds.copy()
    bounds[len(bounds) // 2] *= 0.7
    return replace(c, tree=replace(c.tree, bounds=bounds))


def spike(at):
    return lambda x, u: step(x, u) + 9 * np.exp(-(((x - at) / 1e-9) ** 2))


FALSE = {
    "weights": lambda c: replace(c, controller=replace(c.controller, law=trace(lambda x: -0.26 * x, (1,), 1, "law"))),
    "unstable weights": lambda c: replace(c, controller=replace(c.controller, law=trace(np.sin, (1,), 1, "law"))),
    "plant": lambda c: with_plant(c, lambda x, u: step(x, u) + 1e-3 * x),
    "spike in a cell": lambda c: with_plant(c, spike(3.777)),
    "spike in the ellipsoid": lambda c: with_plant(c, spike(0.0123)),
    "cost": lambda c: with_problem(c, Q=np.array([[2.0]])),
    "input limits": lambda c: with_problem(c, u_bounds=np.array([[-0.99, 1]])),
    "state limits": lambda c: with_problem(c, x_bounds=np.array([[-3.0, 3]])),
    "cells": with_all_cells,
    "one bound": with_one_cheap_cell,
    "level": lambda c: replace(c, ellipsoid=c.ellipsoid._replace(level=c.ellipsoid.factor.item() ** 2 * 4.5**2)),
    "added uncertainty": lambda c: with_problem(c, uncertainty=certificate(True).controller.problem.uncertainty),
}
FALSE_NOMINAL = {
    "share": lambda c: replace(c, ellipsoid=c.ellipsoid._replace(share=1.2)),
    "whole-number box": lambda c: replace(c, tree=replace(c.tree, box=c.tree.box.astype(np.int32))),
    "drift": lambda c: with_plant(c, lambda x, u: step(x, u) + 5),
    "constant cost": lambda c: with_problem(c, Q=trace(lambda x: x[0] ** 2 + 1000, (1,), 1, "Q")),
    "no substeps": lambda c: with_problem(c, plant=replace(c.controller.problem.plant, substeps=0)),
}
FALSE_ROBUST = {
    "settles_in": lambda c: replace(c, settling=c.settling / 2),
    "uncertainty": lambda c: with_problem(
        c, uncertainty=replace(c.controller.problem.uncertainty, actuator=np.array([0.005]))
    ),
    "cells": with_all_cells,
    "reversed limits": lambda c: with_problem(c, u_bounds=np.array([[50.0, 0]])),
    "spike in the ellipsoid": FALSE["spike in the ellipsoid"],
}


def run(thing, tmp_path, *options):
    tt.save(thing, path := tmp_path / "law.trimtab")
    return CliRunner().invoke(app, ["recheck", str(path), *options])


@pytest.mark.parametrize("robust", [False, True])
def test_a_true_file_passes(robust, tmp_path):
    result = run(certificate(robust), tmp_path, "--seed", "0")
    assert result.exit_code == 0 and "The claim holds" in result.stdout and certificate(robust).claim in result.stdout


@pytest.mark.parametrize(
    ("robust", "change"),
    [pytest.param(False, change, id=name) for name, change in (FALSE | FALSE_NOMINAL).items()]
    + [pytest.param(True, change, id=f"robust {name}") for name, change in FALSE_ROBUST.items()],
)
def test_a_false_file_fails_even_without_simulations_or_samples(robust, change, tmp_path, monkeypatch):
    monkeypatch.setattr(recheck_module, "contradiction", lambda *_: None)
    monkeypatch.setattr(recheck_module, "_LEAST_WORK", 1e6)
    result = run(change(certificate(robust)), tmp_path, "--samples", "0")
    assert result.exit_code == 1 and ("cannot be confirmed" in result.stderr or "malformed" in result.stderr)


def test_a_refutation_names_a_state():
    with pytest.raises(tt.ProofError, match=r"refuted: from x1 = -?4\."):
        tt.recheck(with_all_cells(certificate()), seed=0)


@pytest.mark.parametrize("name", ["plant", "one bound", "level"])
def test_arb_alone_catches_what_the_fast_prover_would_let_through(name, monkeypatch):
    for part in ("ellipsoid", "simulate", "cells"):
        monkeypatch.setattr(recheck_module._Again, part, lambda *_: ())
    with pytest.raises(tt.ProofError):
        tt.recheck(FALSE[name](certificate()), samples="all")


def test_everything_in_arb():
    result = tt.recheck(tt.certify(certificate().controller, enough=0.05), samples="all")
    assert result.in_arb == result.cells > 10


def test_merged_cells_in_two_states_are_searched_again(monkeypatch):
    monkeypatch.setattr(certify_module, "_default_work", lambda loop: 1e6)
    monkeypatch.setattr("trimtab.proof.ledger._MOST_NUMBERS", 300)
    merged = tt.certify(tt.lqr(linear(x_bounds=box(2, 2), u_bounds=box(1))))
    assert len(merged.tree.bounds) <= 101 and tt.recheck(merged, samples=4, seed=0).in_arb == 4


def test_other_files_and_arguments_are_refused(tmp_path):
    assert "holds a Controller, not a Certificate" in run(certificate().controller, tmp_path).stderr
    with pytest.raises(tt.ProblemError, match="samples"):
        tt.recheck(certificate(), samples="some")
    with pytest.raises(tt.ProblemError, match="takes a Certificate"):
        tt.recheck("law.trimtab")


def test_a_tiny_uncertainty_leaves_room_next_to_the_goal():
    problem = discrete(lambda x, u: 1.2 * x + u, u_bounds=box(1), uncertainty=tt.Uncertainty(per_step=1e-8))
    assert tt.recheck(tt.certify(tt.lqr(problem)), samples=0).cells > 10
