"""A CasADi Function, replayed on symbols one instruction at a time."""

from collections.abc import Callable, Sequence
from typing import Any

import casadi
import numpy as np

from .. import functions
from ..errors import ModelError
from ..symbolic_numpy import array
from ..symbols import Symbol
from .translation import Translation, as_number

_NAMES = {getattr(casadi, name): name[3:].lower() for name in dir(casadi) if name.startswith("OP_")}
_SAME_IN_NUMPY = (
    "sin cos tan asin acos atan atan2 sinh cosh tanh asinh acosh atanh exp expm1 log log1p sqrt hypot pow "
    "floor ceil fmod fabs sign copysign add"
)
_ON_NUMBERS: dict[str, Callable[..., Any]] = {
    **{name: getattr(np, name) for name in _SAME_IN_NUMPY.split()},
    "assign": np.positive,
    "sub": np.subtract,
    "mul": np.multiply,
    "div": np.divide,
    "neg": np.negative,
    "inv": np.reciprocal,
    "sq": np.square,
    "twice": lambda a: 2 * a,
    "constpow": np.power,
    "remainder": lambda a, b: a - np.rint(a / b) * b,
    "fmin": np.minimum,
    "fmax": np.maximum,
    "lt": np.less,
    "le": np.less_equal,
    "eq": np.equal,
    "ne": np.not_equal,
}
_ON_TRUTHS: dict[str, Callable[..., Any]] = {
    "not": np.logical_not,
    "and": lambda a, b: _truth(a) & _truth(b),
    "or": lambda a, b: _truth(a) | _truth(b),
    "if_else_zero": lambda test, a: functions.select(test, a, 0.0),
}


def _truth(value: Any) -> Any:
    return value if isinstance(value, Symbol) else bool(value)


def translated(function: Any, sizes: Sequence[int]) -> Translation:
    """The Function takes the vectors one by one, or stacked into one. Its outputs are stacked."""
    if not isinstance(function, casadi.Function):
        raise ModelError("It is a CasADi expression. Wrap it, as in casadi.Function('f', [x, u], [expression]).")
    if function.has_free():
        raise ModelError(f"The CasADi Function has the free variables {function.get_free()}. Substitute numbers.")
    names, order = function.name_in(), list(range(function.n_in()))
    if set(names) <= {"x", "u", "p"}:
        order.sort(key=lambda i: "xup".index(names[i]))
    taken = [function.numel_in(i) for i in order]
    if taken not in (list(sizes), [sum(sizes)]) or function.nnz_in() != sum(sizes):
        raise ModelError(f"The CasADi Function is {function}; expected dense inputs of sizes {list(sizes)}.")

    def arranged(vectors: Sequence[Any]) -> list[Any]:
        parts = np.split(np.concatenate(vectors), np.cumsum(taken)[:-1])
        return [parts[place] for place in np.argsort(order)]

    def on_numbers(*vectors: Any) -> Any:
        inputs = [casadi.DM(function.sparsity_in(i), part) for i, part in enumerate(arranged(vectors))]
        return [output.full().ravel("F") for output in function.call(inputs)]

    return Translation(lambda *vectors: [out.ravel("F") for out in _outputs(function, arranged(vectors))], on_numbers)


def _outputs(function: Any, inputs: list[Any]) -> list[Any]:
    """Dense matrices. CasADi cannot expand a linear solve, so each is cut out and done by trimtab."""
    if not function.is_a("MXFunction"):
        return _replayed(function, inputs)
    symbols = function.mx_in()
    outputs = function.call(symbols, True, False)  # inlined
    graph = casadi.Function("graph", symbols, outputs)
    steps = range(graph.n_instructions())
    solves = [graph.instruction_MX(k) for k in steps if graph.instruction_id(k) == casadi.OP_SOLVE]
    unknowns: list[Any] = []

    def values(expressions: list[Any]) -> list[Any]:
        cut = casadi.graph_substitute(expressions, solves[: len(unknowns)], unknowns) if unknowns else expressions
        return _replayed(casadi.Function("part", symbols + unknowns, cut), inputs)

    for node in solves:
        right, matrix = values([node.dep(0), node.dep(1)])
        solution = functions.solve(matrix.T if node.info()["tr"] else matrix, right)
        inputs = [*inputs, solution[*node.sparsity().get_triplet()]]
        unknowns.append(casadi.MX.sym("solution", node.sparsity()))
    return values(outputs)


def _replayed(function: Any, inputs: list[Any]) -> list[Any]:
    try:
        scalar = function.expand()
    except RuntimeError as error:
        raise ModelError(
            f"CasADi cannot expand it into scalar operations: {str(error).splitlines()[-1]}. Pass the equations "
            "themselves, with no integrator, solver or callback."
        ) from None
    outputs = [array(np.zeros(scalar.size_out(i))) for i in range(scalar.n_out())]
    places = [list(zip(*scalar.sparsity_out(i).get_triplet(), strict=True)) for i in range(scalar.n_out())]
    values: list[Any] = []
    steps: list[tuple[str, list[int]]] = []  # how each value was made, and from which others
    held: dict[int, int] = {}  # the value in each of CasADi's registers
    for k in range(scalar.n_instructions()):
        name = _NAMES[scalar.instruction_id(k)]
        read, written = scalar.instruction_input(k), scalar.instruction_output(k)
        if name == "output":
            outputs[written[0]][places[written[0]][written[1]]] = as_number(values[held[read[0]]])
            continue
        args = [] if name in ("input", "const") else [held[register] for register in read]
        if name == "input":
            value = inputs[read[0]][read[1]]
        elif name == "const":
            value = np.float64(scalar.instruction_constant(k))
        else:
            value = _applied(name, args, values, steps)
        held[written[0]] = len(values)
        values.append(value)
        steps.append((name, args))
    return outputs


def _applied(name: str, args: list[int], values: list[Any], steps: list[tuple[str, list[int]]]) -> Any:
    if name == "add" and all(steps[i][0] == "if_else_zero" for i in args):
        # This is how CasADi writes if_else. Left as two terms, branches that join would look like two jumps.
        for (test, then), (opposite, otherwise) in ([steps[i][1] for i in pair] for pair in (args, args[::-1])):
            if steps[opposite] == ("not", [test]):
                return functions.select(values[test], values[then], values[otherwise])
    if name in _ON_TRUTHS:
        return _ON_TRUTHS[name](*(values[i] for i in args))
    if name in _ON_NUMBERS:
        return _ON_NUMBERS[name](*(as_number(values[i]) for i in args))
    what = "A call of an interpolant, a solver or a callback" if name == "call" else f"CasADi's {name}"
    raise ModelError(f"{what} cannot be recorded. Write it with the functions in docs/tools.md.")
