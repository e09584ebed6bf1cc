"""`export_c`: the header, the source, and what is promised of them."""

import hashlib
import os
import warnings
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from ...core.arrays import Floats, named, whole
from ...core.errors import FileError, ProblemError, TrimtabWarning
from ...model.controller import Controller
from ...model.problem import Problem
from ...online.adaptive import AdaptiveController
from ...proof.certificate import Certificate, percent
from ..fingerprint import fingerprint
from .adaptive import Adaptive
from .cover import Rounding
from .elementary import preamble
from .precision import SINGLE, precision_of
from .stateful import Stateful
from .stateless import Stateless
from .text import comment, identifier, labels, spans, wrapped

_NOTABLE = 0.01  # of an input's half-range: an error bound above this is worth a warning


@dataclass(frozen=True, eq=False, repr=False)
class Export:
    """The files that `export_c` wrote, and how far their code can be from `controller`.

    For each real x in `holds_in`, rounded to nearest and passed to C, each input is within `error` of the
    controller's in real arithmetic. Where the law may jump at a periodic state's seam, that is the controller's
    input at some state within `seam` of x. With a memory, both start from C's, and its update is within
    `memory_error`.
    """

    controller: Controller
    name: str  # the prefix of the C names
    header: Path
    source: Path
    error: Floats  # (m,)
    seam: Floats  # (n,)
    memory_error: Floats  # for each entry of the memory
    holds_in: Floats  # (n, 2)
    region_share: float | None  # of the certificate's volume, that `name_can_engage` keeps
    promise: list[str]  # the same in sentences, as in the header

    @property
    def with_rounding(self) -> Controller:
        """The same law, with room for the rounding in its problem's uncertainty. Its proof covers the C."""
        rounding = Rounding(self.controller.problem, self.error, self.seam, self.memory_error)
        return replace(self.controller, problem=rounding.allowed_for())

    def __repr__(self) -> str:
        return "\n".join([f"Wrote {self.header} and {self.source}.", *self.promise])


def export_c(
    thing: Controller | Certificate | AdaptiveController,
    folder: str | os.PathLike[str],
    *,
    name: str,
    dtype: Any = "float32",
    region_bytes: int = 8192,
) -> Export:
    """Write `name.h` and `name.c`: C99 with no heap and no library, and a proven bound on its rounding error.

    `name_control(x, u)` is the law; with parameters, setpoints or a memory, `name_init` and `name_step` run it on a
    struct. A certificate adds `name_can_engage`, whose cells take at most `region_bytes`. Only files that an earlier
    export wrote, and that are unchanged since, are replaced.
    """
    if not isinstance(thing, Controller | Certificate | AdaptiveController):
        raise ProblemError(f"Only a Controller, Certificate or AdaptiveController exports, not {thing!r:.60}.")
    if not isinstance(name, str) or not name.strip():
        raise ProblemError(f"name must be text, to name the files and the functions, not {name!r:.60}.")
    precision, budget, prefix = precision_of(dtype), whole(region_bytes, "region_bytes", 0), identifier(name)
    header, source = (Path(folder).expanduser() / f"{prefix}.{ending}" for ending in "hc")
    for path in header, source:
        _check_replaceable(path)
    controller = thing if isinstance(thing, Controller) else thing.controller
    problem, certificate = controller.problem, thing if isinstance(thing, Certificate) else None
    if problem.finer:
        raise ProblemError("A flat controller cannot be exported. Export the one that it came from.")
    if isinstance(thing, AdaptiveController):
        code: Stateless | Stateful = Adaptive(thing, prefix, precision)
    else:
        code = (Stateless if problem.flat is problem else Stateful)(controller, certificate, prefix, precision, budget)
    bounds, share = (code.error, code.seam, code.memory_error, code.box), code.region.share if code.region else None
    export = Export(controller, prefix, header, source, *bounds, share, _promise(problem, code))
    body = "\n\n".join(code.definitions)
    _write(header, _header(export, name, thing, code))
    _write(source, f'#include "{prefix}.h"\n\n{preamble(body, precision)}\n\n{body}\n')
    if not (export.error <= _NOTABLE * problem.input_scale).all():
        remedy = 'give the states as deviations from the goal, or export with dtype="float64"'
        warnings.warn(
            f"In {precision.dtype} the input may be off by ({named(problem.plant.inputs, export.error)}). "
            f"A law that jumps counts its jump in full{f'. Otherwise {remedy}' * (precision is SINGLE)}.",
            TrimtabWarning,
            stacklevel=2,
        )
    return export


def _promise(problem: Problem, code: Stateless | Stateful) -> list[str]:
    states = problem.plant.states
    said = [
        f"Rounding, that of the state included, moves the input by at most "
        f"({named(problem.plant.inputs, code.error * 1.0001)}), for {spans(states, code.box)}.",
        *code.notes,
    ]
    said += [
        f"The law may jump where {states[i]} wraps. Within {code.seam[i] * 1.01:.3g} of there, it may take either side."
        for i in np.flatnonzero(code.seam)
    ]
    if code.region:
        said += [
            f"{code.prefix}_can_engage keeps {percent(code.region.share)} of the proved volume.",
            Rounding(problem, code.error, code.seam, code.memory_error).verdict(),
        ]
    return said


def _header(export: Export, title: str, thing: object, code: Stateless | Stateful) -> str:
    problem, macro = export.controller.problem, export.name.upper()
    plant, extension, stateful = problem.plant, problem.extension, isinstance(code, Stateful)
    about = f"{title}: a feedback law that brings the state to "
    about += "its goal." if extension.moves[: extension.n].any() else f"({named(plant.states, problem.goal)})."
    about += f" Call it once every {plant.dt:g} units of the model's time." if plant.dt else ""
    if problem.schedule:
        about += f" It takes {spans(extension.constant_names, extension.ranges)}."
    lines = [
        comment(about, f"Fingerprint: {fingerprint(export.controller)}", *export.promise),
        f"#ifndef {macro}_TRIMTAB_H\n#define {macro}_TRIMTAB_H\n",
        "/* The size of each vector, and the places in it. */",
    ]
    for size, vector, names in (
        ("STATES", "X", plant.states),
        ("INPUTS", "U", plant.inputs),
        ("READINGS", "Y", plant.outputs * stateful),
        ("PARAMETERS", "P", plant.parameters),
        ("SETPOINTS", "SETPOINT", extension.setpoints),
        ("MEMORIES", "MEMORY", extension.memory_names),
    ):
        lines += [f"#define {macro}_{size} {len(names)}"] * bool(names)
        lines += [
            f"#define {macro}_{vector}_{label} {index} {comment(names[index][:80])}"
            for index, label in enumerate(labels(names))
        ]
    lines += [
        f"\n#define {macro}_BAD_STATE 1 /* a reading is not finite, or is too many turns away to place within one */",
        f"#define {macro}_UNDEFINED 2 /* the law or its observer is undefined there, or overflows */",
        *[f"#define {macro}_OUT_OF_RANGE 3 /* a parameter, a setpoint or u0 is NaN or outside its range */"] * stateful,
        '\n#ifdef __cplusplus\nextern "C" {\n#endif\n',
        *code.declarations,
    ]
    if isinstance(thing, Certificate):
        use = f"{code.engage_use} 0 means not known, not unsafe. Ask until it gives 1, then latch."
        lines += [comment(use, thing.claim, *thing.assumptions), f"{wrapped(code.engage_signature, 0)};\n"]
    return "\n".join([*lines, "#ifdef __cplusplus\n}\n#endif\n#endif\n"])


def _stamp(content: bytes) -> bytes:
    return f"/* Written by trimtab, checksum {hashlib.sha256(content).hexdigest()[:16]}. */".encode()


def _check_replaceable(path: Path) -> None:
    if os.path.lexists(path):
        first, _, rest = (path.read_bytes() if path.is_file() else b"").replace(b"\r\n", b"\n").partition(b"\n")
        if first != _stamp(rest):
            raise FileError(f"{path} is not an export, or has been edited since. Move it, or choose another name.")


def _write(path: Path, text: str) -> None:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(_stamp(text.encode()) + b"\n" + text.encode())
    except OSError as error:
        raise FileError(f"Cannot write {path}: {error.strerror}.") from error
