"""Builds exported C for this machine, and calls it on many states."""

import ctypes
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np
from cortex import WARNINGS

_LOOP = """
#include "{header}"
#define N {n}
/* Each state waits for the last input, as in a control loop, so that calls cannot overlap. */
void each(long count, const {real} *states, {real} *inputs, int *flags, {real} wait) {{
    {real} x[N], u[{m}] = {{0}};
    for (long row = 0; row < count; ++row) {{
        for (int i = 0; i < N; ++i) x[i] = wait ? states[row * N + i] + (wait - 1) * u[0] : states[row * N + i];
        flags[row] = {call};
        for (int j = 0; j < {m}; ++j) inputs[row * {m} + j] = u[j];
    }}
}}
"""


def on_host(export, *, call=None, dtype="float32", options=("-O2",)):
    """A function from rows of x to the flags and u of the int expression `call`, and the seconds that a call took."""
    real = {"float32": "float", "float64": "double"}[dtype]
    n, m, call = len(export.holds_in), len(export.error), call or f"{export.name}_control(x, u)"
    with tempfile.TemporaryDirectory() as folder:
        loop, library = Path(folder, "loop.c"), Path(folder, "law.so")
        loop.write_text(_LOOP.format(header=export.header.name, real=real, n=n, m=m, call=call))
        files = ["-I", export.header.parent, loop, export.source, "-o", library]
        subprocess.run(["gcc", *WARNINGS, *options, "-shared", "-fPIC", "-nostdlib", *files], check=True)
        each = ctypes.CDLL(str(library)).each
    each.argtypes = [ctypes.c_long, *[np.ctypeslib.ndpointer(flags="C")] * 3, getattr(ctypes, f"c_{real}")]

    def run(rows, wait=False):
        x = np.ascontiguousarray(rows, dtype)
        u, flags = np.ones((len(x), m), dtype), np.ones(len(x), np.intc)
        began = time.perf_counter()
        each(len(x), x, u, flags, wait)
        return flags, u.astype(float), (time.perf_counter() - began) / len(x)

    return run
