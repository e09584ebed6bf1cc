"""Symbols, and arrays of them, that NumPy's functions accept."""

from collections.abc import Callable
from functools import reduce
from typing import Any

import numpy as np

from . import functions
from .errors import ModelError
from .symbols import Symbol


def is_symbolic(value: Any) -> bool:
    if isinstance(value, np.ndarray):
        return value.dtype == object and any(is_symbolic(entry) for entry in value.flat)
    if isinstance(value, list | tuple):
        return any(is_symbolic(entry) for entry in value)
    return isinstance(value, Symbol)


def fillable(value: Any) -> Any:
    """A plain array as one that can take symbols; anything else as it is."""
    if type(value) is np.ndarray and value.dtype in (object, float):
        return value.astype(object, copy=False).view(Array)
    return value


def objects(value: Any) -> Any:
    """A value as an array that NumPy does not hand back to us."""
    if isinstance(value, Array):
        return value.view(np.ndarray)
    return value if isinstance(value, np.ndarray) else np.array(value, dtype=object)


def _ufunc(_: Any, ufunc: np.ufunc, method: str, *inputs: Any, out: Any = None, **options: Any) -> Any:
    name = ufunc.__name__

    def scalar(*args: Any) -> Any:
        if not is_symbolic(args):
            result = ufunc(*args)
            return result.item() if isinstance(result, np.generic) else result
        if name not in functions.SCALAR:
            recorder = next(a.recorder for a in args if isinstance(a, Symbol))
            recorder.refuse(f"{name} cannot be recorded. Write it with the functions in docs/models.md.")
        return functions.SCALAR[name](*(a.item() if isinstance(a, np.generic) else a for a in args))

    arrays = [objects(value) for value in inputs]
    options.pop("dtype", None)
    if (name, method) == ("add", "reduce"):
        options.setdefault("initial", 0)  # which makes the sum of a mask a count
    if name == "clip":
        result = clip(*inputs)
    elif ufunc.signature or (method != "__call__" and name in ("add", "multiply")):
        result = getattr(ufunc, method)(*arrays, **options)
    else:
        result = getattr(np.frompyfunc(scalar, ufunc.nin, 1), method)(*arrays, **options)
    if out is None:
        return fillable(result)
    out[0][...] = result
    return out[0]


class Scalar(Symbol):
    """A Symbol that passes for a NumPy scalar."""

    __array_ufunc__ = _ufunc
    shape, ndim, size = (), 0, 1

    def __array_function__(self, function: Any, types: Any, args: Any, options: Any) -> Any:
        return call(function, *args, **options)

    def __getattr__(self, name: str) -> Any:
        # NumPy applies a ufunc to an object by calling the method of that name.
        if name in functions.SCALAR:
            return lambda *others: functions.SCALAR[name](self, *others)
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(fillable(objects(self)), name)

    def __rmul__(self, other: Any) -> Any:
        # np.matrix leaves this product to us.
        return np.multiply(other, self) if isinstance(other, np.ndarray) else self.__mul__(other)

    def __round__(self, digits: int = 0) -> Symbol:
        return around(self, digits)


class Array(np.ndarray):
    """An array of symbols and numbers."""

    __array_ufunc__ = _ufunc
    __array_function__ = Scalar.__array_function__  # type: ignore[assignment]

    def astype(self, dtype: Any, *args: Any, **options: Any) -> Any:
        if np.dtype(dtype) in (float, object):
            return self.copy()
        return objects(self).astype(dtype, *args, **options)

    def __getitem__(self, key: Any) -> Any:
        return super().__getitem__(_decided(key))

    def __setitem__(self, key: Any, value: Any) -> None:
        if isinstance(value, np.ndarray) and value.size == 1:
            value = value.item()
        super().__setitem__(_decided(key), value)


def _decided(key: Any) -> Any:
    """A mask of comparisons as booleans: each is a branch."""
    if not isinstance(key, Array):
        return key
    is_mask = all(isinstance(entry, bool) or getattr(entry, "comparison", None) for entry in key.flat)
    return objects(key).astype(bool if is_mask else int)


def clip(a: Any, a_min: Any = None, a_max: Any = None, *, min: Any = None, max: Any = None) -> Any:
    for limit, apply in ((a_min, np.maximum), (min, np.maximum), (a_max, np.minimum), (max, np.minimum)):
        if limit is not None:
            a = apply(array(a), array(limit))
    return a


def array(value: Any, dtype: Any = None, *, copy: Any = True, ndmin: int = 0) -> Any:
    if dtype is not None and np.dtype(dtype) not in (float, object):
        raise ModelError(f"Models are recorded in real arithmetic, so leave out dtype={np.dtype(dtype)}.")
    result = np.array(value, dtype=object, copy=copy, ndmin=ndmin)
    for place, entry in np.ndenumerate(result):
        if np.ndim(entry):
            raise ModelError("The array mixes numbers with arrays. Write u[0], not u, for a single input.")
        if isinstance(entry, np.ndarray):
            result[place] = entry.item()
    return fillable(result)


def around(a: Any, decimals: int = 0) -> Any:
    return np.rint(array(a) * 10.0**decimals) / 10.0**decimals


def _norm(a: Any, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Any:
    a, over = array(a), {"axis": axis, "keepdims": keepdims}
    of_vectors = a.ndim == 1 or isinstance(axis, int)
    if ord in (None, "fro") or (ord == 2 and of_vectors):
        return (a * a).sum(**over) ** 0.5
    if ord in (1, np.inf) and of_vectors:
        return abs(a).sum(**over) if ord == 1 else abs(a).max(**over)
    raise ModelError(f"This norm (ord={ord}) cannot be recorded. Write it out.")


def _where(condition: Any, then: Any, otherwise: Any) -> Any:
    return np.frompyfunc(functions.select, 3, 1)(*(objects(v) for v in (condition, then, otherwise)))


def _select(condlist: Any, choicelist: Any, default: Any = 0) -> Any:
    cases = list(zip(condlist, choicelist, strict=True))
    return reduce(lambda rest, case: _where(case[0], case[1], rest), reversed(cases), default)


# Functions whose own code needs floats, by name.
_REWRITTEN: dict[str, Callable[..., Any]] = {
    "array": array,
    "asarray": lambda value, dtype=None: array(value, dtype, copy=None),
    "float64": lambda value: array(value)[()],
    "full": lambda shape, value, dtype=None: array(np.broadcast_to(objects(value), shape), dtype),
    "zeros_like": lambda a, dtype=None: np.zeros(np.shape(a)),
    "empty_like": lambda a, dtype=None: np.zeros(np.shape(a)),
    "ones_like": lambda a, dtype=None: np.ones(np.shape(a)),
    "isscalar": lambda a: isinstance(a, Symbol),
    "sum": lambda a, *args, **options: array(a).sum(*args, **options),
    "where": _where,
    "select": _select,
    "clip": clip,
    "round": around,
    "around": around,
    "interp": lambda x, xp, fp: functions.interpolate(array(x), xp, fp),
    "norm": _norm,
    "det": lambda a: functions.determinant(array(a)),
    "inv": lambda a: functions.solve(array(a), np.eye(len(a))),
    "solve": lambda a, b: functions.solve(array(a), array(b)),
}


def _numeric(value: Any) -> Any:
    if isinstance(value, Array):
        return np.array(value.tolist())
    return type(value)(map(_numeric, value)) if type(value) in (list, tuple) else value


def _for_numpy(value: Any) -> Any:
    if type(value) in (list, tuple):
        return type(value)(map(_for_numpy, value))
    return objects(value) if isinstance(value, Array | Symbol) else value


def call(function: Any, *args: Any, **options: Any) -> Any:
    """One of NumPy's or SciPy's functions, on arguments that may hold symbols."""
    if not is_symbolic([*args, *options.values()]):
        return fillable(function(*_numeric(args), **options))
    if isinstance(function, np.ufunc):
        return function(*(array(a, copy=None) for a in args), **options)
    if function.__name__ in _REWRITTEN:
        return fillable(_REWRITTEN[function.__name__](*args, **options))
    result = function(*_for_numpy(args), **{name: _for_numpy(v) for name, v in options.items()})
    return result.item() if isinstance(result, np.ndarray) and not result.ndim else fillable(result)
