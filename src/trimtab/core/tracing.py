"""Recording a user's function, once for each way through its branches."""

import linecache
import threading
import traceback
import warnings
from collections.abc import Callable, Iterator, Sequence
from types import FrameType
from typing import Any

import numpy as np

from .arrays import Floats
from .errors import ModelError
from .standins import Rebinding, is_library
from .symbolic_numpy import Scalar, array
from .symbols import Recorder, Symbol
from .tape import MAX_OPERATIONS, Tape

MAX_PATHS = 256
_COMPARED = 200_000  # operations, over all the points at which a tape is compared with its function
_ONE_AT_A_TIME = threading.RLock()  # rebinding is per module, not per thread


def trace(function: Callable[..., Any], sizes: Sequence[int], outputs: int | None, name: str) -> Tape:
    """The tape of `function`, which takes one vector for each of `sizes` and returns `outputs` numbers."""
    if not callable(function):
        raise ModelError(f"{name} must be a function, not {function!r:.60}.")
    with _ONE_AT_A_TIME, Rebinding() as rebinding, np.errstate(all="ignore"):
        rebinding.cover_function(function)
        while True:
            try:
                return _record(function, sizes, outputs)
            except Exception as error:
                frames = [f for f in traceback.walk_tb(error.__traceback__) if not is_library(f[0].f_globals)]
                # A helper from another module may only need its own stand-ins.
                if not sum(rebinding.cover_namespace(frame.f_globals) for frame, _ in frames):
                    raise ModelError(_explain(name, error, frames)) from error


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
    if not frames:
        return f"Cannot record {name}. {advice}"
    frame, line = frames[-1]
    file = frame.f_code.co_filename
    source = linecache.getline(file, line).strip()
    return f'Cannot record {name}, at "{file}", line {line}:\n    {source}\n{advice}'


def compare(tape: Tape, function: Callable[..., Any], sizes: Sequence[int], points: Floats, name: str) -> None:
    """Raise unless the tape gives the function's own values at these points."""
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
