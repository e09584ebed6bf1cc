"""Stand-ins for `np`, `math` and a few builtins in the user's own modules, while they are recorded.

`math.sin` and `np.zeros` offer no hook for symbols, so the user's names for them are rebound for the
duration. The libraries themselves are never touched, and other threads get the real behaviour.
"""

import sys
import threading
from collections.abc import Callable
from contextlib import ExitStack, suppress
from functools import reduce
from numbers import Real
from types import ModuleType
from typing import Any

import numpy as np

from . import functions, symbolic_numpy
from .symbolic_numpy import is_symbolic

_LIBRARIES = ("numpy", "scipy", "math")


class _StandIn:
    """A library's module or function."""

    def __init__(self, real: Any) -> None:
        self._real, self._thread = real, threading.get_ident()

    def __getattr__(self, name: str) -> Any:
        return _stand_in(getattr(self._real, name)) if self._recording() else getattr(self._real, name)

    def _recording(self) -> bool:
        return threading.get_ident() == self._thread

    def __call__(self, *args: Any, **options: Any) -> Any:
        real, name = self._real, self._real.__name__
        if not self._recording():
            return real(*args, **options)
        if real.__class__ is np.ufunc or getattr(real, "__module__", None) != "math":
            return symbolic_numpy.call(real, *args, **options)
        return (functions.MATH.get(name, real) if is_symbolic(args) else real)(*args, **options)


def _stand_in(value: Any) -> Any:
    if value is np.float64:
        return _Float
    if isinstance(value, ModuleType):
        home = value.__name__
    elif isinstance(value, np.ufunc):
        home = "numpy"
    elif callable(value) and not isinstance(value, type | _StandIn) and hasattr(value, "__name__"):
        home = getattr(value, "__module__", None) or ""
    else:
        return value
    return _StandIn(value) if home.partition(".")[0] in _LIBRARIES else value


class _LikeFloat(type):
    def __instancecheck__(cls, instance: Any) -> bool:
        return isinstance(instance, float | symbolic_numpy.Scalar)


class _Float(metaclass=_LikeFloat):
    """`float`, as a conversion, a dtype and a class to test for."""

    dtype = np.dtype(float)

    def __new__(cls, value: Any = 0.0) -> Any:
        if is_symbolic(value):
            return symbolic_numpy.objects(value).item()
        return np.float64(value) if np.ndim(value) else float(value)


def _extreme(builtin: Callable[..., Any], pairwise: np.ufunc) -> Callable[..., Any]:
    """max or min as one operation, where the builtin would branch."""

    def extreme(*args: Any, **options: Any) -> Any:
        values = list(args[0]) if len(args) == 1 else args
        scalars = not options and all(isinstance(value, Real | symbolic_numpy.Scalar) for value in values)
        return reduce(pairwise, values) if scalars and is_symbolic(values) else builtin(values, **options)

    return extreme


_BUILTINS = {"float": _Float, "max": _extreme(max, np.maximum), "min": _extreme(min, np.minimum)}


class Rebinding(ExitStack):
    """Rebinds names on request, and restores them all on leaving."""

    def __init__(self) -> None:
        super().__init__()
        self._covered: set[int] = set()

    def cover_namespace(self, namespace: dict[str, Any]) -> bool:
        """Returns whether that is new."""
        if id(namespace) in self._covered or is_library(namespace):
            return False
        self._covered.add(id(namespace))
        for name, value in list(namespace.items()):
            if (stand_in := _stand_in(value)) is not value:
                namespace[name] = stand_in
                self.callback(namespace.__setitem__, name, value)
        for name, stand_in in _BUILTINS.items():
            if name not in namespace:
                namespace[name] = stand_in
                self.callback(namespace.pop, name)
        return True

    def cover_function(self, function: Any) -> None:
        """A function's module, and the names and functions that it closes over."""
        if id(function) in self._covered or not hasattr(function, "__globals__"):
            return
        self._covered.add(id(function))
        self.cover_namespace(function.__globals__)
        for cell in function.__closure__ or ():
            with suppress(ValueError):  # a name that is not yet bound
                value = cell.cell_contents
                if (stand_in := _stand_in(value)) is not value:
                    cell.cell_contents = stand_in
                    self.callback(setattr, cell, "cell_contents", value)
                elif not isinstance(value, _StandIn):
                    self.cover_function(value)


def is_library(namespace: dict[str, Any]) -> bool:
    package = str(namespace.get("__name__")).partition(".")[0]
    return package in (*_LIBRARIES, "trimtab", "jax") or package in sys.stdlib_module_names
