"""The oracle: a tape at one point, in 400-bit ball arithmetic. It shares only the tape with trimtab."""

import math
from itertools import product

from flint import arb, ctx

NAN = arb("nan")
_FUNCTIONS = {
    "mul": lambda a, b: a * b,
    "square": lambda a: a * a,
    "recip": lambda a: 1 / a,
    "root": lambda a: a.sqrt() if a > 0 else arb(0),
    "abs": abs,
    "max": lambda a, b: a.max(b),
}


def precisely():
    return ctx.workprec(400)


def _table(values, positions):
    sides = []
    for size, p in zip(values.shape, positions, strict=True):
        p = p.max(arb(0)).min(arb(size - 1))
        cell = min(int(float(p.mid())), size - 2)
        sides.append([(cell, 1 - (p - cell)), (cell + 1, p - cell)])
    return sum(math.prod(w for _, w in c) * float(values[tuple(i for i, _ in c)]) for c in product(*sides))


def evaluate(tape, point):
    """Call it within `precisely`. An undefined output is not finite."""
    values = [arb(x) for x in point]
    for node in tape.nodes:
        args = [values[i] for i in node.args]
        if node.op == "where":
            values.append(args[1] if args[0] > 0 else args[2] if args[0] <= 0 else NAN)
        elif not all(a.is_finite() for a in args):
            values.append(NAN)
        elif node.op == "linear":
            values.append(sum((a * w for a, w in zip(args, node.weights, strict=True)), arb(node.bias)))
        elif node.op == "table":
            values.append(_table(node.table.values, args))
        else:
            values.append(_FUNCTIONS[node.op](*args) if node.op in _FUNCTIONS else getattr(args[0], node.op)())
    return [values[i] for i in tape.outputs]
