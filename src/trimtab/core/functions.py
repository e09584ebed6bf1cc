"""NumPy's and math's functions, written in the tape's operations.

Each scalar function here is called with at least one Symbol.
"""

import math
import operator
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from .errors import ModelError
from .symbols import Symbol
from .tape import Node


def _lifted(*values: Any) -> list[Symbol]:
    recorder = next(v.recorder for v in values if isinstance(v, Symbol))
    return [recorder.lift(v) for v in values]


def select(condition: Any, then: Any, otherwise: Any) -> Any:
    if isinstance(condition, Symbol):
        return condition.select(then, otherwise)
    return then if condition else otherwise


def maximum(a: Any, b: Any) -> Any:
    for one, other in ((a, b), (b, a)):
        if not isinstance(one, Symbol) and one == -math.inf:
            return other
    a, b = _lifted(a, b)
    return a.apply("max", b)


def _sign(a: Any) -> Any:
    return select(a > 0, 1.0, select(a < 0, -1.0, 0.0))


def _trunc(a: Symbol) -> Symbol:
    return _sign(a) * abs(a).apply("floor")


def _rint(a: Symbol) -> Symbol:
    up = (a + 0.5).apply("floor")
    return select(up == a + 0.5, up - up % 2, up)  # a tie goes to the even number


def _asin(a: Symbol) -> Symbol:
    return 2 * (a / (1 + (1 - a * a) ** 0.5)).apply("atan")


def _atan2(y: Any, x: Any) -> Symbol:
    y, x = _lifted(y, x)
    half_turn = select(y >= 0, math.pi, -math.pi)
    flat = (y / x).apply("atan") + select(x > 0, 0.0, half_turn)
    steep = select(y == 0, 0.0, half_turn / 2 - (x / y).apply("atan"))
    return select(abs(x) > abs(y), flat, steep)


def _hypot(*sides: Any) -> Symbol:
    return sum(side * side for side in sides) ** 0.5


def _log(a: Any, base: Any = None) -> Any:
    return np.log(a) if base is None else np.log(a) / np.log(base)


def _primitive(op: str) -> Callable[[Symbol], Symbol]:
    return lambda a: a.apply(op)


# By the name of NumPy's ufunc.
SCALAR: dict[str, Callable[..., Any]] = {
    **{op: _primitive(op) for op in ("sin", "cos", "tanh", "exp", "log", "floor")},
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "divide": operator.truediv,
    "floor_divide": operator.floordiv,
    "remainder": operator.mod,
    "fmod": lambda a, b: a - _trunc(a / b) * b,
    "power": operator.pow,
    "float_power": operator.pow,
    "negative": operator.neg,
    "positive": operator.pos,
    "conjugate": operator.pos,
    "absolute": abs,
    "fabs": abs,
    "greater": operator.gt,
    "greater_equal": operator.ge,
    "less": operator.lt,
    "less_equal": operator.le,
    "equal": operator.eq,
    "not_equal": operator.ne,
    "logical_and": lambda a, b: (a != 0) & (b != 0),
    "logical_or": lambda a, b: (a != 0) | (b != 0),
    "logical_not": operator.invert,
    "bitwise_and": operator.and_,
    "bitwise_or": operator.or_,
    "invert": operator.invert,
    "maximum": maximum,
    "minimum": lambda a, b: -maximum(-a, -b),
    "sign": _sign,
    "copysign": lambda a, b: select(b >= 0, abs(a), -abs(a)),
    "heaviside": lambda a, at_zero: select(a > 0, 1.0, select(a < 0, 0.0, at_zero)),
    "ceil": lambda a: -(-a).apply("floor"),
    "trunc": _trunc,
    "rint": _rint,
    "square": lambda a: a * a,
    "reciprocal": lambda a: 1 / a,
    "sqrt": lambda a: a**0.5,
    "cbrt": lambda a: _sign(a) * abs(a) ** (1 / 3),
    "hypot": _hypot,
    "exp2": lambda a: 2**a,
    "expm1": lambda a: a.apply("exp") - 1,
    "log1p": lambda a: (1 + a).apply("log"),
    "log2": lambda a: a.apply("log") / math.log(2),
    "log10": lambda a: a.apply("log") / math.log(10),
    "logaddexp": lambda a, b: maximum(a, b) + (1 + (-abs(a - b)).apply("exp")).apply("log"),
    "tan": lambda a: a.apply("sin") / a.apply("cos"),
    "arctan": _primitive("atan"),
    "arctan2": _atan2,
    "arcsin": _asin,
    "arccos": lambda a: math.pi / 2 - _asin(a),
    "sinh": lambda a: (a.apply("exp") - (-a).apply("exp")) / 2,
    "cosh": lambda a: (a.apply("exp") + (-a).apply("exp")) / 2,
    "arcsinh": lambda a: (a + _hypot(a, 1)).apply("log"),
    "arccosh": lambda a: (a + (a * a - 1) ** 0.5).apply("log"),
    "arctanh": lambda a: ((1 + a) / (1 - a)).apply("log") / 2,
    "expit": lambda a: (1 + (a / 2).apply("tanh")) / 2,
    **dict.fromkeys(("deg2rad", "radians"), lambda a: a * (math.pi / 180)),
    **dict.fromkeys(("rad2deg", "degrees"), lambda a: a * (180 / math.pi)),
}

# The functions of `math` that mean the same as one above.
MATH: dict[str, Callable[..., Any]] = {
    **{name: SCALAR[name] for name in SCALAR if hasattr(math, name) and name != "remainder"},
    **{"a" + name[3:]: SCALAR[name] for name in SCALAR if name.startswith("arc")},
    "pow": operator.pow,
    "log": _log,
    "fsum": sum,
}


def interpolate(a: Any, knots: Any, values: Any) -> Any:
    """np.interp, as a sum of hinges."""
    knots, values = np.asarray(knots, dtype=float), np.asarray(values, dtype=float)
    if (np.diff(knots) <= 0).any():
        raise ModelError("np.interp needs its knots strictly increasing.")
    bends = np.diff(np.diff(values) / np.diff(knots), prepend=0, append=0)
    return values[0] + sum(bend * np.maximum(a - knot, 0) for bend, knot in zip(bends, knots, strict=True))


def _minors(matrix: Any) -> tuple[tuple[int, ...], Callable[[tuple[int, ...], tuple[int, ...]], Any]]:
    """Determinants by cofactors. Elimination would add a false pole wherever a pivot is zero."""
    if matrix.ndim != 2 or matrix.shape[0] != matrix.shape[1]:
        raise ModelError(f"The matrix must be square, not of shape {matrix.shape}.")

    @cache
    def minor(rows: tuple[int, ...], columns: tuple[int, ...]) -> Any:
        if not rows:
            return 1.0
        total: Any = 0.0
        for place, column in enumerate(columns):
            entry = matrix[rows[0], column]
            if isinstance(entry, Symbol) or entry != 0:
                rest = minor(rows[1:], columns[:place] + columns[place + 1 :])
                total = total + (-1) ** place * entry * rest
        return total

    return tuple(range(len(matrix))), minor


def determinant(matrix: Any) -> Any:
    every, minor = _minors(matrix)
    return minor(every, every)


def solve(matrix: Any, right: Any) -> Any:
    if not any(isinstance(entry, Symbol) for entry in matrix.flat):
        return np.linalg.inv(np.asarray(matrix, dtype=float)) @ right
    every, minor = _minors(matrix)
    without = [every[:i] + every[i + 1 :] for i in every]
    adjugate = [[(-1) ** (i + j) * minor(without[j], without[i]) for j in every] for i in every]
    scaled, divisor = np.array(adjugate, dtype=object) @ right, minor(every, every)
    if not isinstance(divisor, Symbol):
        return scaled / divisor
    return scaled * divisor.recorder.record(Node("recip", (divisor.index,), inverts_matrix=True))
