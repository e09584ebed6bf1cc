"""Plants, problems, controllers, certificates and runs in a few lines, for a terminal, a notebook and the report."""

from functools import singledispatch
from html import escape
from typing import Any

import numpy as np

from ..core.arrays import Floats, named
from ..core.formulas import equations, symbol
from ..core.tape import Tape
from ..model.controller import Controller
from ..model.plant import Plant
from ..model.problem import Problem
from ..model.simulation import Trajectory
from ..proof.certificate import Certificate, percent, ranges
from .trials import Trials

Facts = dict[str, str]  # a text may have several lines

_STOPPED = {
    "finished": "ran until little was left to gain",
    "work": "reached its default budget",
    "time": "reached the time limit",
    "memory": "reached its limit on cells",
    "interrupted": "was interrupted",
}


def as_text(thing: Any) -> str:
    return f"{type(thing).__name__}\n{_aligned(facts(thing), '  ')}"


def as_html(thing: Any) -> str:
    cell = 'style="text-align: left; vertical-align: top; white-space: pre-wrap"'
    # Notebooks typeset what stands between dollar signs, but not inside <code>.
    rows = (
        f"<tr><th {cell}>{name}</th><td {cell}><code>{escape(text)}</code></td></tr>"
        for name, text in facts(thing).items()
    )
    return f"<table><caption {cell}>{type(thing).__name__}</caption>{''.join(rows)}</table>"


def summary(certificate: Certificate) -> str:
    """What the command prints. Unlike `facts`, it simulates."""
    lines = facts(certificate)
    if len(ratios := Trials(certificate).ratios):
        lines["Cost bound"] = f"a median of {np.median(ratios):.2f} times the simulated cost"
    return _aligned(lines)


def _aligned(lines: Facts, indent: str = "") -> str:
    return "\n".join(
        f"{indent}{'' if i else name:<12} {line}"
        for name, text in lines.items()
        for i, line in enumerate(text.split("\n"))
    )


def limits(bounds: Floats) -> str:
    """One variable's (low, high)."""
    low, high = bounds
    if np.isfinite(bounds).all():
        return f"{low:g} to {high:g}"
    return f"at least {low:g}" if np.isfinite(low) else f"at most {high:g}" if np.isfinite(high) else "none"


def _each(names: tuple[str, ...], box: Floats) -> str:
    return "\n".join(f"{name}: {limits(bounds)}" for name, bounds in zip(names, box, strict=True))


def _matrix(matrix: Floats) -> str:
    rows = [", ".join(f"{entry + 0.0:.5g}" for entry in row) for row in matrix]
    return "[" + ", ".join(f"[{row}]" for row in rows) + "]"


def _weight(matrix: Floats) -> str:
    diagonal = matrix.diagonal()
    if np.array_equal(matrix, np.diag(diagonal)):
        return f"diag({', '.join(f'{entry:.5g}' for entry in diagonal)})"
    return _matrix(matrix)


def model_equations(plant: Plant) -> str:
    left = "d({})/dt" if plant.is_continuous else "next {}"
    sides = [left.format(symbol(name)) for name in plant.states]
    return "\n".join(equations(plant.tape, plant.states + plant.inputs, sides))


def sampling(plant: Plant) -> str:
    if not plant.is_continuous:
        return "discrete" + (f", with dt = {plant.dt:g}" if plant.dt else "")
    steps = f"{plant.substeps} RK4 step{'s' * (plant.substeps != 1)}" if plant.substeps else "RK4"
    return f"every dt = {plant.dt:g}, by {steps} with the input held"


def _error(problem: Problem) -> str:
    return "e = x - goal" + " (wrapped)" * bool(problem.periodic)


def stage_cost(problem: Problem) -> str:
    crossed, weights = problem.N.any(), [f"R = {_weight(problem.R)}"]
    if crossed:
        weights.append(f"N = {_matrix(problem.N)}")
    if isinstance(problem.Q, Tape):
        of_state, weights = "Q(x)", weights + equations(problem.Q, problem.plant.states, ["Q(x)"])
    else:
        of_state, weights = "e'Qe", [f"Q = {_weight(problem.Q)}", *weights]
    total = f"{of_state} + v'Rv" + " + 2e'Nv" * bool(crossed)
    return "\n".join([f"{total} a step, with {_error(problem)} and v = u - trim", *weights])


def law_equations(controller: Controller) -> str:
    plant = controller.problem.plant
    errors, sides = [f"e_{name}" for name in plant.states], [f"law[{name}]" for name in plant.inputs]
    written = equations(controller.law, errors, sides, most_terms=120)
    return "\n".join([f"u = clip(trim + law(e) - law(0)), with {_error(controller.problem)}", *written])


@singledispatch
def facts(thing: Any) -> Facts:
    """What the thing holds. It runs no simulation, so it is quick."""
    raise TypeError(thing)


@facts.register
def _plant(plant: Plant) -> Facts:
    return {
        "States": ", ".join(plant.states),
        "Inputs": ", ".join(plant.inputs),
        "Model": model_equations(plant),
        "Sampling": sampling(plant),
    }


@facts.register
def _problem(problem: Problem) -> Facts:
    states, inputs = problem.plant.states, problem.plant.inputs
    lines = facts(problem.plant) | {
        "Goal": named(states, problem.goal),
        "Trim": named(inputs, problem.trim),
        "Cost": stage_cost(problem),
        "Limits": _each(states + inputs, np.r_[problem.x_bounds, problem.u_bounds]),
    }
    if problem.periodic:
        lines["Periodic"] = ", ".join(states[i] for i in problem.periodic)
    if not np.array_equal(problem.domain, problem.x_bounds):
        lines["Domain"] = _each(states, problem.domain)
    if bounds := problem.uncertainty:
        lines["Uncertainty"] = (
            f"each step: {named(states, bounds.per_step)}\neach reading: {named(states, bounds.measurement)}\n"
            f"each input: {named(inputs, bounds.actuator)}"
        )
    return lines


@facts.register
def _controller(controller: Controller) -> Facts:
    problem = controller.problem
    lines = {
        "Law": law_equations(controller),
        "Goal": named(problem.plant.states, problem.goal),
        "Trim": named(problem.plant.inputs, problem.trim),
        "Limits": _each(problem.plant.inputs, problem.u_bounds),
        "Gain at goal": f"K = {_matrix(controller.K)}",
    }
    return lines | ({"Iterates": str(len(controller.history))} if controller.history else {})


@facts.register
def _certificate(certificate: Certificate) -> Facts:
    problem, effort = certificate.controller.problem, certificate.effort
    lines = {
        "Proved": f"{percent(certificate.box_fraction)} of the box (volume {certificate.volume:.5g}) "
        f"{'settles' if problem.uncertainty else 'reaches the goal'} within the limits"
    }
    if certificate.settles_in is not None:
        lines["Settles in"] = ranges(problem.plant.states, certificate.settles_in)
    if effort.simulated_share is not None:
        lines["Simulated"] = f"about {effort.simulated_share:.1%} does"
    lines["Gain at goal"] = f"K = {_matrix(certificate.controller.K)}"
    if effort.integration_error is not None:
        lines["Integration"] = (
            f"{problem.plant.substeps} RK4 step{'s' * (problem.plant.substeps != 1)} a sample, "
            f"off by about {effort.integration_error:.0e} half-widths of the box at worst"
        )
    lines["Search"] = _STOPPED[effort.stopped]
    if effort.outlook is not None:
        lines["More time"] = f"ten times as long would prove about {100 * effort.outlook:.3g}% of the box"
    return lines


@facts.register
def _trajectory(run: Trajectory) -> Facts:
    plant, broken = run.problem.plant, run.violations
    return {
        "Steps": f"{len(run.u)}" + (f", until time {run.t[-1]:g}" if plant.dt else ""),
        "From": named(plant.states, run.x[0]),
        "To": named(plant.states, run.x[-1]),
        "Cost": f"{run.cost:.6g}",
        "Limits": f"broken at {len(broken)} of the samples, first at sample {broken[0]}" if len(broken) else "kept",
    }
