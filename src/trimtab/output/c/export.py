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
from ...model.uncertainty import Uncertainty, spelled_out
from ...proof.certificate import Certificate, percent
from ..fingerprint import fingerprint
from .elementary import preamble
from .law import Law
from .precision import SINGLE, precision_of
from .reading import Reading
from .region import Region
from .text import array, comment, identifier, labels, wrapped

_NOTABLE = 0.01  # of an input's half-range: an error bound above this is worth a warning
_SPARE = 1.01  # a proof leaves this room, since the bound for its own problem may come out a little different


@dataclass(frozen=True, eq=False, repr=False)
class Export:
    """The files that `export_c` wrote, and how far their code can be from `controller`.

    For each real x in `holds_in`, rounded to nearest and passed to C, each input is within `error` of the
    controller's in real arithmetic. Where the law may jump at a periodic state's seam, that is the controller's
    input at some state within `seam` of x.
    """

    controller: Controller
    name: str  # the prefix of the C names
    header: Path
    source: Path
    error: Floats  # (m,)
    seam: Floats  # (n,)
    holds_in: Floats  # (n, 2)
    region_share: float | None  # of the certificate's volume, that `name_can_engage` keeps

    @property
    def with_rounding(self) -> Controller:
        """The same law, with `error` and `seam` added to its problem's uncertainty. Its proof covers the C."""
        problem = self.controller.problem
        per_step, measurement, actuator = problem.disturbances
        bounds = Uncertainty(
            per_step=per_step, measurement=measurement + _SPARE * self.seam, actuator=actuator + _SPARE * self.error
        )
        bounded = problem.changed(uncertainty=spelled_out(bounds, len(per_step), len(measurement), len(actuator)))
        return replace(self.controller, problem=bounded)

    @property
    def promise(self) -> list[str]:
        """The same in sentences, as in the header."""
        problem, name = self.controller.problem, self.name
        states, (_, measurement, actuator) = problem.plant.states, problem.disturbances
        spans = ", ".join(f"{s} from {low} to {high}" for s, (low, high) in zip(states, self.holds_in, strict=True))
        said = [
            f"Rounding, that of the state included, moves the input by at most "
            f"({named(problem.plant.inputs, self.error * 1.0001)}), for {spans}."
        ]
        said += [
            f"The law may jump where {states[i]} wraps. Within {self.seam[i] * 1.01:.3g} of there, "
            "it may take either side."
            for i in np.flatnonzero(self.seam)
        ]
        if self.region_share is not None:
            covered = (self.error <= actuator).all() and (self.seam <= measurement).all()
            said += [
                f"{name}_can_engage keeps {percent(self.region_share)} of the proved volume.",
                "The proof covers this rounding while the state stays in those ranges. Only the rest of its "
                "uncertainty is left for real disturbances."
                if covered
                else "The proof is of the law in real arithmetic, and does not cover this rounding.",
            ]
        return said

    def __repr__(self) -> str:
        return "\n".join([f"Wrote {self.header} and {self.source}.", *self.promise])


def export_c(
    thing: Controller | Certificate,
    folder: str | os.PathLike[str],
    *,
    name: str,
    dtype: Any = "float32",
    region_bytes: int = 8192,
) -> Export:
    """Write `name.h` and `name.c`: C99 with no heap and no library, and a proven bound on its rounding error.

    `name_control(x, u)` is the law. A certificate adds `name_can_engage(x)`, whose cells take at most
    `region_bytes`. Only files that an earlier export wrote, and that are unchanged since, are replaced.
    """
    if not isinstance(thing, Controller | Certificate):
        raise ProblemError(f"Only a Controller or a Certificate can be exported, not {thing!r:.60}.")
    if not isinstance(name, str) or not name.strip():
        raise ProblemError(f"name must be text, to name the files and the functions, not {name!r:.60}.")
    precision, budget, prefix = precision_of(dtype), whole(region_bytes, "region_bytes", 0), identifier(name)
    header, source = (Path(folder).expanduser() / f"{prefix}.{ending}" for ending in "hc")
    for path in header, source:
        _check_replaceable(path)
    controller = thing.controller if isinstance(thing, Certificate) else thing
    problem = controller.problem
    if problem.flat is not problem or problem.limiter or problem.constants:
        raise ProblemError("A controller with parameters, setpoints or a memory cannot be exported.")
    reading = Reading(problem, precision)
    law = Law(controller, reading)
    region = Region(thing, reading, budget) if isinstance(thing, Certificate) else None
    code = _source(prefix, law, region)
    share = region.share if region else None
    export = Export(controller, prefix, header, source, law.error, law.seam, reading.box, share)
    _write(header, _header(export, name, precision.c_type, region))
    _write(source, code)
    if not (export.error <= _NOTABLE * problem.input_scale).all():
        remedy = 'give the states as deviations from the goal, or export with dtype="float64"'
        warnings.warn(
            f"In {precision.dtype} the input may be off by ({named(problem.plant.inputs, export.error)}). "
            f"A law that jumps counts its jump in full{f'. Otherwise {remedy}' * (precision is SINGLE)}.",
            TrimtabWarning,
            stacklevel=2,
        )
    return export


def _source(prefix: str, law: Law, region: Region | None) -> str:
    precision, m = law.reading.precision, len(law.trim)
    real, literal, macro = precision.c_type, precision.literal, prefix.upper()
    within = [f"v[{j}] >= {literal(low)} && v[{j}] <= {literal(high)}" for j, (low, high) in enumerate(law.limits)]
    parts = [
        law.reading.source,
        law.function.source,
        array("tt_real", "tt_trim", map(literal, law.trim)),
        f"""int {prefix}_control(const {real} *x, {real} *u) {{
    tt_real e[{law.function.tape.inputs}], v[{m}];
    const int readable = tt_read(x, e);
    tt_law(e, v);
{wrapped(f"const int defined = {' && '.join(within)};", 4)}
    const int flag = !readable ? {macro}_BAD_STATE : defined ? 0 : {macro}_UNDEFINED;
    for (int j = 0; j < {m}; ++j) u[j] = flag ? tt_trim[j] : v[j];
    return flag;
}}""",
    ]
    if region:
        parts += [region.source, f"int {prefix}_can_engage(const {real} *x) {{ return tt_in_region(x); }}"]
    code = "\n\n".join(parts)
    return f'#include "{prefix}.h"\n\n{preamble(code, precision)}\n\n{code}\n'


def _header(export: Export, title: str, real: str, region: Region | None) -> str:
    problem, prefix, macro = export.controller.problem, export.name, export.name.upper()
    plant = problem.plant
    about = f"{title}: a feedback law that brings the state to ({named(plant.states, problem.goal)})."
    about += f" Call it once every {plant.dt:g} units of the model's time." if plant.dt else ""
    lines = [
        comment(about, f"Fingerprint: {fingerprint(export.controller)}", *export.promise),
        f"#ifndef {macro}_TRIMTAB_H\n#define {macro}_TRIMTAB_H\n",
        f"#define {macro}_STATES {len(plant.states)}\n#define {macro}_INPUTS {len(plant.inputs)}\n",
        "/* Places in x and u. */",
        *(
            f"#define {macro}_{vector}_{label} {index} {comment(names[index][:80])}"
            for vector, names in (("X", plant.states), ("U", plant.inputs))
            for index, label in enumerate(labels(names))
        ),
        f"\n#define {macro}_BAD_STATE 1 /* x is not finite, or is too many turns away to place within one */",
        f"#define {macro}_UNDEFINED 2 /* the law is undefined at x, or overflows */\n",
        '#ifdef __cplusplus\nextern "C" {\n#endif\n',
        comment("Writes u, within its limits, and returns 0. Otherwise it writes the trim, and returns a flag above."),
        f"int {prefix}_control(const {real} *x, {real} *u);\n",
    ]
    if region:
        use = "1 only if x is in the proved region; 0 means not known, not unsafe. Ask until it gives 1, then latch."
        lines += [
            comment(use, region.certificate.claim, *region.certificate.assumptions),
            f"int {prefix}_can_engage(const {real} *x);\n",
        ]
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
