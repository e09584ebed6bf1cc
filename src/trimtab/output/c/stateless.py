"""The C of a law that reads only the state."""

import numpy as np

from ...model.controller import Controller
from ...proof.certificate import Certificate
from .law import Law
from .precision import Precision
from .reading import Reading, states_box
from .region import Region
from .text import array, comment, defined


class Stateless:
    """`NAME_control`, and with a certificate `NAME_can_engage`."""

    def __init__(
        self, controller: Controller, certificate: Certificate | None, prefix: str, precision: Precision, budget: int
    ) -> None:
        problem, real = controller.problem, precision.c_type
        self.prefix, self.precision, self.box = prefix, precision, states_box(problem, problem.disturbances[1])
        self.law = Law(controller, Reading(problem, precision, self.box))
        self.error, self.seam, self.memory_error = self.law.error, self.law.seam, np.zeros(0)
        self.region = Region(certificate, self.law.reading, budget) if certificate else None
        self.notes: list[str] = []
        self._control = f"int {prefix}_control(const {real} *x, {real} *u)"
        self.engage_signature = f"int {prefix}_can_engage(const {real} *x)"
        self.engage_use = "1 only if x is in the proved region."

    @property
    def declarations(self) -> list[str]:
        use = "Writes u, within its limits, and returns 0. Otherwise it writes the trim, and returns a flag above."
        return [comment(use), f"{self._control};\n"]

    @property
    def definitions(self) -> list[str]:
        law, macro, m = self.law, self.prefix.upper(), len(self.error)
        lines = [
            f"tt_real e[{len(self.box)}], v[{m}];",
            "const int readable = tt_read(x, e);",
            "tt_law(e, v);",
            f"const int defined = {law.defined};",
            f"const int flag = !readable ? {macro}_BAD_STATE : defined ? 0 : {macro}_UNDEFINED;",
            f"for (int j = 0; j < {m}; ++j) u[j] = flag ? tt_trim[j] : v[j];",
            "return flag;",
        ]
        trim = array("tt_real", "tt_trim", map(self.precision.literal, law.trim))
        parts = [law.reading.source, law.function.source, trim, defined(self._control, lines)]
        return parts + (
            [self.region.source, defined(self.engage_signature, ["return tt_in_region(x);"])] if self.region else []
        )
