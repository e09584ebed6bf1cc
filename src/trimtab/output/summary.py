"""Plants, problems, controllers, certificates and runs in a few lines, for a terminal, a notebook and the report."""

from functools import singledispatch
from html import escape
from typing import Any

import numpy as np

from ..core.arrays import named
from ..model.controller import Controller
from ..model.plant import Plant
from ..model.problem import Problem
from ..model.running import Running
from ..model.simulation import Trajectory
from ..online.adaptive import AdaptiveController
from ..proof.certificate import Certificate, percent, ranges
from . import wording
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


def _present(lines: Facts) -> Facts:
    return {name: text for name, text in lines.items() if text}


@singledispatch
def facts(thing: Any) -> Facts:
    """What the thing holds. It runs no simulation, so it is quick."""
    raise TypeError(thing)


@facts.register
def _plant(plant: Plant) -> Facts:
    return _present(
        {
            "States": ", ".join(plant.states),
            "Inputs": ", ".join(plant.inputs),
            "Parameters": wording.each_range(plant.parameters, plant.parameter_bounds),
            "Model": wording.model_equations(plant),
            "Sampling": wording.sampling(plant),
            "Delay": wording.delay(plant),
            "Measured": wording.measurement(plant),
        }
    )


@facts.register
def _problem(problem: Problem) -> Facts:
    states, inputs = problem.plant.states, problem.plant.inputs
    lines = facts(problem.plant) | {
        "Setpoints": wording.each_range(
            problem.extension.setpoints, problem.extension.ranges[len(problem.plant.parameters) :]
        ),
        **wording.targets(problem),
        "Cost": wording.stage_cost(problem),
        "Limits": wording.each_range(states + inputs, np.r_[problem.x_bounds, problem.u_bounds]),
        "Rate limits": wording.rate_limits(problem),
        "Constraints": wording.constraints(problem),
        "Integrals": wording.integrals(problem),
        "Observer": wording.observer(problem),
    }
    if problem.periodic:
        lines["Periodic"] = ", ".join(states[i] for i in problem.periodic)
    if not np.array_equal(problem.domain, problem.x_bounds):
        lines["Domain"] = wording.each_range(states, problem.domain)
    if bounds := problem.uncertainty:
        lines["Uncertainty"] = (
            f"each step: {named(states, bounds.per_step)}\n"
            f"each reading: {named(problem.plant.outputs, bounds.measurement)}\n"
            f"each input: {named(inputs, bounds.actuator)}"
        )
    return _present(lines)


@facts.register
def _controller(controller: Controller) -> Facts:
    problem = controller.problem
    lines = {
        "Law": wording.law_equations(controller),
        "For": wording.each_range(problem.extension.constant_names, problem.extension.ranges),
        "Measured": wording.measurement(problem.plant),
        "Memory": ", ".join(problem.extension.memory_names),
        **wording.targets(problem),
        "Limits": wording.each_range(problem.plant.inputs, problem.u_bounds),
        "Rate limits": wording.rate_limits(problem),
        "Gain at goal": wording.gain(controller),
        "Iterates": str(len(controller.history) or ""),
    }
    return _present(lines)


@facts.register
def _running(running: Running) -> Facts:
    return {"Memory": named(running.controller.problem.extension.memory_names, running.memory) or "none"}


@facts.register
def _adaptive(adaptive: AdaptiveController) -> Facts:
    plant, fallback = adaptive.controller.problem.plant, adaptive.fallback
    lines = {
        "Estimate": named(plant.parameters, adaptive.estimate),
        "Still fit": ranges(plant.parameters, adaptive.feasible),
        "Corrections": str(adaptive.corrections),
        "Tolerance": named(plant.states, adaptive.tolerance),
        "Skipped": f"{adaptive.skipped} of the steps taught nothing" * bool(adaptive.skipped),
        "Restarts": f"{adaptive.restarts}, when no parameters fitted any more" * bool(adaptive.restarts),
        "Memory": named(adaptive.controller.problem.extension.memory_names, adaptive.memory),
        "Fallback": f"has acted on {adaptive.overruled} of the steps" if fallback else "none, so a limit may be broken",
    }
    return _present(lines)


@facts.register
def _certificate(certificate: Certificate) -> Facts:
    problem, effort = certificate.controller.problem, certificate.effort
    lines = {
        "Proved": f"{percent(certificate.box_fraction)} of the box (volume {certificate.volume:.5g}) "
        f"{'reaches the goal' if certificate.settling is None else 'settles'} within the limits",
        "The box": wording.box_notes(problem),
        "For": wording.each_range(problem.extension.constant_names, problem.extension.ranges),
    }
    if certificate.settles_in is not None:
        lines["Settles in"] = ranges(problem.plant.states, certificate.settles_in)
        if problem.extension.moves[: len(problem.goal)].any():
            lines["Settles in"] += ", mid-range; this box moves with the goal"
    if effort.simulated_share is not None:
        lines["Simulated"] = f"about {effort.simulated_share:.1%} does"
    lines["Gain at goal"] = wording.gain(certificate.controller)
    if effort.integration_error is not None:
        lines["Integration"] = (
            f"{wording.rk4_steps(problem.plant)} a sample, "
            f"off by about {effort.integration_error:.0e} half-widths of the box at worst"
        )
    lines["Search"] = _STOPPED[effort.stopped]
    if effort.outlook is not None:
        lines["More time"] = f"ten times as long would prove about {100 * effort.outlook:.3g}% of the box"
    return _present(lines)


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
