"""A tape as equations that a person can read. Constants are rounded to six digits."""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import count
from typing import NamedTuple

from .tape import Node, Tape

_CHOICE, _SUM, _PRODUCT, _POWER, _ATOM = range(5)  # how tightly a text binds
_REPEATED, _NESTED = 16, 72  # characters, past which a part that is used twice, or once, gets a name


class _Term(NamedTuple):
    """The sign is kept apart, so that a sum can show it as a subtraction."""

    text: str
    binding: int = _ATOM
    negative: bool = False
    constant: bool = False
    divisor: str | None = None  # the text is 1 / divisor

    def __neg__(self) -> "_Term":
        return self._replace(negative=not self.negative)

    def unsigned(self, binding: int) -> str:
        return self.text if self.binding >= binding else f"({self.text})"

    def signed(self, binding: int = _CHOICE) -> str:
        if not self.negative:
            return self.unsigned(binding)
        return _Term(f"-{self.unsigned(_PRODUCT)}", _SUM).unsigned(binding)


def symbol(name: str) -> str:
    """A name as it stands in a formula: quoted, unless it is one word."""
    return name if name.isidentifier() else repr(name)


def equations(tape: Tape, inputs: Sequence[str], outputs: Sequence[str], *, most_terms: int = 300) -> list[str]:
    """A line "output = ..." for each output, then one for each named part.

    `inputs` are names, and `outputs` the left sides as they are to stand. If the tape has more than `most_terms`
    terms, as a network has, its longest outputs are described instead.
    """
    names = [symbol(name) for name in inputs]
    alone = [tape.selecting([output]) for output in tape.outputs]
    written = sorted(range(len(alone)), key=lambda i: _terms(alone[i]))
    while _terms(short := tape.selecting([tape.outputs[i] for i in written])) > most_terms:
        written.pop()
    unused = (name for i in count(1) if (name := f"t{i}") not in (*inputs, *outputs))
    texts, parts = _written(short, names, unused)
    sides = dict(zip(written, texts, strict=True))
    return [f"{left} = {sides.get(i) or _described(alone[i], names)}" for i, left in enumerate(outputs)] + parts


def _terms(tape: Tape) -> int:
    return sum(len(node.args) for node in tape.nodes)


def _described(tape: Tape, names: list[str]) -> str:
    kinds = Counter({"linear": "weighted sum", "mul": "product"}.get(node.op, node.op) for node in tape.nodes)
    constants = sum(abs(value) not in (0, 1) for node in tape.nodes for value in (node.bias, *node.weights))
    constants += sum(table.values.size for table in {node.table for node in tape.nodes} if table)
    return (
        f"a function of {', '.join(names[i] for i in tape.inputs_read)} with {constants:,} constants "
        f"and {len(tape.nodes):,} operations ({', '.join(f'{kind}: {n:,}' for kind, n in kinds.most_common())})"
    )


def _written(tape: Tape, names: list[str], unused: Iterator[str]) -> tuple[list[str], list[str]]:
    """Each output's formula, and the definitions of the parts that they name."""
    uses = Counter([*tape.outputs, *(i for node in tape.nodes for i in node.args)])
    terms, parts = [_Term(name) for name in names], []
    for index, node in enumerate(tape.nodes, tape.inputs):
        term = _term(node, [terms[i] for i in node.args])
        only_an_output = uses[index] == 1 and index in tape.outputs
        if len(term.text) > (_REPEATED if uses[index] > 1 else _NESTED) and not only_an_output:
            name = next(unused)
            if node.op == "recip":
                parts.append(f"{name} = {terms[node.args[0]].signed()}")
                term = _term(node, [_Term(name)])
            else:
                parts.append(f"{name} = {term.text}")
                term = _Term(name, negative=term.negative)
        terms.append(term)
    return [terms[i].signed() for i in tape.outputs], parts


def _number(value: float) -> _Term:
    return _Term(f"{abs(value):.6g}", negative=value < 0, constant=True)


def _product(a: _Term, b: _Term) -> _Term:
    a, b = (b, a) if (a.divisor or b.constant) and not b.divisor else (a, b)
    right = f"/ {b.divisor}" if b.divisor else f"* {b.unsigned(_PRODUCT)}"
    return _Term(f"{a.unsigned(_PRODUCT)} {right}", _PRODUCT, a.negative != b.negative)


def _sum(node: Node, args: list[_Term]) -> _Term:
    terms = [
        a if weight == 1 else -a if weight == -1 else _product(_number(weight), a)
        for weight, a in zip(node.weights, args, strict=True)
    ]
    if node.bias or not terms:
        terms.insert(0 if terms and terms[0].negative and node.bias > 0 else len(terms), _number(node.bias))
    if len(terms) == 1:
        return terms[0]
    rest = (f"- {term.unsigned(_PRODUCT)}" if term.negative else f"+ {term.unsigned(_SUM)}" for term in terms[1:])
    return _Term(" ".join([terms[0].signed(_SUM), *rest]), _SUM)


def _term(node: Node, args: list[_Term]) -> _Term:
    match node.op, args:
        case "linear", _:
            return _sum(node, args)
        case "mul", [a, b]:
            return _product(a, b)
        case "square", [a]:
            return _Term(f"{a.unsigned(_ATOM)}^2", _POWER)
        case "recip", [a]:
            return _Term(f"1 / {a.unsigned(_POWER)}", _PRODUCT, a.negative, divisor=a.unsigned(_POWER))
        case "max", [a, b] if all(term.negative or term.constant for term in args):  # how min is recorded
            return -_Term(f"min({(-a).signed()}, {(-b).signed()})")
        case "where", [test, a, b]:
            condition = f"{test.unsigned(_SUM)} {'<' if test.negative else '>'} 0"
            return _Term(f"{a.signed(_SUM)} if {condition} else {b.signed()}", _CHOICE)
    name = "sqrt" if node.op == "root" else node.op
    if node.table:
        name = "table_" + "x".join(map(str, node.table.values.shape))
    return _Term(f"{name}({', '.join(a.signed() for a in args)})")
