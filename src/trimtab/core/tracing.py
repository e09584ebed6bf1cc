"""Recording a user's function, once for each way through its branches."""

import linecache
import re
import sys
import threading
import traceback
import warnings
from collections.abc import Callable, Iterator, Sequence
from types import FrameType
from typing import Any

import numpy as np

from .arrays import Floats
from .errors import ModelError
from .foreign.translation import Translation, comes_from
from .standins import Rebinding, is_library
from .symbolic_numpy import Scalar, array
from .symbols import Recorder, Symbol
from .tape import MAX_OPERATIONS, Tape

MAX_PATHS = 256
_COMPARED = 200_000  # operations, over all the points at which a tape is compared with its function
_ONE_AT_A_TIME = threading.RLock()  # rebinding is per module, not per thread
_TOOLS = {"casadi", "control", "equinox", "sympy"}
_MET_JAX = re.compile(r"\bJAX\b|\bjax(lib)?\.|attribute 'at'")  # in an error's message or notes


def trace(function: Callable[..., Any], sizes: Sequence[int], outputs: int | None, name: str) -> Tape:
    """The tape of `function`, which takes one vector for each of `sizes` and returns `outputs` numbers."""
    if not callable(function) and not comes_from(function, "casadi"):
        raise ModelError(f"{name} must be a function, not {function!r:.60}.")
    translation = _translated(function, sizes, name, is_jax=False)
    try:
        return _trace(translation.on_symbols, sizes, outputs, name)
    except ModelError as error:
        if translation.on_symbols is not function or not _met_jax(error.__cause__ or error):
            raise
    return _trace(_translated(function, sizes, name, is_jax=True).on_symbols, sizes, outputs, name)


def _trace(function: Callable[..., Any], sizes: Sequence[int], outputs: int | None, name: str) -> Tape:
    with _ONE_AT_A_TIME, Rebinding() as rebinding, np.errstate(all="ignore"):
        rebinding.cover_function(function)
        while True:
            try:
                return _record(function, sizes, outputs)
            except Exception as error:
                frames = _own_frames(error)
                # A helper from another module may only need its own stand-ins.
                if not sum(rebinding.cover_namespace(frame.f_globals) for frame, _ in frames):
                    raise ModelError(_explain(name, error, frames)) from error


def _translated(function: Any, sizes: Sequence[int], name: str, *, is_jax: bool) -> Translation:
    """The function for symbols and for numbers. They differ if it is CasADi's or JAX's."""
    try:
        if isinstance(function, Translation):
            return function
        if comes_from(function, "casadi"):
            from .foreign import from_casadi

            return from_casadi.translated(function, sizes)
        if is_jax or comes_from(function, "equinox"):
            from .foreign import from_jax

            return from_jax.translated(function, sizes)
    except Exception as error:
        cause = error if isinstance(error, ModelError) else ModelError(f"{type(error).__name__}: {error}")
        raise ModelError(_explain(name, cause, _own_frames(error))) from error
    return Translation(function, function)


def _met_jax(error: BaseException) -> bool:
    """A JAX function is a plain one to look at. It shows itself by handing our symbols to JAX, which refuses them."""
    return "jax" in _packages(error) or bool(_MET_JAX.search("".join(traceback.format_exception_only(error))))


def _is_jax(function: Callable[..., Any], sizes: Sequence[int]) -> bool:
    if "jax" not in sys.modules or isinstance(function, Translation):
        return False
    try:
        with _ONE_AT_A_TIME, np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
            _call(function, array(Recorder(sum(sizes), Scalar, MAX_OPERATIONS).inputs), sizes)
    except Exception as error:
        return _met_jax(error)
    return False


def _package(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__")).partition(".")[0]


def _packages(error: BaseException) -> set[str]:
    return {_package(frame) for frame, _ in traceback.walk_tb(error.__traceback__)}


def _own_frames(error: Exception) -> list[tuple[FrameType, int]]:
    frames = traceback.walk_tb(error.__traceback__)
    return [
        (frame, line) for frame, line in frames if not is_library(frame.f_globals) and _package(frame) not in _TOOLS
    ]


def _record(function: Callable[..., Any], sizes: Sequence[int], outputs: int | None) -> Tape:
    recorder = Recorder(sum(sizes), Scalar, MAX_OPERATIONS)
    paths = 0

    def run(decided: dict[int, bool]) -> list[Symbol]:
        """The outputs, over every path that starts with these decisions."""
        nonlocal paths
        paths += 1
        if paths > MAX_PATHS:
            raise ModelError(f"It has more than {MAX_PATHS} ways through its `if`s. Use np.where or np.clip.")
        recorder.decisions, recorder.work = dict(decided), len(recorder.nodes) if paths > 1 else 0
        result = _call(function, array(recorder.inputs), sizes)
        if recorder.refusal:
            raise recorder.refusal
        if outputs is not None and len(result) != outputs:
            raise ModelError(f"It returns {len(result)} values; expected {outputs}.")
        values = [recorder.lift(value) for value in result]
        taken = list(recorder.decisions.items())
        for depth in reversed(range(len(decided), len(taken))):
            test = Scalar(recorder, taken[depth][0])
            others = run({**dict(taken[:depth]), test.index: False})
            values = [
                a if a.index == b.index else test.apply("where", a, b) for a, b in zip(values, others, strict=True)
            ]
        return values

    return recorder.finish(run({}))


def _call(function: Callable[..., Any], point: Any, sizes: Sequence[int]) -> list[Any]:
    ends = np.cumsum(sizes)
    result = function(*(point[end - size : end].copy() for size, end in zip(sizes, ends, strict=True)))
    if result is None:
        raise ModelError("It returns nothing. Is a `return` missing?")
    return list(_flatten(result))


def _flatten(value: Any) -> Iterator[Any]:
    if isinstance(value, np.ndarray):
        value = np.asarray(value).ravel().tolist()
    if isinstance(value, list | tuple):
        for entry in value:
            yield from _flatten(entry)
    else:
        yield value


def _explain(name: str, error: Exception, frames: list[tuple[FrameType, int]]) -> str:
    cause = error.__cause__ if isinstance(error.__cause__, ModelError) else error
    advice = str(cause)
    if not isinstance(cause, ModelError):
        advice = (
            f"{type(error).__name__}: {error}\nThe function is run on symbols, down both sides of every `if`, "
            "and must not raise. Write this line with arithmetic and the functions in docs/models.md."
        )
    if _TOOLS & _packages(error):
        advice += " docs/tools.md says how to pass another tool's model."
    if not frames:
        return f"Cannot record {name}. {advice}"
    frame, line = frames[-1]
    file = frame.f_code.co_filename
    source = linecache.getline(file, line).strip()
    return f'Cannot record {name}, at "{file}", line {line}:\n    {source}\n{advice}'


def compare(tape: Tape, function: Callable[..., Any], sizes: Sequence[int], points: Floats, name: str) -> None:
    """Raise unless the tape gives the function's own values at these points."""
    function = _translated(function, sizes, name, is_jax=_is_jax(function, sizes)).on_numbers
    points = points[: max(32, _COMPARED // (1 + len(tape.nodes)))]
    recorded = tape(points)
    actual = np.full_like(recorded, np.nan)
    with _ONE_AT_A_TIME, np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
        for row, point in zip(actual, points, strict=True):
            try:
                row[:] = _call(function, point, sizes)
            except (ArithmeticError, ValueError, TypeError):
                continue  # how math.sqrt and its kin say "undefined"
        known = np.isfinite(actual)
        typical = np.median(np.abs(np.where(known, actual, 0)), axis=0)
        wrong = known & ~(np.abs(recorded - actual) <= 1e-7 * (np.abs(actual) + typical) + 1e-12)
    if wrong.any():
        at = wrong.any(axis=1).argmax()
        raise ModelError(
            f"At {points[at].tolist()}, {name} gives {actual[at].tolist()}, but what was recorded gives "
            f"{recorded[at].tolist()}. It must depend on its arguments alone (no randomness, memory, or "
            "globals changed since it was recorded), compute in float64, and not test their type."
        )
