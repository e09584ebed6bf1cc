"""The tape: a function as a flat list of scalar operations.

A tape means its operations in real arithmetic. An operation on an undefined value is undefined,
except in the branch that `where` does not take.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np

from .arrays import Floats
from .table import Table

MAX_OPERATIONS = 100_000

# Each takes an array namespace (NumPy or JAX), then its arguments.
OPERATIONS: dict[str, Callable[..., Any]] = {
    "mul": lambda xp, a, b: a * b,
    "square": lambda xp, a: a * a,
    "recip": lambda xp, a: xp.reciprocal(a),
    "sqrt": lambda xp, a: xp.sqrt(a),
    "root": lambda xp, a: xp.sqrt(xp.maximum(a, 0.0)),  # of what is non-negative by construction
    "exp": lambda xp, a: xp.exp(a),
    "log": lambda xp, a: xp.log(a),
    "sin": lambda xp, a: xp.sin(a),
    "cos": lambda xp, a: xp.cos(a),
    "tanh": lambda xp, a: xp.tanh(a),
    "atan": lambda xp, a: xp.arctan(a),
    "abs": lambda xp, a: xp.abs(a),
    "max": lambda xp, a, b: xp.maximum(a, b),
    "floor": lambda xp, a: xp.floor(a),
    "where": lambda xp, test, a, b: xp.where(test > 0, a, xp.where(test <= 0, b, xp.nan)),
}


class Node(NamedTuple):
    """One of OPERATIONS, "table", or "linear": bias + weights . args. A constant is linear with no args."""

    op: str
    args: tuple[int, ...]
    weights: tuple[float, ...] = ()
    bias: float = 0.0
    inverts_matrix: bool = False  # marks 1 / determinant, so that a pole can be called by its name
    table: Table | None = None

    def evaluate(self, args: list[Any], xp: Any) -> Any:
        if self.op != "linear":
            return (self.table or OPERATIONS[self.op])(xp, *args)
        terms = [a if w == 1 else w * a for w, a in zip(self.weights, args, strict=True)]
        if self.bias or not terms:
            terms.append(self.bias)
        return sum(terms[1:], terms[0])


@dataclass(frozen=True)
class Tape:
    """Values are numbered from the inputs on, and each node reads only earlier ones."""

    inputs: int
    nodes: tuple[Node, ...]
    outputs: tuple[int, ...]

    def run(self, inputs: Sequence[Any], apply: Callable[[Node, list[Any]], Any]) -> list[Any]:
        """The outputs in any arithmetic: `apply` gives a node's value from its arguments'."""
        values = list(inputs)
        for node, spent in zip(self.nodes, self._spent, strict=True):
            values.append(apply(node, [values[i] for i in node.args]))
            for i in spent:  # so that the next array can take its place in the cache
                values[i] = None
        return [values[i] for i in self.outputs]

    @cached_property
    def _spent(self) -> list[list[int]]:
        """For each node, the values that it is the last to need."""
        last = {i: place for place, node in enumerate(self.nodes) for i in node.args}
        spent: list[list[int]] = [[] for _ in self.nodes]
        for i in last.keys() - set(self.outputs):
            spent[last[i]].append(i)
        return spent

    @cached_property
    def block(self) -> int:
        """How many rows of a batch it takes at a time."""
        return rows_in_cache(self.inputs + max(accumulate((1 - len(spent) for spent in self._spent), initial=0)))

    def evaluate(self, inputs: Sequence[Any], xp: Any, keep: Mapping[Node, Callable[[Any], Any]] | None = None) -> Any:
        """The outputs, stacked on a first axis, from one array an input. `keep` may wrap some nodes' values."""

        def apply(node: Node, args: list[Any]) -> Any:
            value = node.evaluate(args, xp)
            return keep[node](value) if keep and node in keep else value

        shape = xp.shape(inputs[0])
        return xp.stack([xp.broadcast_to(value, shape) for value in self.run(inputs, apply)])

    def __call__(self, points: Floats) -> Floats:
        """Shape (N, inputs) to (N, outputs), NaN where undefined."""
        result = np.empty((len(points), len(self.outputs)))
        with np.errstate(all="ignore"):
            for start in range(0, len(points), self.block):
                rows = slice(start, start + self.block)
                values = self.run(list(points[rows].T.copy()), lambda node, args: node.evaluate(args, np))
                for column, value in enumerate(values):
                    result[rows, column] = value
        return result

    @property
    def inputs_read(self) -> list[int]:
        """The inputs that a node or an output reads, in order."""
        return sorted({i for reads in (*(n.args for n in self.nodes), self.outputs) for i in reads if i < self.inputs})

    def selecting(self, outputs: Sequence[int]) -> "Tape":
        """The tape of these values, without the nodes that they do not need."""
        needed = set(outputs)
        for index in reversed(range(len(self.nodes))):
            if index + self.inputs in needed:
                needed.update(self.nodes[index].args)
        renumbered = {i: i for i in range(self.inputs)}
        nodes = []
        for index, node in enumerate(self.nodes, self.inputs):
            if index in needed:
                renumbered[index] = len(renumbered)
                nodes.append(node._replace(args=tuple(renumbered[i] for i in node.args)))
        return Tape(self.inputs, tuple(nodes), tuple(renumbered[i] for i in outputs))


def rows_in_cache(values_each: int) -> int:
    """How many rows of a batch are few enough for their intermediate values to stay in the cache."""
    return max(256, 2**19 // (values_each + 32))
