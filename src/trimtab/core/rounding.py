"""How far a tape, run in floating point, can be from its value in real arithmetic.

Over a box, each value's error is sum(slope * its arguments' errors) + its own rounding, for slopes in known
intervals. These are added up forward, and also backward, where errors that take two paths can cancel. The
analysis itself is in float64, and every step of it is rounded outward.
"""

import math
from collections.abc import Callable, Mapping
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from .arrays import Floats
from .table import Table
from .tape import Node, Tape

_SLACK = 2.0**-46  # covers a few operations in float64, and one of NumPy's functions
_TINY = 2.0**-1022
_BATCH = 256  # boxes analysed at a time


class Accuracy(NamedTuple):
    """A function is computed within relative * |f(a)| + absolute, for |a| <= reach."""

    relative: float
    absolute: float = 0.0
    reach: float = math.inf


NUMPY = dict.fromkeys(("exp", "log", "sin", "cos", "tanh", "atan"), Accuracy(2.0**-49, _TINY))
NUMPY["sqrt"] = Accuracy(2.0**-53)


class _Step(NamedTuple):
    """A node in each box. Slopes have a row for each argument."""

    low: Any  # of the real value
    high: Any
    rounding: Any
    least_slope: Any
    most_slope: Any
    jumps: Any = False  # where the slopes do not account for the change across the box


def _up(x: Any, slack: float = _SLACK) -> Any:
    return x + (np.abs(x) * slack + _TINY)


def _down(x: Any, slack: float = _SLACK) -> Any:
    return -_up(-x, slack)


def _size(low: Any, high: Any) -> Any:
    return np.maximum(-low, high)


def _gap(low: Any, high: Any) -> Any:
    """The distance from 0."""
    return np.maximum(np.maximum(low, -high), 0)


def _partial_sums(rows: Any) -> Any:
    """In place. Across rows, this is several times quicker than `cumsum`."""
    for before, row in pairwise(rows):
        row += before
    return rows


def _sin(low: Any, high: Any, turn: float = 0.0) -> tuple[Any, Any]:
    """The range of sin, or with a quarter turn that of cos."""
    ends = (np.cos if turn else np.sin)([low, high])
    first, last = _down(low / math.tau) + turn - _SLACK, _up(high / math.tau) + turn + _SLACK
    trough, peak = (np.floor(last - at) >= first - at for at in (0.75, 0.25))
    return np.where(trough, -1, ends.min(axis=0)), np.where(peak, 1, ends.max(axis=0))


def _rising(f: Callable[[Any], Any]) -> Callable[[Any, Any], tuple[Any, Any]]:
    return lambda low, high: (f(low), f(high))


def _bell(f: Callable[[Any], Any]) -> Callable[[Any, Any], tuple[Any, Any]]:
    return lambda low, high: (f(_size(low, high)), f(_gap(low, high)))


# The range of each function, and of its derivative, on an interval in its domain.
_SMOOTH: dict[str, tuple[Callable[[Any, Any], tuple[Any, Any]], ...]] = {
    "square": (lambda a, b: (_gap(a, b) ** 2, _size(a, b) ** 2), _rising(lambda a: 2 * a)),
    "recip": (lambda a, b: (1 / b, 1 / a), lambda a, b: (-(_gap(a, b) ** -2.0), -(_size(a, b) ** -2.0))),
    "exp": (_rising(np.exp), _rising(np.exp)),
    "log": (_rising(np.log), _bell(np.reciprocal)),
    "sin": (_sin, lambda a, b: _sin(a, b, 0.25)),
    "cos": (lambda a, b: _sin(a, b, 0.25), lambda a, b: _sin(-b, -a)),
    "tanh": (_rising(np.tanh), _bell(lambda a: np.cosh(a) ** -2.0)),
    "atan": (_rising(np.arctan), _bell(lambda a: 1 / (1 + a * a))),
}


class _Arithmetic(NamedTuple):
    """Each rule takes its arguments' real ranges and errors, as rows."""

    unit: float
    accuracy: Mapping[str, Accuracy]
    smallest: float
    largest: float

    def rounding(self, size: Any) -> Any:
        """Half a unit in the last place, of any result up to this size."""
        binade = (np.asarray(size).view(np.int64) & 0x7FF0000000000000).view(float)
        return self.unit * binade + self.smallest

    def stored(self, constants: Floats) -> Floats:
        """How far each constant moves when it is rounded."""
        if not self.unit:
            return 0 * constants
        fraction, exponent = np.frexp(np.abs(constants))
        moved = np.ldexp(np.abs(fraction - np.rint(fraction / self.unit) * self.unit), exponent)
        moved = np.where(np.abs(constants) < self.smallest, np.abs(constants), moved)
        return np.where(np.abs(constants) <= self.largest, moved, np.inf)

    def linear(self, node: Node, low: Any, high: Any, error: Any) -> _Step:
        weights = np.array(node.weights + (node.bias,) * bool(node.bias or not node.args))[:, None]
        if len(weights) > len(low):
            one = np.ones((1, low.shape[1]))
            low, high, error = map(np.concatenate, ((low, one), (high, one), (error, 0 * one)))
        count, moved, ends = len(weights), self.stored(weights), (weights * low, weights * high)
        sizes = _size(low, high) + error
        terms = (np.abs(weights) + moved) * (1 + _SLACK) * sizes
        total = terms.sum(axis=0)
        slack = (count + 2) * 2.0**-52 * total + _TINY
        lows, highs = _partial_sums(np.minimum(*ends)), _partial_sums(np.maximum(*ends))
        constants = (moved * sizes).sum(axis=0)
        # Only a bound on the sizes of the computed partial sums, from which their rounding follows.
        drift = (np.abs(weights) * error).sum(axis=0) + constants + 2 * count * (self.unit * total + self.smallest)
        sums = self.rounding(_size(lows[1:], highs[1:]) + 2 * (drift + slack))
        products = np.abs(weights[: len(node.args), 0]) != 1
        rounding = constants + sums.sum(axis=0) + self.rounding(terms[: len(node.args)][products]).sum(axis=0)
        slopes = weights[: len(node.args)]
        rounding = np.where(total <= self.largest, rounding, np.inf)
        return _Step(lows[-1] - slack, highs[-1] + slack, rounding, slopes, slopes)

    def table(self, table: Table, low: Any) -> _Step:
        values, zero = table.values, np.zeros(low.shape[1])
        steepest = np.array([[_up(np.abs(np.diff(values, axis=axis)).max())] for axis in range(values.ndim)])
        operations, size = 2**values.ndim * (values.ndim + 2), np.abs(values).max()
        rounding = (2**values.ndim + 2 * values.ndim + 2) * self.unit * size + operations * self.smallest * (1 + size)
        return _Step(zero + values.min(), zero + values.max(), zero + rounding, -steepest, steepest)

    def step(self, node: Node, low: Any, high: Any, error: Any) -> _Step:
        if node.op == "linear":
            return self.linear(node, low, high, error)
        if node.table:
            return self.table(node.table, low)
        least, most = _down(low - error), _up(high + error)  # these hold the real and the computed argument
        op, zero = node.op, np.zeros(low.shape[1])
        if op == "mul":
            corners = np.array([a * b for a in (low[0], high[0]) for b in (low[1], high[1])])
            rounding = self.rounding(_up(_size(least, most).prod(axis=0)))
            return _Step(_down(corners.min(axis=0)), _up(corners.max(axis=0)), rounding, least[::-1], most[::-1])
        if op == "abs":
            slopes = np.where(least > 0, 1.0, -1.0), np.where(most < 0, -1.0, 1.0)
            return _Step(_gap(low[0], high[0]), _size(low[0], high[0]), zero, *slopes)
        if op == "max":
            wins = 1.0 * (least > most[::-1])
            return _Step(low.max(axis=0), high.max(axis=0), zero, wins, 1 - wins[::-1])
        if op == "floor":
            steps = np.minimum(np.floor(most[0]) - np.floor(least[0]), np.ceil(error[0]))
            return _Step(np.floor(low[0]), np.floor(high[0]), steps, zero[None], zero[None], True)
        if op == "where":
            taken = np.array([most[0] > 0, least[0] <= 0])
            either = taken.all(axis=0)
            jump = np.where(either & (error[0] > 0), np.maximum(high[1] - low[2], high[2] - low[1]), 0)
            span = np.where(taken, low[1:], np.inf).min(axis=0), np.where(taken, high[1:], -np.inf).max(axis=0)
            jump = np.where(error[0] < np.inf, jump, np.inf)
            return _Step(span[0], span[1], jump, np.r_[[zero], taken & ~either], np.r_[[zero], taken], either)
        if op in ("sqrt", "root"):
            return self.root(op, *(a[0] for a in (low, high, error, least, most)))
        values, derivative = _SMOOTH[op]
        size = _up(_size(*values(least[0], most[0])))
        rounding = self.rounding(size) if op in ("square", "recip") else self.inaccuracy(op, size, least[0], most[0])
        if op in ("recip", "log"):
            rounding = np.where((least if op == "log" else _gap(least, most))[0] >= self.smallest, rounding, np.inf)
        span, slopes = values(low[0], high[0]), derivative(least, most)
        return _Step(_down(span[0]), _up(span[1]), rounding, _down(slopes[0]), _up(slopes[1]))

    def root(self, op: str, low: Any, high: Any, error: Any, least: Any, most: Any) -> _Step:
        """Near 0 it has no slope, but moves by at most the root of its argument's error."""
        bottom, top, first, last = np.sqrt(np.maximum([low, high, least, most], 0))
        steep = least <= error
        rounding = self.inaccuracy("sqrt", _up(last), least, most) + np.where(steep, np.sqrt(error), 0)
        defined = (op == "root") | (least >= 0) | ((low >= 0) & (error == 0))
        slopes = np.where(steep, 0, [_down(0.5 / last), _up(0.5 / first)])[:, None]
        return _Step(_down(bottom), _up(top), np.where(defined, rounding, np.inf), slopes[0], slopes[1], steep)

    def inaccuracy(self, op: str, size: Any, least: Any, most: Any) -> Any:
        relative, absolute, reach = self.accuracy[op]
        return np.where(_size(least, most) <= reach, relative * size + absolute, np.inf)

    @np.errstate(all="ignore")
    def errors(self, tape: Tape, boxes: Floats, input_error: Floats) -> Floats:
        """Shape (N, n, 2) to (N, outputs)."""
        trends = _Trends(tape, boxes)
        low, high, error = np.empty((3, tape.inputs + len(tape.nodes), 2 * len(boxes)))
        low[: tape.inputs], high[: tape.inputs] = trends.boxes_and_centres.T
        error[: tape.inputs], steps = input_error[:, None], []
        for index, node in enumerate(tape.nodes, tape.inputs):
            args = list(node.args)
            step = self.step(node, low[args], high[args], error[args])
            trends.narrow(index, args, step)
            gains = _size(step.least_slope, step.most_slope)
            passed = gains * error[args]
            if node.op == "where":
                passed[gains == 0] = 0
            total = (passed.sum(axis=0) + step.rounding) * (1 + (len(args) + 1) * _SLACK)
            bounded = _size(step.low, step.high) + total <= self.largest
            low[index], high[index] = np.where(bounded, step.low, -np.inf), np.where(bounded, step.high, np.inf)
            error[index] = np.where(bounded, total, np.inf)
            steps.append(_Step(*(part[..., : len(boxes)] for part in step[:5])))
        forward = error[list(tape.outputs), : len(boxes)]
        backward = [_backward(tape, steps, output, input_error, len(boxes)) for output in tape.outputs]
        return np.where(forward < np.inf, np.fmin(forward, backward), np.inf).T


class _Trends:
    """Each value as its value at the box's centre, plus `linear` . y for y in [-1, 1]^n, give or take `rest`.

    This keeps a network's ranges from growing with each layer. The centres are analysed after the boxes, as boxes.
    """

    def __init__(self, tape: Tape, boxes: Floats) -> None:
        centres, size, n = boxes.mean(axis=2, keepdims=True), tape.inputs + len(tape.nodes), tape.inputs
        self.boxes_and_centres, self.count = np.r_[boxes, centres.repeat(2, axis=2)], len(boxes)
        self.linear, (self.rest, self.reach) = np.zeros((size, n, len(boxes))), np.zeros((2, size, len(boxes)))
        self.linear[range(n), range(n)] = self.reach[:n] = _up(np.abs(boxes - centres).max(axis=2).T)

    def narrow(self, index: int, args: list[int], step: _Step) -> None:
        """Records the value's trend, and cuts the step's range down to it."""
        (low, centre_low), (high, centre_high) = step.low.reshape(2, -1), step.high.reshape(2, -1)
        known = step.rounding[self.count :] < np.inf
        centre_low, centre_high = np.where(known, centre_low, -np.inf), np.where(known, centre_high, np.inf)
        least, most = step.least_slope[:, : self.count], step.most_slope[:, : self.count]
        slack = (len(args) + self.linear.shape[1] + 4) * _SLACK
        slope, spread = (least + most) / 2, (most - least) / 2 + slack * _size(least, most)
        linear = np.einsum("ab,anb->nb", slope, self.linear[args])
        rest = _up((np.abs(slope) * self.rest[args] + spread * self.reach[args]).sum(axis=0), slack)
        reach = _up(np.abs(linear).sum(axis=0) + rest, slack)
        plain = _up(np.maximum(high - centre_low, centre_high - low))
        useful = (rest < plain) & ~np.atleast_1d(step.jumps)[: self.count]
        np.copyto(self.linear[index], linear, where=useful)
        self.rest[index] = np.where(useful, rest, plain)
        self.reach[index] = reach = np.where(useful, reach, plain)
        low[:], high[:] = np.fmax(low, _down(centre_low - reach)), np.fmin(high, _up(centre_high + reach))


def _backward(tape: Tape, steps: list[_Step], output: int, input_error: Floats, count: int) -> Floats:
    """Each rounding, times the output's sensitivity to it, which is within `radius` of `middle`.

    A compiler may round a product for one use and fuse it into another. So only sums and functions, which
    have one computed value, get credit for cancelling; the others count their `uses` one by one.
    """
    sums = np.zeros((tape.inputs + len(tape.nodes), 3, count))
    middle, radius, uses = sums.swapaxes(0, 1)
    middle[output] = uses[output] = 1
    total, slack = np.zeros(count), (len(tape.nodes) + 4) * _SLACK
    for index in reversed(range(tape.inputs, output + 1)):
        node, step = tape.nodes[index - tape.inputs], steps[index - tape.inputs]
        size = np.abs(middle[index]) + radius[index]
        single = node.op in NUMPY or len(node.weights) + bool(node.bias) > 1
        effect = size if single else uses[index]
        total += (effect * (1 + slack) + _TINY) * step.rounding
        centre, gain = (step.least_slope + step.most_slope) / 2, _size(step.least_slope, step.most_slope)
        spread = (step.most_slope - step.least_slope) / 2 + slack * gain
        changes = centre * middle[index], spread * np.abs(middle[index]) + gain * (1 + slack) * radius[index] + _TINY
        for arg, change in zip(node.args, np.stack([*changes, gain * (1 + slack) * effect], axis=1), strict=True):
            sums[arg] += change
    total += input_error @ (np.abs(middle) + radius)[: tape.inputs]
    return _up(total, slack)


def rounding_error(
    tape: Tape,
    box: ArrayLike,
    unit: float = 2.0**-53,
    *,
    accuracy: Mapping[str, Accuracy] = NUMPY,
    input_error: ArrayLike = 0.0,
    smallest: float = _TINY,
    largest: float = 2.0**1000,
    boxes: int = 2048,
) -> Floats:
    """For each output, a bound on |computed - real| at every real input in `box`, of shape (n, 2); else inf.

    The computation starts from inputs that are within `input_error` of the real ones. It rounds constants and
    results to nearest, with roundoff `unit`, and adds a sum's terms from left to right, the bias last. It may
    fuse a product into a sum, and flush results below `smallest` to 0. A value past `largest` has no bound. A jump
    whose side rounding may change counts in full. The defaults describe `Tape.__call__`.

    The parts with the largest bounds are halved, until about this many `boxes` have been analysed.
    """
    arithmetic = _Arithmetic(unit, accuracy, smallest, largest)
    parts, given = np.array(box, float)[None], np.full(tape.inputs, input_error, float)
    read = np.isin(range(tape.inputs), tape.inputs_read)
    widths = np.where(read & (parts[0, :, 1] > parts[0, :, 0]), np.diff(parts[0])[:, 0], np.inf)
    while 2 * len(parts) <= min(boxes, _BATCH):
        parts = _halved(parts, widths)
    errors = arithmetic.errors(tape, parts, given)
    for _ in range(boxes // _BATCH - 1):
        worst = np.where(errors < np.inf, errors, 0).max(axis=0) + _TINY
        kept, cut = np.split(np.argsort((errors / worst).max(axis=1)), [-_BATCH // 2])
        halves = _halved(parts[cut], widths)
        found = np.minimum(arithmetic.errors(tape, halves, given), np.tile(errors[cut], (2, 1)))
        parts, errors = np.r_[parts[kept], halves], np.r_[errors[kept], found]
    return errors.max(axis=0)


def _halved(parts: Floats, widths: Floats) -> Floats:
    """Each across its relatively longest side: all the lower halves, then the upper."""
    rows, axes = np.arange(len(parts)), (np.diff(parts)[..., 0] / widths).argmax(axis=1)
    lower, upper = parts.copy(), parts.copy()
    lower[rows, axes, 1] = upper[rows, axes, 0] = parts[rows, axes].mean(axis=1)
    return np.r_[lower, upper]
