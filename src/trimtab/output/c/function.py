"""Any tape as a static C function, with a bound on that function's rounding error."""

import math
from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from ...core.arrays import Floats, Ints
from ...core.rounding import rounding_error
from ...core.table import Table
from ...core.tape import Node, Tape
from .elementary import accuracy
from .precision import HEADROOM, Precision
from .text import array, defined, gathered, wrapped

_LANES = 8  # sums of the same values become a loop from this many on, padded to a multiple of it
_WIDE = 1024  # weights in a layer, from which flash matters more than converting them from 16 bits
_INFIX = {"mul": "{0} * {1}", "square": "{0} * {0}", "recip": "1 / {0}"}


def _runs(count: int) -> list[slice]:
    """A long sum is added in runs, and then the runs are. That is quicker, and rounds less."""
    length = math.isqrt(count - 1) + 1 if count > 8 else 8
    return [slice(start, start + length) for start in range(0, count, length)]


def _sum(terms: Sequence[str], runs: list[slice]) -> str:
    if len(runs) < 2:
        return " + ".join(terms)
    return " + ".join(f"({' + '.join(terms[run])})" for run in runs)


def _as_summed(tape: Tape) -> Tape:
    """With a node for each run. Equal runs stay apart, since a compiler may round them differently."""
    nodes: list[Node] = []

    def add(node: Node) -> int:
        nodes.append(node)
        return tape.inputs + len(nodes) - 1

    def apply(node: Node, args: list[int]) -> int:
        if len(runs := _runs(len(node.weights))) < 2:
            return add(node._replace(args=tuple(args)))
        parts = tuple(add(Node("linear", tuple(args[run]), node.weights[run])) for run in runs)
        return add(Node("linear", parts, (1.0,) * len(parts), node.bias))

    outputs = tape.run(range(tape.inputs), apply)
    return Tape(tape.inputs, tuple(nodes), tuple(outputs))


def _short_step(weights: Floats) -> float | None:
    """The power of two of which these are all 16-bit multiples, if there is one."""
    step = 2.0 ** math.frexp(np.abs(weights).max() / 32767.5)[1]
    return step if 2**16 / HEADROOM <= step <= 1 and not (weights % step).any() else None


def _paired(weights: Floats) -> Ints:
    """Two rows of 16-bit numbers in each row of 32-bit ones, which vector units take apart without shuffling."""
    rows = np.pad(weights.astype(np.int64), ((0, len(weights) % 2), (0, 0)))
    return rows[::2] * 2**16 + rows[1::2] % 2**16


def rounding_in(precision: Precision, tape: Tape, box: ArrayLike, input_error: ArrayLike, boxes: int) -> Floats:
    """`rounding_error` for C that adds just as the tape does."""
    return rounding_error(
        tape,
        box,
        precision.unit,
        accuracy=accuracy(precision),
        input_error=input_error,
        smallest=precision.smallest,
        largest=precision.far / 2,
        boxes=boxes,
    )


class Function:
    """`static void tt_NAME(const tt_real *in, tt_real *out)`. An output that is undefined is not finite."""

    def __init__(self, name: str, tape: Tape, precision: Precision) -> None:
        self.name, self.tape, self.precision = f"tt_{name}", tape.selecting(tape.outputs), precision

    def error(self, box: Floats, input_error: ArrayLike, boxes: int) -> Floats:
        """For each output, a bound on |C - real| for real inputs in `box` that arrive within `input_error`."""
        return rounding_in(self.precision, _as_summed(self.tape), box, input_error, boxes)

    @cached_property
    def source(self) -> str:
        return _Writer(self.name, self.tape, self.precision).source()


class _Writer:
    def __init__(self, name: str, tape: Tape, precision: Precision) -> None:
        self.name, self.tape, self.literal = name, tape, precision.literal
        self.nodes = dict(enumerate(tape.nodes, tape.inputs))
        self.values = {i: f"in[{i}]" for i in range(tape.inputs)}
        self.written: set[int] = set()  # by layers
        self.definitions: list[str] = []
        self.statements: list[str] = []
        self.helpers: dict[object, str] = {}
        self.arrays: dict[tuple[int, ...], str] = {}  # by the values that they hold
        self.sums, self.readers = defaultdict(list), defaultdict(list)
        for index, node in self.nodes.items():
            if len(node.weights) > 1:
                self.sums[node.args].append(index)
            for arg in node.args:
                self.readers[arg].append(index)

    def source(self) -> str:
        for index, node in self.nodes.items():
            if index in self.written:
                continue
            if node.op == "linear" and len(self.sums[node.args]) >= _LANES:
                self.layer(self.sums[node.args], node.args)
            else:
                self.statements.append(f"const tt_real v{index} = {self.expression(node)};")
                self.values[index] = f"v{index}"
        self.statements += [f"out[{k}] = {self.values[i]};" for k, i in enumerate(self.tape.outputs)]
        signature = f"static void {self.name}(const tt_real *in, tt_real *out)"
        return "\n\n".join([*self.definitions, defined(signature, ["(void)in;", *self.statements])])

    def expression(self, node: Node) -> str:
        args = [self.values[i] for i in node.args]
        if node.op == "linear":
            signs = {1.0: "", -1.0: "-"}
            terms = [signs.get(w, f"{self.literal(w)} * ") + a for w, a in zip(node.weights, args, strict=True)]
            parts = [_sum(terms, _runs(len(terms)))] * bool(terms)
            return " + ".join(parts + [self.literal(node.bias)] * bool(node.bias or not terms))
        if node.op in _INFIX:
            return _INFIX[node.op].format(*args)
        return f"{self.table(node.table) if node.table else f'tt_{node.op}'}({', '.join(args)})"

    def layer(self, members: list[int], args: tuple[int, ...]) -> None:
        """Sums of the same values, with the tanh of each if nothing else reads them."""
        readers = [self.readers[i] for i in members]
        squashed = set(members).isdisjoint(self.tape.outputs) and all(
            len(each) == 1 and self.nodes[each[0]].op == "tanh" for each in readers
        )
        results = [each[0] for each in readers] if squashed else members
        rows = np.array([[*self.nodes[i].weights, self.nodes[i].bias] for i in members])
        columns = np.pad(rows, ((0, -len(rows) % _LANES), (0, 0))).T
        weights, width, first = columns[:-1], columns.shape[1], members[0]
        step = _short_step(weights) if weights.size >= _WIDE else None
        entries = _paired(weights / step).flat if step else map(self.literal, weights.flat)
        self.definitions += [
            array("int32_t" if step else "tt_real", f"{self.name}_weights{first}", entries),
            array("tt_real", f"{self.name}_biases{first}", map(self.literal, columns[-1])),
        ]
        if args not in self.arrays:
            self.arrays[args] = f"x{first}"
            self.statements.append(gathered(f"x{first}", (self.values[i] for i in args)))
        loop = self.loop(len(args), width, bool(step), squashed)
        data = (
            f"{self.name}_weights{first}, {f'{self.literal(step / 2**16)}, ' if step else ''}{self.name}_biases{first}"
        )
        self.statements += [f"tt_real y{first}[{width}];", f"{loop}({data}, {self.arrays[args]}, y{first});"]
        self.arrays[tuple(results)] = f"y{first}"
        self.values |= {index: f"y{first}[{k}]" for k, index in enumerate(results)}
        self.written.update(members, results)

    def loop(self, count: int, width: int, short: bool, squashed: bool) -> str:
        """Each sum is written out, so that the loop over the sums is the innermost, which compilers vectorise."""
        if (key := (count, width, short, squashed)) not in self.helpers:
            self.helpers[key] = name = f"{self.name}_layer{len(self.helpers)}"
            halves = [f"tt_{('upper', 'lower')[j % 2]}(w[{j // 2 * width} + i])" for j in range(count)]
            factors = halves if short else [f"w[{j * width} + i]" for j in range(count)]
            total = _sum([f"{factor} * x[{j}]" for j, factor in enumerate(factors)], _runs(count))
            weights = "const int32_t *restrict w, tt_real step" if short else "const tt_real *restrict w"
            lines = [
                f"static void {name}({weights}, const tt_real *restrict b,",
                "    const tt_real *restrict x, tt_real *restrict y) {",
                f"    for (int i = 0; i < {width}; ++i)",
                wrapped(f"y[i] = {f'({total}) * step' if short else total} + b[i];", 8),
                *[f"    for (int i = 0; i < {width}; ++i) y[i] = tt_tanh(y[i]);"] * squashed,
            ]
            self.definitions.append("\n".join([*lines, "}"]))
        return self.helpers[key]

    def table(self, table: Table) -> str:
        """The same sum over corners as `core.table`."""
        if table not in self.helpers:
            self.helpers[table] = name = f"{self.name}_table{len(self.helpers)}"
            shape, axes = table.values.shape, range(table.values.ndim)
            lines = [f"static tt_real {name}({', '.join(f'tt_real p{a}' for a in axes)}) {{"]
            for a, size in enumerate(shape):
                lines += [
                    f"    const tt_real q{a} = p{a} < 0 ? 0 : p{a} > {size - 1} ? {size - 1} : p{a};",
                    f"    const int32_t c{a} = q{a} >= {size - 2} ? {size - 2} : q{a} >= 0 ? (int32_t)q{a} : 0;",
                    f"    const tt_real w{a}[2] = {{1 - (q{a} - (tt_real)c{a}), q{a} - (tt_real)c{a}}};",
                ]
            index = " + ".join(f"(c{a} + (k >> {a} & 1)) * {math.prod(shape[a + 1 :])}" for a in axes)
            weight = " * ".join(f"w{a}[k >> {a} & 1]" for a in axes)
            lines += [
                "    tt_real total = 0;",
                f"    for (int32_t k = 0; k < {2 ** len(shape)}; ++k)",
                wrapped(f"total += {name}_values[{index}] * ({weight});", 8),
                "    return total;\n}",
            ]
            values = array("tt_real", f"{name}_values", map(self.literal, table.values.flat))
            self.definitions += [values, "\n".join(lines)]
        return self.helpers[table]
