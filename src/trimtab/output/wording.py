"""The parts of a plant, a problem and a law as text, which printing, the plots and the report share."""

from collections.abc import Sequence

import numpy as np

from ..core.arrays import Floats, named
from ..core.formulas import equations, symbol
from ..core.tape import Tape
from ..model.controller import Controller
from ..model.plant import Plant
from ..model.problem import Problem


def limits(bounds: Floats) -> str:
    """One variable's (low, high)."""
    low, high = bounds
    if np.isfinite(bounds).all():
        return f"{low:g} to {high:g}"
    return f"at least {low:g}" if np.isfinite(low) else f"at most {high:g}" if np.isfinite(high) else "none"


def each_range(names: Sequence[str], box: Floats) -> str:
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


def targets(problem: Problem) -> dict[str, str]:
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


def gain(controller: Controller) -> str:
    problem = controller.problem
    text = f"K = {_matrix(controller.K)}"
    if problem.extension.remembered:
        text += f" on ({', '.join(problem.known.plant.states[: problem.known.order])})"
    if problem.schedule:
        text += f", for {named(problem.extension.constant_names, problem.extension.ranges.mean(axis=1))}"
    return text


def box_notes(problem: Problem) -> str:
    """What a share of the box is a share of, where that is more than the domain."""
    extension, flat = problem.extension, problem.flat
    notes = {
        "widened by the goal's travel": (flat.widths[: extension.n] > 2 * problem.x_scale).any(),
        f"also spanning {', '.join(flat.plant.states[extension.n : flat.order])}": extension.memory,
        f"averaged over the range of {' and '.join(extension.constant_names)}": problem.schedule,
    }
    return "; ".join(note for note, applies in notes.items() if applies)


def rk4_steps(plant: Plant) -> str:
    return f"{plant.substeps} RK4 step{'s' * (plant.substeps != 1)}" if plant.substeps else "RK4"


def delay(plant: Plant) -> str:
    return f"an input acts {plant.delay} sample{'s' * (plant.delay != 1)} later" * bool(plant.delay)


def sampling(plant: Plant) -> str:
    if not plant.is_continuous:
        return "discrete" + (f", with dt = {plant.dt:g}" if plant.dt else "")
    return f"every dt = {plant.dt:g}, by {rk4_steps(plant)} with the input held"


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


def rate_limits(problem: Problem) -> str:
    if problem.rate_bounds is None:
        return ""
    return each_range([f"{name}, per {rate_unit(problem.plant)}" for name in problem.plant.inputs], problem.rate_bounds)


def rate_unit(plant: Plant) -> str:
    return "unit of time" if plant.dt else "step"
