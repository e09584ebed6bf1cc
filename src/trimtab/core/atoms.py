"""A tape with its chains of linear operations multiplied out, in exact rational arithmetic.

What is left are atoms: nonlinear operations on linear combinations of earlier ones. Enclosures are far
tighter on this form, since errors cancel as they really do. The operations are the tape's, but for "relu"
in place of "max" and "copy" in place of "linear", and "where" takes a - b as a fourth argument.
"""

from fractions import Fraction
from functools import lru_cache

from .table import Table
from .tape import Node, Tape

ONE = -1  # the key of a combination's constant term
LONG = 256  # terms, and
PRECISE = 2048  # bits, past which a combination becomes a value of its own, or chains grow without end

# A zero weight is kept, since it still passes on "undefined".
Combination = dict[int, Fraction]


class Atoms:
    """Values are numbered from the inputs on."""

    def __init__(self, inputs: int) -> None:
        self.inputs = inputs
        self.depth = [0] * inputs
        self.definitions: list[tuple[str | Table, tuple[Combination, ...]]] = []
        self.known: dict[object, int] = {}
        self.outputs: list[Combination] = []

    def add(self, op: str | Table, *args: Combination) -> Combination:
        key = (op, *(frozenset(arg.items()) for arg in args))
        if key not in self.known:
            self.known[key] = len(self.depth)
            self.depth.append(1 + max((self.depth[i] for arg in args for i in arg if i != ONE), default=0))
            self.definitions.append((op, args))
        return {self.known[key]: Fraction(1)}

    def combine(self, *terms: tuple[Fraction | int, Combination]) -> Combination:
        total: Combination = {}
        for weight, combination in terms:
            for index, value in combination.items():
                product = value if weight == 1 else weight * value
                total[index] = total[index] + product if index in total else product
        total = {i: value for i, value in total.items() if value or i >= self.inputs}
        if len(total) > LONG or any(value.denominator.bit_length() > PRECISE for value in total.values()):
            return self.add("copy", total)
        return total

    def apply(self, node: Node, args: list[Combination]) -> Combination:
        constants = [arg.get(ONE, Fraction(0)) if arg.keys() <= {ONE} else None for arg in args]
        if node.op == "linear":
            terms = zip(map(Fraction, node.weights), args, strict=True)
            return self.combine((Fraction(node.bias), {ONE: Fraction(1)}), *terms)
        if node.op == "mul":
            for constant, other in zip(constants, reversed(args), strict=True):
                if constant is not None:
                    return self.combine((constant, other))
        if node.op == "recip" and constants[0]:
            return {ONE: 1 / constants[0]}
        if node.op == "max":
            # Starting from the variable keeps a far-off limit, such as 1e20, from swamping it in floats.
            base, other = args if constants[0] is None else reversed(args)
            return self.combine((1, base), (1, self.add("relu", self.combine((1, other), (-1, base)))))
        if node.op == "where":
            return self.add("where", *args, self.combine((1, args[1]), (-1, args[2])))
        return self.add(node.table or node.op, *args)


@lru_cache(maxsize=16)
def collapse(tape: Tape) -> Atoms:
    atoms = Atoms(tape.inputs)
    atoms.outputs = tape.run([{i: Fraction(1)} for i in range(tape.inputs)], atoms.apply)
    return atoms
