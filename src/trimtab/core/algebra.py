"""Making tapes from tapes."""

from collections.abc import Callable
from typing import Any

import numpy as np

from .errors import ModelError
from .symbols import Recorder, Symbol, build
from .tape import Node, Tape


def with_last_fixed(tape: Tape, values: Any) -> Tape:
    """The tape with these constants for its last inputs."""
    return build(tape.inputs - len(values), lambda r, inputs: r.inline(tape, [*inputs, *map(r.lift, values)]))


def vector_of(symbols: Any) -> Any:
    """Symbols that NumPy can add and scale as a vector."""
    return np.array(list(symbols), dtype=object)


def clipped(value: Symbol, low: Any, high: Any) -> Symbol:
    """A limit is a symbol or a number, and may be infinite. Side by side, the two kinks are enclosed apart."""
    result = value
    for sign, limit in (1, low), (-1, high):
        if isinstance(limit, Symbol) or np.isfinite(limit):
            result = result + (sign * (sign * value).apply("max", sign * limit) - value)
    return result


def wrapped(value: Symbol, period: float) -> Symbol:
    """To within half a period of 0. A period of 0 leaves it alone."""
    return value - period * (value * (1 / period) + 0.5).apply("floor") if period else value


# The slopes of each operation in its arguments, from its value and those.
_SLOPES: dict[str, Callable[..., tuple[Any, ...]]] = {
    "mul": lambda value, a, b: (b, a),
    "square": lambda value, a: (2 * a,),
    "recip": lambda value, a: (-(value * value),),
    "sqrt": lambda value, a: (0.5 / value,),
    "root": lambda value, a: (0.5 / value,),
    "exp": lambda value, a: (value,),
    "log": lambda value, a: (1 / a,),
    "sin": lambda value, a: (a.apply("cos"),),
    "cos": lambda value, a: (-a.apply("sin"),),
    "tanh": lambda value, a: (1 - value * value,),
    "atan": lambda value, a: (1 / (1 + a * a),),
    "abs": lambda value, a: (a.apply("where", 1.0, -1.0),),
    "max": lambda value, a, b: ((first := (a - b).apply("where", 1.0, 0.0)), 1 - first),
}


def tangent(tape: Tape, index: int) -> Tape:
    """The outputs' derivatives in one input. Raises ModelError if that input may cause a jump."""

    def body(recorder: Recorder, inputs: list[Symbol]) -> Any:
        def apply(node: Node, args: list[tuple[Symbol, Symbol | None]]) -> tuple[Symbol, Symbol | None]:
            values, changes = [value for value, _ in args], [change for _, change in args]
            value = recorder.repeat(node, values)
            moved = [place for place, change in enumerate(changes) if change is not None]
            if not moved:
                return value, None
            if node.op == "linear":
                return value, recorder.linear([node.weights[i] for i in moved], [changes[i] for i in moved])  # type: ignore[misc]
            if node.op == "where" and changes[0] is None:
                return value, values[0].apply("where", *(0.0 if change is None else change for change in changes[1:]))
            if node.op not in _SLOPES:
                raise ModelError("It reaches a branch, a rounding or a table.")
            slopes = _SLOPES[node.op](value, *values)
            return value, recorder.linear([1] * len(moved), [slopes[i] * changes[i] for i in moved])

        seeds = [(symbol, recorder.lift(1.0) if i == index else None) for i, symbol in enumerate(inputs)]
        return [0.0 if change is None else change for _, change in tape.run(seeds, apply)]

    return build(tape.inputs, body)
