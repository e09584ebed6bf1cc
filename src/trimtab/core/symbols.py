"""Symbolic scalars, whose arithmetic writes a tape."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from functools import partialmethod
from numbers import Real
from typing import Any, NoReturn

import numpy as np

from .errors import ModelError
from .tape import MAX_OPERATIONS, Node, Tape

MAX_DECISIONS = 200


class Recorder:
    """A tape being written. Equal operations are recorded once."""

    def __init__(self, inputs: int, kind: type[Symbol], limit: float = math.inf) -> None:
        self.kind, self.limit = kind, limit
        self.inputs = [kind(self, i) for i in range(inputs)]
        self.nodes: dict[Node, Symbol] = {}
        self.non_negative: set[int] = set()
        self.work = 0
        self.refusal: ModelError | None = None
        self.decisions: dict[int, bool] = {}  # on this way through the branches: is each test positive?

    def refuse(self, reason: str) -> NoReturn:
        """The error is kept, in case the user's function catches it and goes on as if nothing had happened."""
        self.refusal = ModelError(reason)
        raise self.refusal

    def record(self, node: Node) -> Symbol:
        self.work += 1
        if self.work > self.limit:
            self.refuse(f"The function takes more than {MAX_OPERATIONS:,} operations, the limit.")
        if node not in self.nodes:
            self.nodes[node] = symbol = self.kind(self, len(self.inputs) + len(self.nodes))
            if self._cannot_be_negative(node):
                self.non_negative.add(symbol.index)
        return self.nodes[node]

    def _cannot_be_negative(self, node: Node) -> bool:
        signs = [i in self.non_negative for i in node.args]
        if node.op in ("linear", "mul", "recip"):
            return all(signs) and min((node.bias, *node.weights)) >= 0
        return node.op in ("square", "abs", "exp", "sqrt", "root") or (node.op == "max" and any(signs))

    def lift(self, value: Any) -> Symbol:
        if isinstance(value, Symbol):
            if value.recorder is not self:
                self.refuse("The function keeps a value from an earlier call. It must have no memory.")
            return value
        if not isinstance(value, Real | np.bool_):
            self.refuse(f"Expected a real number, not {value!r:.60}.")
        if not math.isfinite(value):
            return self.apply("log", -1.0)  # undefined
        return self.record(Node("linear", (), (), float(value)))

    def apply(self, op: str, *args: Any) -> Symbol:
        return self.record(Node(op, tuple(self.lift(a).index for a in args)))

    def linear(self, weights: Iterable[float], args: Iterable[Symbol], bias: float = 0.0) -> Symbol:
        indexes = tuple(self.lift(a).index for a in args)
        return self.record(Node("linear", indexes, tuple(map(float, weights)), float(bias)))

    def layer(self, weights: Any, args: Sequence[Symbol], biases: Any = 0.0) -> list[Symbol]:
        """weights @ args + biases."""
        rows = zip(weights, np.broadcast_to(biases, len(weights)), strict=True)
        return [self.linear(row, args, bias) for row, bias in rows]

    def repeat(self, node: Node, args: Sequence[Symbol]) -> Symbol:
        """Another tape's operation on these arguments."""
        return self.record(node._replace(args=tuple(a.index for a in args)))

    def inline(self, tape: Tape, inputs: Sequence[Symbol]) -> list[Symbol]:
        """Another tape's outputs on these inputs."""
        return tape.run(inputs, self.repeat)

    def decide(self, test: Symbol) -> bool:
        if len(self.decisions) > MAX_DECISIONS:
            self.refuse(
                f"The function tests its arguments more than {MAX_DECISIONS} times in one call. "
                "Give loops a fixed count, and write branches with np.where."
            )
        return self.decisions.setdefault(test.index, True)

    def finish(self, outputs: Iterable[Any]) -> Tape:
        indexes = [self.lift(value).index for value in outputs]
        return Tape(len(self.inputs), tuple(self.nodes), ()).selecting(indexes)


def _arithmetic(method: Callable[[Symbol, Any], Symbol]) -> Callable[[Symbol, Any], Symbol]:
    """Leave arrays to NumPy, which comes back one element at a time."""

    def scalar_only(self: Symbol, other: Any) -> Symbol:
        return method(self, other) if isinstance(other, Symbol | Real | np.bool_) else NotImplemented

    return scalar_only


def _is_number(value: Any) -> bool:
    return not isinstance(value, Symbol) and math.isfinite(value)


def _truth(value: Any) -> Any:
    return value.select(True, False) if isinstance(value, Symbol) else bool(value)


class Symbol:
    """A real number that depends on a tape's inputs. A comparison gives one that is 1 or 0."""

    def __init__(self, recorder: Recorder, index: int) -> None:
        self.recorder, self.index = recorder, index
        self.comparison: tuple[Symbol, bool] | None = None  # it is 1 when (test > 0) equals the flag

    def apply(self, op: str, *others: Any) -> Symbol:
        return self.recorder.apply(op, self, *others)

    # NumPy applies these functions to an array of objects through the methods of the same name.
    sin, cos, exp = partialmethod(apply, "sin"), partialmethod(apply, "cos"), partialmethod(apply, "exp")
    tanh = partialmethod(apply, "tanh")

    def _plus(self, sign: float, other: Any) -> Symbol:
        if self.comparison and (isinstance(other, bool | np.bool_) or getattr(other, "comparison", None)):
            self.recorder.refuse("A sum of truth values is `or` in NumPy but a count in Python. Use |, or 1.0 * each.")
        if _is_number(other):
            return self.recorder.linear([1], [self], sign * float(other))
        return self.recorder.linear([1, sign], [self, other])

    def _times(self, other: Any) -> Symbol:
        if _is_number(other):
            return self.recorder.linear([other], [self])
        return self.apply("square") if other is self else self.apply("mul", other)

    def _power(self, exponent: Any) -> Symbol:
        if not _is_number(exponent) or (2 * exponent) % 1:
            return (self.apply("log") * exponent).apply("exp")
        if exponent < 0:
            return self._power(-exponent).apply("recip")
        if exponent == 0.5:
            return self.apply("root" if self.index in self.recorder.non_negative else "sqrt")
        if exponent < 2:
            return self.recorder.lift(1) if exponent == 0 else self if exponent == 1 else self * self**0.5
        even = self._power(exponent // 2).apply("square")
        return even * self._power(exponent % 2) if exponent % 2 else even

    def _is_positive(self, wanted: bool) -> Symbol:
        # A symbol of its own, since np.where(x > 0, 1, 0) records the same node but is a number.
        result = self.recorder.kind(self.recorder, self.apply("where", wanted, not wanted).index)
        result.comparison = (self, wanted)
        return result

    def _is_one(self) -> Symbol:
        """Of a value that is 1 or 0. An enclosure of 0 is never exactly 0, so `!= 0` would stay undecided."""
        return self > 0.5

    def _as_test(self) -> tuple[Symbol, bool]:
        return self.comparison or (abs(self), True)

    def select(self, then: Any, otherwise: Any) -> Symbol:
        """`then` where this is true, in Python's sense."""
        test, wanted = self._as_test()
        return test.apply("where", *((then, otherwise) if wanted else (otherwise, then)))

    def __bool__(self) -> bool:
        test, wanted = self._as_test()
        return self.recorder.decide(test) == wanted

    def __invert__(self) -> Symbol:
        test, wanted = self._as_test()
        return test._is_positive(not wanted)

    def __neg__(self) -> Symbol:
        return self._times(-1)

    def __pos__(self) -> Symbol:
        return self

    def __abs__(self) -> Symbol:
        return self.apply("abs")

    def __floor__(self) -> Symbol:
        return self.apply("floor")

    def __float__(self) -> NoReturn:
        self.recorder.refuse(
            "This needs a plain number, but the value depends on the state or input. Use NumPy's or "
            "math's own functions, imported at the top of the file, and create any array that you "
            "fill inside the function, with np.zeros."
        )

    def __int__(self) -> NoReturn:
        self.recorder.refuse(
            "A value that depends on the state or input cannot be an integer, an index or a key. "
            "Use np.floor to round, np.interp for a table and np.where to choose."
        )

    def __deepcopy__(self, memo: Any) -> Symbol:
        return self

    def _compare(self, other: Any, sign: float, strict: bool) -> Any:
        """sign * (self - other) > 0, or >= 0."""
        if not isinstance(other, Symbol) and math.isinf(other):
            return np.bool_(sign * other < 0)
        difference = self - other
        return (difference if (sign > 0) == strict else -difference)._is_positive(strict)

    __index__ = __hash__ = __int__
    __add__ = __radd__ = _arithmetic(lambda a, b: a._plus(1, b))
    __sub__ = _arithmetic(lambda a, b: a._plus(-1, b))
    __rsub__ = _arithmetic(lambda a, b: (-a)._plus(1, b))
    __mul__ = __rmul__ = _arithmetic(_times)
    __truediv__ = _arithmetic(lambda a, b: a * a.recorder.apply("recip", b))
    __rtruediv__ = _arithmetic(lambda a, b: a.apply("recip") * b)
    __floordiv__ = _arithmetic(lambda a, b: (a / b).apply("floor"))
    __rfloordiv__ = _arithmetic(lambda a, b: (b / a).apply("floor"))
    __mod__ = _arithmetic(lambda a, b: a - (a // b) * b)
    __rmod__ = _arithmetic(lambda a, b: b - (b // a) * a)
    __pow__ = _arithmetic(_power)
    __rpow__ = _arithmetic(lambda a, b: a.recorder.lift(b)._power(a))
    __gt__ = _arithmetic(lambda a, b: a._compare(b, 1, True))
    __ge__ = _arithmetic(lambda a, b: a._compare(b, 1, False))
    __lt__ = _arithmetic(lambda a, b: a._compare(b, -1, True))
    __le__ = _arithmetic(lambda a, b: a._compare(b, -1, False))
    __eq__ = _arithmetic(lambda a, b: ~(a - b))  # type: ignore[assignment]
    __ne__ = _arithmetic(lambda a, b: ~~(a - b))  # type: ignore[assignment]
    __and__ = __rand__ = _arithmetic(lambda a, b: a.select(_truth(b), False)._is_one())
    __or__ = __ror__ = _arithmetic(lambda a, b: a.select(True, _truth(b))._is_one())


def build(inputs: int, body: Callable[[Recorder, list[Symbol]], Iterable[Any]]) -> Tape:
    """The tape of trimtab's own straight-line code. Users' functions go through `tracing.trace`."""
    recorder = Recorder(inputs, Symbol)
    return recorder.finish(body(recorder, recorder.inputs))
