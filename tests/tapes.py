"""A tape for each operation, and a few that mix them, all of three inputs."""

import numpy as np

from trimtab.core.symbols import build
from trimtab.core.table import Table
from trimtab.core.tape import OPERATIONS, Node
from trimtab.core.tracing import trace

_RANDOM = np.random.default_rng(0)
_LAYERS = [_RANDOM.normal(size=shape) for shape in ((12, 3), (12, 12), (2, 12))]
_TABLE = Table(_RANDOM.normal(size=(7, 5)))


def _single(op):
    arguments = OPERATIONS[op].__code__.co_argcount - 1
    return build(3, lambda recorder, x: [recorder.apply(op, *x[:arguments])])


def _traced(f):
    return trace(f, (3,), None, "f")


TAPES = {op: _single(op) for op in OPERATIONS} | {
    "table": build(3, lambda recorder, x: [recorder.record(Node("table", (0, 1), table=_TABLE))]),
    "cancelling sum": _traced(lambda x: [0.1 * x[0] + 1e6 + x[1] / 3 - 0.7 * x[2] - 1e6 * (1 + 1e-9)]),
    "network": _traced(lambda x: _LAYERS[2] @ np.tanh(_LAYERS[1] @ np.tanh(_LAYERS[0] @ x + 0.3))),
    "mixed": _traced(lambda x: [np.sin(x[0] * x[1]) / (2 + np.cos(x[2])) - x[0] * abs(x[0]), np.hypot(x[0], x[1])]),
    "guarded root": _traced(lambda x: [np.where(x[0] > 0.5, np.sqrt(x[0]), x[1])]),
    "laundered pole": _traced(lambda x: [np.clip(np.tanh(1 / x[0]), -0.5, 0.5), 0 * np.log(x[1]), 1 / x[2] - 1 / x[2]]),
}
