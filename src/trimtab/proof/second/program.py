"""A tape with its linear nodes multiplied out, and gathered into matrices."""

from __future__ import annotations

from collections import defaultdict
from typing import TYPE_CHECKING, NamedTuple

from flint import arb, arb_mat

from .balls import ONE, ZERO

if TYPE_CHECKING:
    from ...core.tape import Node, Tape

_BIAS = -1
_LONGEST_SUM = 64  # a longer one is not multiplied into others, which would take quadratic time


class Step(NamedTuple):
    operation: Node | arb_mat  # a matrix has a row for each result, and a last column of biases
    args: tuple[int, ...]
    results: list[int]


class Program:
    """Values keep the tape's numbers. An argument whose weight is 0 is kept, since it may be undefined."""

    def __init__(self, tape: Tape) -> None:
        self.outputs = tape.outputs
        sums = _multiplied_out(tape)
        others = {index: node for index, node in enumerate(tape.nodes, tape.inputs) if index not in sums}
        needed = {*tape.outputs, *(i for node in others.values() for i in node.args)}
        needed.update(i for terms in sums.values() for i in terms)
        layers = defaultdict(list)
        for index in sorted(needed & sums.keys()):
            layers[tuple(sorted(sums[index].keys() - {_BIAS}))].append(index)
        steps = [Step(node, node.args, [index]) for index, node in others.items()]
        for args, results in layers.items():
            steps.append(Step(arb_mat([[sums[row][i] for i in (*args, _BIAS)] for row in results]), args, results))
        self.steps = sorted(steps, key=lambda step: step.results[0])


def _multiplied_out(tape: Tape) -> dict[int, dict[int, arb]]:
    """Each linear node's weights on earlier values."""
    sums: dict[int, dict[int, arb]] = {}
    for index, node in enumerate(tape.nodes, tape.inputs):
        if node.op == "linear":
            terms = {_BIAS: arb(node.bias)}
            for weight, arg in zip(node.weights, node.args, strict=True):
                inner = sums[arg] if arg in sums and len(sums[arg]) <= _LONGEST_SUM else {arg: ONE}
                for source, factor in inner.items():
                    terms[source] = terms.get(source, ZERO) + factor * weight
            sums[index] = terms
    return sums
