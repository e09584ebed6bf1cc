"""Plants, problems, controllers, certificates and runs in a few lines, for a terminal, a notebook and the report."""

from collections.abc import Sequence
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
from ..model.running import Running
from ..model.simulation import Trajectory
from ..online.adaptive import AdaptiveController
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


def _present(lines: Facts) -> Facts:
    return {name: text for name, text in lines.items() if text}


def _each(names: Sequence[str], box: Floats) -> str:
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
    return "\n".join(equations(plant.tape, plant.states + plant.inputs + plant.parameters, sides))


def measurement(plant: Plant) -> str:
    if not (plant.measure and plant.measure.nodes):
        return ", ".join(plant.outputs) if plant.measure else ""
    return "\n".join(equations(plant.measure, plant.states, [symbol(name) for name in plant.outputs]))


def constraint_names(problem: Problem) -> list[str]:
    return [f"constraint {i}" for i, _ in enumerate(problem.constraints.outputs if problem.constraints else (), 1)]


def constraints(problem: Problem) -> str:
    if not problem.constraints:
        return ""
    lines = equations(problem.constraints, problem.plant.states, constraint_names(problem))
    return "\n".join([*lines, "each constraint is at most 0"])


def targets(problem: Problem) -> Facts:
    """The goal and the trim: numbers, or functions of the constants."""
    extension, n = problem.extension, len(problem.goal)

    def written(names: tuple[str, ...], values: Floats, part: slice) -> str:
        if not extension.moves[part].any():
            return named(names, values)
        tape = extension.targets.selecting(extension.targets.outputs[part])
        lines = equations(tape, extension.constant_names, [symbol(name) for name in names], most_terms=60)
        return "\n".join([*lines, f"mid-range: {named(names, values)}"])

    return {
        "Goal": written(problem.plant.states, problem.goal, slice(n)),
        "Trim": written(problem.plant.inputs, problem.trim, slice(n, None)),
    }


def integrals(problem: Problem) -> str:
    if not (integrators := problem.integrators):
        return ""
    return "\n".join(
        f"{problem.plant.states[i]} integral: the sum of its error{' times dt' * bool(problem.plant.dt)}, "
        f"with large errors softened, held within {-cap:.5g} to {cap:.5g}"
        for i, cap in zip(integrators.states, integrators.caps, strict=True)
    )


def observer(problem: Problem) -> str:
    plant, n = problem.plant, len(problem.goal)
    if not (problem.observer and plant.measure):
        return ""
    step, estimates = problem.observer.step, problem.extension.memory_names[-n:]
    y = plant.measure(problem.goal[None])[0]
    at_goal = np.r_[problem.goal, y, problem.trim, plant.parameter_bounds.mean(axis=1)]
    sizes = 1e-6 * (1 + np.abs(y))
    nudges = sizes[:, None] * np.eye(len(y), len(at_goal), n)
    slope = (step(at_goal + nudges) - step(at_goal - nudges)).T / (2 * sizes)
    names = estimates + plant.outputs + plant.inputs + plant.parameters
    return "\n".join(
        [
            *equations(step, names, [f"next {symbol(name)}" for name in estimates], most_terms=60),
            f"its slope in the readings y at the goal{', mid-range,' * bool(problem.schedule)} is L = {_matrix(slope)}",
            f"the first estimate is goal + {_matrix(problem.observer.first_gain)} (y - y at the goal)",
        ]
    )


def _gain(controller: Controller) -> str:
    problem = controller.problem
    text = f"K = {_matrix(controller.K)}"
    if problem.extension.remembered:
        text += f" on ({', '.join(problem.known.plant.states[: problem.known.order])})"
    if problem.schedule:
        text += f", for {named(problem.extension.constant_names, problem.extension.ranges.mean(axis=1))}"
    return text


def _box(problem: Problem) -> str:
    """What a share of the box is a share of, where that is more than the domain."""
    extension, flat = problem.extension, problem.flat
    notes = {
        "widened by the goal's travel": (flat.widths[: extension.n] > 2 * problem.x_scale).any(),
        f"also spanning {', '.join(flat.plant.states[extension.n : flat.order])}": extension.memory,
        f"averaged over the range of {' and '.join(extension.constant_names)}": problem.schedule,
    }
    return "; ".join(note for note, applies in notes.items() if applies)


def sampling(plant: Plant) -> str:
    if not plant.is_continuous:
        return "discrete" + (f", with dt = {plant.dt:g}" if plant.dt else "")
    steps = f"{plant.substeps} RK4 step{'s' * (plant.substeps != 1)}" if plant.substeps else "RK4"
    return f"every dt = {plant.dt:g}, by {steps} with the input held"


def _error(problem: Problem, x: str = "x") -> str:
    return f"e = {x} - goal" + " (wrapped)" * bool(problem.periodic)


def stage_cost(problem: Problem) -> str:
    crossed, weights = problem.N.any(), [f"R = {_weight(problem.R)}"]
    if crossed:
        weights.append(f"N = {_matrix(problem.N)}")
    if isinstance(problem.Q, Tape):
        of_state, weights = "Q(x)", weights + equations(problem.Q, problem.plant.states, ["Q(x)"])
    else:
        of_state, weights = "e'Qe", [f"Q = {_weight(problem.Q)}", *weights]
    total = f"{of_state} + v'Rv" + " + 2e'Nv" * bool(crossed)
    if integrators := problem.integrators:
        for i, weight in zip(integrators.states, integrators.weights, strict=True):
            total += f" + {weight:.5g} * {symbol(f'{problem.plant.states[i]} integral')}^2"
    return "\n".join([f"{total} a step, with {_error(problem)} and v = u - trim", *weights])


def law_equations(controller: Controller) -> str:
    problem, extension = controller.problem, controller.problem.extension
    known, x = problem.known, "estimate" if problem.observer else "x"
    errors, sides = [f"e_{name}" for name in known.plant.states], [f"law[{name}]" for name in problem.plant.inputs]
    notes = {
        f"u = clip(trim + law(e) - law(0)), with {_error(problem, x)}": True,
        "clip keeps the rate limits, then the input limits": problem.rate_bounds is not None,
        "e also holds each earlier input less the trim": extension.slots,
        "e also holds each integral": problem.integrators,
        f"e also holds {' and '.join(extension.constant_names)}, less the middle of the range, "
        "which law(0) keeps": problem.schedule,
    }
    written = equations(controller.law, errors, sides, most_terms=120)
    return "\n".join([note for note, applies in notes.items() if applies] + written)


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
            "Parameters": _each(plant.parameters, plant.parameter_bounds),
            "Model": model_equations(plant),
            "Sampling": sampling(plant),
            "Delay": f"an input acts {plant.delay} sample{'s' * (plant.delay != 1)} later" * bool(plant.delay),
            "Measured": measurement(plant),
        }
    )


def _rates(problem: Problem) -> str:
    if problem.rate_bounds is None:
        return ""
    return _each([f"{name}, per {rate_unit(problem.plant)}" for name in problem.plant.inputs], problem.rate_bounds)


def rate_unit(plant: Plant) -> str:
    return "unit of time" if plant.dt else "step"


@facts.register
def _problem(problem: Problem) -> Facts:
    states, inputs = problem.plant.states, problem.plant.inputs
    lines = facts(problem.plant) | {
        "Setpoints": _each(problem.extension.setpoints, problem.extension.ranges[len(problem.plant.parameters) :]),
        **targets(problem),
        "Cost": stage_cost(problem),
        "Limits": _each(states + inputs, np.r_[problem.x_bounds, problem.u_bounds]),
        "Rate limits": _rates(problem),
        "Constraints": constraints(problem),
        "Integrals": integrals(problem),
        "Observer": observer(problem),
    }
    if problem.periodic:
        lines["Periodic"] = ", ".join(states[i] for i in problem.periodic)
    if not np.array_equal(problem.domain, problem.x_bounds):
        lines["Domain"] = _each(states, problem.domain)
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
        "Law": law_equations(controller),
        "For": _each(problem.extension.constant_names, problem.extension.ranges),
        "Measured": measurement(problem.plant),
        "Memory": ", ".join(problem.extension.memory_names),
        **targets(problem),
        "Limits": _each(problem.plant.inputs, problem.u_bounds),
        "Rate limits": _rates(problem),
        "Gain at goal": _gain(controller),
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
        "The box": _box(problem),
        "For": _each(problem.extension.constant_names, problem.extension.ranges),
    }
    if certificate.settles_in is not None:
        lines["Settles in"] = ranges(problem.plant.states, certificate.settles_in)
        if problem.extension.moves[: len(problem.goal)].any():
            lines["Settles in"] += ", mid-range; this box moves with the goal"
    if effort.simulated_share is not None:
        lines["Simulated"] = f"about {effort.simulated_share:.1%} does"
    lines["Gain at goal"] = _gain(certificate.controller)
    if effort.integration_error is not None:
        lines["Integration"] = (
            f"{problem.plant.substeps} RK4 step{'s' * (problem.plant.substeps != 1)} a sample, "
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
