"""A plant from SymPy's expressions, or from the equations of motion of `sympy.physics.mechanics`."""

import operator
from collections.abc import Callable, Iterator, Mapping
from functools import cache, reduce
from numbers import Real
from typing import Any

import numpy as np
from scipy.sparse.csgraph import connected_components

from ...core import functions
from ...core.arrays import vector
from ...core.errors import ModelError, ProblemError
from ...core.foreign.translation import Translation
from ...core.symbolic_numpy import array
from ..plant import Plant
from .common import extra, plant_of

sympy = extra("sympy")


def _folded(pairwise: Callable[[Any, Any], Any]) -> Callable[..., Any]:
    return lambda *args: reduce(pairwise, args)


_SAME_IN_NUMPY = "sin cos tan asin acos atan atan2 sinh cosh tanh asinh acosh atanh exp log floor sign"
# By the name of SymPy's class.
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{name: getattr(np, name) for name in _SAME_IN_NUMPY.split()},
    "Add": _folded(operator.add),
    "Mul": _folded(operator.mul),
    "Pow": np.power,
    "Mod": np.remainder,
    "Abs": np.abs,
    "Max": _folded(np.maximum),
    "Min": _folded(np.minimum),
    "Heaviside": np.heaviside,
    "ceiling": np.ceil,
    "sec": lambda a: 1 / np.cos(a),
    "csc": lambda a: 1 / np.sin(a),
    "cot": lambda a: np.cos(a) / np.sin(a),
    "StrictLessThan": np.less,
    "LessThan": np.less_equal,
    "StrictGreaterThan": np.greater,
    "GreaterThan": np.greater_equal,
    "Equality": np.equal,
    "Unequality": np.not_equal,
    "And": _folded(operator.and_),
    "Or": _folded(operator.or_),
    "Not": np.logical_not,
    "ITE": lambda test, then, otherwise: (test & then) | (np.logical_not(test) & otherwise),
    "BooleanTrue": lambda: True,
    "BooleanFalse": lambda: False,
    "ExprCondPair": lambda value, test: (value, test),
    "Piecewise": lambda *cases: reduce(
        lambda rest, case: functions.select(case[1], case[0], rest), cases[::-1], np.nan
    ),
}


def plant_from(
    equations: Any,
    states: Any,
    inputs: Any,
    constants: Mapping[Any, Any],
    mass_matrix: Any,
    continuous: bool,
    dt: float | None,
    settings: dict[str, Any],
) -> Plant:
    if hasattr(type(equations), "mass_matrix_full"):
        if states is not None or mass_matrix is not None or not continuous:
            raise ProblemError("Equations of motion are continuous, and bring their own states and mass matrix.")
        states, mass, forcing = _of_mechanics(equations)
    elif states is None:
        raise ProblemError("Pass states=, the symbols of the state in the order of the equations.")
    else:
        states, forcing = _listed(states), _matrix(_listed(equations))
        mass = sympy.eye(len(forcing)) if mass_matrix is None else _matrix(mass_matrix)
        if forcing.shape != (len(states), 1) or mass.shape != (len(states),) * 2:
            raise ProblemError(
                f"There are {len(states)} states, but {len(forcing)} equations and a mass matrix of shape {mass.shape}."
            )
    if not isinstance(constants, Mapping):
        raise ProblemError(f"constants must map symbols to numbers, not be {constants!r:.60}.")
    x_names, u_names = [_name(x) for x in states], [_name(u) for u in _listed(inputs)]
    ranges = {_name(key): value for key, value in (settings.get("parameters") or {}).items()}
    fixed = {_name(key): vector(value, 1, f"The constant {key}")[0] for key, value in constants.items()}
    if repeated := [name for name in fixed if name in x_names + u_names]:
        raise ProblemError(f"{repeated[0]} is among the constants, and is also a state or an input.")
    fixed = {name: value for name, value in fixed.items() if name not in ranges}
    f = _function(mass, forcing, [*x_names, *u_names, *ranges], fixed)
    named = {"states": x_names, "inputs": u_names} | ({"parameters": ranges} if ranges else {})
    return plant_of(f, continuous, dt, settings | named)


def _of_mechanics(system: Any) -> tuple[list[Any], Any, Any]:
    method = getattr(system, "eom_method", system)
    try:
        return [*method.q, *method.u], method.mass_matrix_full, method.forcing_full
    except (AttributeError, ValueError):
        raise ProblemError(
            "Form the equations of motion first, with kanes_equations, form_lagranges_equations or form_eoms."
        ) from None


def _listed(given: Any) -> list[Any]:
    return list(given) if isinstance(given, list | tuple | np.ndarray | sympy.MatrixBase) else [given]


def _matrix(given: Any) -> Any:
    entries = np.array(given, dtype=object, ndmin=1)
    # No strings, which SymPy would run as code.
    if entries.ndim > 2 or not all(isinstance(entry, sympy.Expr | Real) for entry in entries.flat):
        raise ProblemError(f"Expected SymPy expressions in a regular shape, not {given!r:.80}.")
    return sympy.Matrix(entries.tolist())


def _is_variable(expression: Any) -> bool:
    return isinstance(expression, sympy.Symbol | sympy.Derivative | sympy.core.function.AppliedUndef)


def _name(variable: Any) -> str:
    """q(t) is "q", and its derivative "q_dot"."""
    if isinstance(variable, str):
        return variable
    if not _is_variable(variable):
        raise ProblemError(f"Expected a SymPy symbol or its name, not {variable!r:.60}.")
    if isinstance(variable, sympy.Derivative):
        return _name(variable.expr) + "_dot" * variable.derivative_count
    if not all(isinstance(arg, sympy.Symbol) for arg in variable.args):
        raise ModelError(f"{variable} is a function with no definition. Substitute one.")
    return variable.name


def _variables(expression: Any) -> Iterator[Any]:
    if _is_variable(expression):
        yield expression
    else:
        for arg in expression.args:
            yield from _variables(arg)


def _function(mass: Any, forcing: Any, names: list[str], fixed: dict[str, float]) -> Translation:
    """The solution of mass @ rate = forcing. Rows past the state's are Lagrange multipliers."""
    plain = {name: sympy.Dummy() for name in [*names, *fixed]}
    found: dict[str, Any] = {}
    for variable in dict.fromkeys(v for entry in [*mass, *forcing] for v in _variables(entry)):
        if found.setdefault(_name(variable), variable) != variable:
            raise ModelError(f"The equations have two different symbols that are named {_name(variable)}.")
    if missing := sorted(set(found) - set(plain)):
        raise ModelError(
            f"The equations use {', '.join(missing)}. List each under inputs=, constants= or parameters=. "
            "A plant must not depend on time."
        )
    mass, forcing = (m.xreplace({variable: plain[name] for name, variable in found.items()}) for m in (mass, forcing))
    count, blocks = connected_components(np.array([[entry != 0 for entry in row] for row in mass.tolist()]))
    evaluator = cache(lambda: sympy.lambdify(list(plain.values()), [mass, forcing], "numpy", cse=True))

    def on_symbols(x: Any, u: Any, p: Any = ()) -> Any:
        value = _evaluation(dict(zip(plain.values(), [*x, *u, *p, *fixed.values()], strict=True)))
        rates = array(np.zeros(len(forcing)))
        # Block by block, so that q' = u is not multiplied and divided by the inertia's determinant.
        for rows in (np.flatnonzero(blocks == block).tolist() for block in range(count)):
            matrix = array([[value(mass[i, j]) for j in rows] for i in rows])
            rates[rows] = functions.solve(matrix, array([value(forcing[i]) for i in rows]))
        return rates[: len(x)]

    def on_numbers(x: Any, u: Any, p: Any = ()) -> Any:
        matrix, right = evaluator()(*x, *u, *p, *fixed.values())
        return np.linalg.solve(matrix, right)[: len(x)]

    return Translation(on_symbols, on_numbers)


def _evaluation(variables: dict[Any, Any]) -> Callable[[Any], Any]:
    @cache
    def value(expression: Any) -> Any:
        kind = type(expression).__name__
        if expression.is_Symbol:
            return variables[expression]
        if expression.is_Number or expression.is_NumberSymbol:
            return np.float64(expression)
        if kind not in _FUNCTIONS:
            raise ModelError(f"SymPy's {kind} cannot be recorded. Write it with the functions in docs/tools.md.")
        return _FUNCTIONS[kind](*map(value, expression.args))

    return value
