"""A JAX function: its jaxpr, in float64, interpreted on arrays of symbols.

What does not depend on the arguments is left to JAX, and enters the tape as exactly the number that it gives.
"""

import inspect
import math
from collections.abc import Callable, Sequence
from functools import reduce
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import ClosedJaxpr

from .. import functions
from ..errors import ModelError
from ..symbolic_numpy import array, call, is_symbolic, objects
from ..symbols import Symbol
from ..xla import compiled
from .translation import Translation, as_number, comes_from

_SAME_IN_NUMPY = (
    "sin cos tan asin acos atan atan2 sinh cosh tanh asinh acosh atanh exp exp2 expm1 log log1p sqrt cbrt pow "
    "square floor ceil abs sign"
)
_ELEMENTWISE: dict[str, Callable[..., Any]] = {
    **{name: getattr(np, name) for name in _SAME_IN_NUMPY.split()},
    "add": np.add,
    "add_any": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "div": np.divide,
    "rem": np.fmod,
    "neg": np.negative,
    "max": np.maximum,
    "min": np.minimum,
    "clamp": lambda low, a, high: np.minimum(np.maximum(a, low), high),
    "rsqrt": lambda a: 1 / np.sqrt(a),
    "logistic": lambda a: (1 + np.tanh(a / 2)) / 2,
    "lt": np.less,
    "le": np.less_equal,
    "gt": np.greater,
    "ge": np.greater_equal,
    "eq": np.equal,
    "ne": np.not_equal,
    "is_finite": lambda a: 0.0 * a + 1 > 0,  # true, or as undefined as its argument
}
_LOGICAL: dict[str, Callable[..., Any]] = {
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "not": np.invert,
    "xor": lambda a, b: np.bitwise_and(np.bitwise_or(a, b), np.invert(np.bitwise_and(a, b))),
}
_LOGICAL |= {"ne": _LOGICAL["xor"], "eq": lambda a, b: np.invert(_LOGICAL["xor"](a, b))}
_REDUCTIONS: dict[str, np.ufunc] = {
    "sum": np.add,
    "prod": np.multiply,
    "max": np.maximum,
    "min": np.minimum,
    "and": np.bitwise_and,
    "or": np.bitwise_or,
}

# The commonest ways to move entries about, in NumPy, since JAX compiles each one that it is asked for.
_QUICK_MOVES: dict[str, Callable[..., Any]] = {
    "squeeze": lambda a, dimensions: a.squeeze(dimensions),
    "transpose": lambda a, permutation: a.transpose(permutation),
    "concatenate": lambda *parts, dimension: np.concatenate(parts, dimension),
    "slice": lambda a, start_indices, limit_indices, strides: a[
        *map(slice, start_indices, limit_indices, strides or [1] * a.ndim)
    ],
    "broadcast_in_dim": lambda a, shape, broadcast_dimensions, **_: np.broadcast_to(
        np.expand_dims(a, [i for i in range(len(shape)) if i not in broadcast_dimensions]), shape
    ),
}
# The other ways, and which of their arguments hold the entries. The rest are indexes.
_MOVES = {
    **dict.fromkeys(("copy", "pad", "reshape", "rev", "split", "stack", "tile", "unstack"), slice(None)),
    **dict.fromkeys(("dynamic_slice", "gather"), slice(1)),
    "dynamic_update_slice": slice(2),
    "scatter": slice(0, 3, 2),
}
_CALLS = {"jit": "jaxpr", "remat2": "jaxpr"} | dict.fromkeys(
    ("closed_call", "custom_jvp_call", "custom_vjp_call"), "call_jaxpr"
)

# JAX's own functions whose code pivots, searches, or has kinks that the function has not. By name and argument count.
_REWRITTEN: dict[tuple[str, int], Callable[..., Any]] = {
    ("solve", 2): functions.solve,
    ("inv", 1): lambda a: call(np.linalg.inv, a),
    ("det", 1): functions.determinant,
    ("_det", 1): functions.determinant,
    ("_interp", 3): lambda x, knots, values: call(np.interp, x, knots, values),
    ("remainder", 2): np.remainder,
    ("floor_divide", 2): np.floor_divide,
    ("hypot", 2): np.hypot,
    ("logaddexp", 2): np.logaddexp,
    ("softplus", 1): lambda a: call(np.where, a > 20, a + np.log1p(np.exp(-a)), np.log1p(np.exp(a))),
}


def translated(function: Any, sizes: Sequence[int]) -> Translation:
    """An Equinox module of one vector, such as an MLP, takes the vectors stacked."""
    stacks = comes_from(function, "equinox") and _required_arguments(function) == 1

    def flat(*vectors: Any) -> list[Any]:
        result = function(jnp.concatenate(vectors)) if stacks else function(*vectors)
        # Only sequences are opened: a dictionary's entries would come out sorted by key.
        return list(map(jnp.asarray, jax.tree.leaves(result, lambda node: not isinstance(node, list | tuple))))

    def on_symbols(*vectors: Any) -> list[Any]:
        with jax.enable_x64(True):
            return _Interpreter().run(jaxpr, list(vectors))

    with jax.enable_x64(True):
        jaxpr = jax.make_jaxpr(flat)(*(np.zeros(size) for size in sizes))
    evaluate = compiled(flat)
    return Translation(on_symbols, lambda *vectors: [np.asarray(leaf) for leaf in evaluate(*vectors)])


def _required_arguments(function: Any) -> int:
    parameters = inspect.signature(function).parameters.values()
    return sum(p.default is p.empty and p.kind <= p.POSITIONAL_OR_KEYWORD for p in parameters)


def _entries(value: Any) -> Any:
    """An array of symbols and Python's own numbers, which hold a float32 exactly."""
    value = np.asarray(objects(value) if isinstance(value, Symbol) else value)
    return array(value if value.dtype in (object, bool) else value.astype(float))


class _Interpreter:
    """A value is a plain array or, if any of it depends on the arguments, an array of symbols and numbers."""

    def __init__(self) -> None:
        self.sums: dict[int, tuple[Any, Any]] = {}  # the weights and terms of each entry of a matrix product

    def run(self, program: Any, args: list[Any]) -> list[Any]:
        jaxpr, constants = (program.jaxpr, program.consts) if isinstance(program, ClosedJaxpr) else (program, [])
        values = dict(zip([*jaxpr.constvars, *jaxpr.invars], [*constants, *args], strict=True))

        def read(variables: Any) -> list[Any]:
            return [np.asarray(v.val, v.aval.dtype) if hasattr(v, "val") else values[v] for v in variables]

        for step in jaxpr.eqns:
            results = self.apply(step, read(step.invars))
            for variable, result in zip(step.outvars, results if isinstance(results, list) else [results], strict=True):
                if is_symbolic(result):
                    values[variable] = _entries(result).reshape(variable.aval.shape)
                else:
                    values[variable] = np.asarray(result).astype(variable.aval.dtype)
        return [value if is_symbolic(value) else np.asarray(value) for value in read(jaxpr.outvars)]

    def apply(self, step: Any, args: list[Any]) -> Any:
        name, params = step.primitive.name, step.params
        if any(jax.dtypes.issubdtype(v.aval.dtype, jax.dtypes.prng_key) for v in [*step.invars, *step.outvars]):
            raise ModelError("It draws random numbers. Put a network in inference mode.")
        if name in _CALLS:
            return self.call(params[_CALLS[name]], args)
        if name == "scan":
            return self.scan(args, **params)
        if name in _QUICK_MOVES:
            return _QUICK_MOVES[name](*(objects(_entries(arg)) for arg in args), **params)
        if not is_symbolic(args) and name == "convert_element_type":
            return args[0]  # `run` converts it
        if not is_symbolic(args):
            return step.primitive.bind(*args, **params)
        if name in _MOVES:
            return _moved(step, args)
        if name == "scatter-add":
            return _added_at(step, *args)
        if name == "cond":
            branches = [self.run(branch, args[1:]) for branch in params["branches"]]
            return [_chosen(args[0], [_entries(case) for case in cases]) for cases in zip(*branches, strict=True)]
        return self.arithmetic(step, [_entries(arg) for arg in args])

    def arithmetic(self, step: Any, args: list[Any]) -> Any:
        name, params, kind = step.primitive.name, step.params, step.invars[0].aval.dtype
        if name == "select_n":
            return call(np.where, args[0], args[2], args[1]) if kind == np.bool_ else _chosen(args[0], args[1:])
        if name == "convert_element_type":
            return _converted(args[0], kind, params["new_dtype"])
        if name in ("eq", "ne") and step.invars[0] is step.invars[1]:
            defined = _ELEMENTWISE["is_finite"](args[0])  # a test for NaN
            return defined if name == "eq" else np.invert(defined)
        if name in _LOGICAL and kind == np.bool_:
            return _LOGICAL[name](*args)
        if name == "add":
            return np.frompyfunc(self.add, 2, 1)(*map(objects, args))
        if name in _ELEMENTWISE and not (name == "div" and jnp.issubdtype(kind, jnp.integer)):
            return _ELEMENTWISE[name](*args)
        if name == "integer_pow":
            return np.power(args[0], params["y"])
        if name == "round" and params["rounding_method"] == jax.lax.RoundingMethod.TO_NEAREST_EVEN:
            return np.rint(args[0])
        if name == "stop_gradient":
            return args[0]
        if name == "dot_general":
            return self.product(*args, *params["dimension_numbers"])
        if name.startswith("reduce_") and (pairwise := _REDUCTIONS.get(name.removeprefix("reduce_"))):
            return reduce(lambda a, axis: _entries(pairwise.reduce(a, axis)), sorted(params["axes"])[::-1], args[0])
        if name == "argmax" and kind == np.bool_:  # as in jnp.select
            tests = np.moveaxis(objects(args[0]), params["axes"][0], 0)
            return call(np.select, [_entries(test) for test in tests], range(len(tests)))
        if name == "cumsum" and not params["reverse"]:
            return np.add.accumulate(args[0], params["axis"])
        raise ModelError(f"JAX's {name} cannot be recorded. Write it with the functions in docs/tools.md.")

    def call(self, program: Any, args: list[Any]) -> Any:
        source = (program.jaxpr if isinstance(program, ClosedJaxpr) else program).debug_info
        rewritten = _REWRITTEN.get((source.func_name, len(args)))
        if rewritten and is_symbolic(args) and Path(source.func_filename or "").is_relative_to(jax.__path__[0]):
            return _entries(rewritten(*map(_entries, args)))
        return self.run(program, args)

    def scan(self, args: Any, jaxpr: Any, length: int, num_consts: int, num_carry: int, reverse: bool, **_: Any) -> Any:
        constants, carried = args[:num_consts], args[num_consts : num_consts + num_carry]
        rows = {}
        for k in range(length)[:: -1 if reverse else 1]:
            results = self.run(jaxpr, [*constants, *carried, *(a[k, ...] for a in args[num_consts + num_carry :])])
            carried, rows[k] = results[:num_carry], results[num_carry:]
        columns = zip(*(rows[k] for k in range(length)), strict=True)
        return [*carried, *(np.stack([_entries(row) for row in column]) for column in columns)]

    def product(self, a: Any, b: Any, summed: Any, batched: Any) -> Any:
        def matrices(value: Any, over: Sequence[int], batch: Sequence[int]) -> Any:
            """Shape (batch, free, summed)."""
            axes = [list(batch), [i for i in range(value.ndim) if i not in (*over, *batch)], list(over)]
            shape = [math.prod(value.shape[i] for i in group) for group in axes]
            return objects(value).transpose([i for group in axes for i in group]).reshape(shape)

        pairs = zip(matrices(a, summed[0], batched[0]), matrices(b, summed[1], batched[1]), strict=True)
        return array([self.dot(row, column) for rows, columns in pairs for row in rows for column in columns])

    def dot(self, row: Any, column: Any) -> Any:
        for weights, terms in (row, column), (column, row):
            if is_symbolic(terms) and not is_symbolic(weights) and np.isfinite(weights.astype(float)).all():
                total = next(term for term in terms if isinstance(term, Symbol)).recorder.linear(weights, terms)
                self.sums[total.index] = weights, terms
                return total
        return sum(a * b for a, b in zip(row, column, strict=True))

    def add(self, a: Any, b: Any) -> Any:
        """A bias joins the sum that it follows, so that a neuron is one operation."""
        for total, bias in (a, b), (b, a):
            if isinstance(total, Symbol) and total.index in self.sums and type(bias) is float and math.isfinite(bias):
                return total.recorder.linear(*self.sums[total.index], bias)
        return a + b


def _converted(value: Any, old: Any, new: Any) -> Any:
    if new == np.bool_:
        return np.not_equal(value, 0)
    if jnp.issubdtype(old, jnp.floating) and new != np.float64:
        raise ModelError(f"Models are recorded in real arithmetic, so leave out the conversion to {new}.")
    return np.frompyfunc(as_number, 1, 1)(objects(value))


def _chosen(index: Any, cases: list[Any]) -> Any:
    result = cases[0]
    for number, case in enumerate(cases[1:]):
        result = call(np.where, _entries(index) > number + 0.5, case, result)
    return result


def _check_indexes(indexes: Any) -> None:
    if is_symbolic(indexes):
        raise ModelError("A value that depends on the state or input cannot be an index. Use jnp.where or jnp.interp.")


def _moved(step: Any, args: list[Any]) -> list[Any]:
    """JAX itself moves the entries' numbers, and the entries follow."""
    numbered, entries = list(args), list[Any]()
    for i in range(len(args))[_MOVES[step.primitive.name]]:
        numbered[i] = len(entries) + np.arange(np.size(args[i]), dtype=float).reshape(np.shape(args[i]))
        entries.extend(_entries(args[i]).flat)
    _check_indexes(numbered)
    if step.primitive.name == "dynamic_slice":  # JAX would read the last entry instead
        for start, count, size in zip(args[1:], step.params["slice_sizes"], args[0].shape, strict=True):
            if not 0 <= start <= size - count:
                raise ModelError(f"The index {start} is out of bounds for an axis of size {size}.")
    params = step.params | ({"fill_value": np.nan} if "fill_value" in step.params else {})
    moved = step.primitive.bind(*numbered, **params)
    places = [np.asarray(result) for result in (moved if step.primitive.multiple_results else [moved])]
    if any(np.isnan(place).any() for place in places):
        raise ModelError("An index is out of bounds.")
    return [objects(entries)[place.astype(int)] for place in places]


def _added_at(step: Any, base: Any, indexes: Any, updates: Any) -> Any:
    _check_indexes(indexes)
    result, updates = objects(_entries(base)), _entries(updates)
    for unit, update in zip(np.eye(updates.size), updates.flat, strict=True):
        hit = step.primitive.bind(np.zeros(result.shape), indexes, unit.reshape(updates.shape), **step.params)
        for place in map(tuple, np.argwhere(np.asarray(hit))):
            result[place] += update
    return result
