"""Exported C as a Python object, through this machine's `cc` and ctypes, and what a finer model needs."""

import ctypes
import subprocess
import tempfile
from pathlib import Path

import numpy as np

STRICT = ["-std=c99", "-Wall", "-Wextra", "-Wdouble-promotion", "-pedantic", "-Werror", "-O2"]


class Compiled:
    """`law.init(...)`, `law.step(...)` and `law.can_engage(...)` take the C functions' arrays, and None for null."""

    def __init__(self, export, dtype="float32", options=(), fields=()):
        """`fields` are members of the struct, such as "memory[0]", for `read` to give."""
        self.name, self.dtype, self.u = export.name, dtype, np.zeros(len(export.error), dtype)
        reader = "".join(f"out[{i}] = (double)state.{field};" for i, field in enumerate(fields))
        holder = f'#include "{export.header.name}"\n{self.name}_state state;\n'
        holder += f"void read_fields(double *out) {{ (void)out; {reader} }}\n"
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, "holder.c").write_text(holder)
            files = ["-I", export.header.parent, Path(folder, "holder.c"), export.source, "-o", Path(folder, "law.so")]
            subprocess.run(["cc", *STRICT, *options, "-shared", "-fPIC", *files], check=True)
            self._library = ctypes.CDLL(str(Path(folder, "law.so")))
        self._state, self._fields = ctypes.byref(ctypes.c_char.in_dll(self._library, "state")), np.zeros(len(fields))

    def _call(self, function, *vectors):
        arrays = [None if vector is None else np.ascontiguousarray(vector, self.dtype).ctypes for vector in vectors]
        return getattr(self._library, f"{self.name}_{function}")(self._state, *arrays)

    def init(self, *vectors):
        return self._call("init", *vectors)

    def step(self, *vectors):
        """The flag and the input."""
        return self._call("step", *vectors, self.u), self.u.astype(float)

    def can_engage(self, *vectors):
        return bool(self._call("can_engage", *vectors))

    def read(self):
        self._library.read_fields(self._fields.ctypes)
        return self._fields.copy()


def flow(rates, x, seconds, steps):
    """The state after that many steps of classical Runge-Kutta on dx/dt = rates(x)."""
    h = seconds / steps
    for _ in range(steps):
        k1 = rates(x)
        k2 = rates(x + h / 2 * k1)
        k3 = rates(x + h / 2 * k2)
        x = x + h / 6 * (k1 + 2 * k2 + 2 * k3 + rates(x + h * k3))
    return x


def quantised(values, step):
    return np.round(np.divide(values, step)) * step


def columns(rows):
    return [np.array(column) for column in zip(*rows, strict=True)]
