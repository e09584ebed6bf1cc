"""The C of a law with parameters, setpoints or a memory. It runs the tapes that `Running` does."""

import numpy as np

from ...core.arrays import Floats, named
from ...model.controller import Controller
from ...proof.certificate import Certificate
from .boxes import Boxes, memory_error
from .function import Function
from .law import Law
from .limits import Limiter, limits_error, within_range
from .placing import Placing
from .precision import Precision
from .region import Region
from .text import array, comment, defined, entries, every, gathered, spans, wrapped


def _finite(values: list[str]) -> list[str]:
    return [f"tt_finite({value})" for value in values]


class Stateful:
    """`NAME_init` and `NAME_step`, and with a certificate `NAME_can_engage`."""

    def __init__(
        self, controller: Controller, certificate: Certificate | None, prefix: str, precision: Precision, budget: int
    ) -> None:
        self.problem = problem = controller.problem
        self.extension, self.prefix, self.macro, self.precision = problem.extension, prefix, prefix.upper(), precision
        self.limiter, self.boxes = Limiter(problem, precision), Boxes(problem, precision)
        self.placing = Placing("known", problem, problem.known, self.boxes, precision)
        self.law = Law(controller.known, self.placing.reading)
        self.box, self.seam = self.boxes.states, self.law.seam[: self.extension.n]
        self.error, self.memory_error = self._error(), memory_error(problem, self.boxes, precision)
        self.region = None
        if certificate:
            self._proved = Placing("proved", problem, problem.flat, self.boxes, precision)
            self.region = Region(certificate.flat, self._proved.reading, budget)
        self._y = entries("y", len(problem.plant.outputs))
        self.memory = entries("s->memory", self.extension.memory)
        self.p = entries("p", len(problem.plant.parameters))
        self.setpoint = entries("setpoint", len(self.extension.setpoints))
        self._c = entries("c", len(self.extension.ranges))

    def _error(self) -> Floats:
        """The law's, and that of adding the trim's shift and of keeping the limits exactly."""
        problem, precision, size = self.problem, self.precision, np.abs(self.boxes.inputs).max(axis=1)
        error = self.law.error + self.placing.shift_error + limits_error(problem.u_bounds, precision)
        error += self.extension.moves[self.extension.n :] * (2 * precision.unit * (size + error) + precision.smallest)
        return within_range(error + self.limiter.rate_error(size), problem.u_bounds)

    @property
    def notes(self) -> list[str]:
        """What else the bounds are for."""
        problem, extension, plant = self.problem, self.extension, self.problem.plant
        start, notes = extension.slots * extension.m, []
        if problem.observer:
            notes.append(
                f"Those ranges are for the estimate. The readings' are {spans(plant.outputs, self.boxes.readings)}."
            )
        if problem.observer and problem.periodic:
            notes.append("An estimate may wrap to either side of its seam, so the observer is taken to be periodic.")
        if not (self.boxes.inputs == problem.u_bounds).all():
            notes.append(f"The inputs' ranges are {spans(plant.inputs, self.boxes.inputs)}.")
        if extension.memory:
            notes.append("That bound is for one call, from the memory as it stands.")
        if extension.memory > start:
            moved = named(extension.memory_names[start:], self.memory_error[start:] * 1.0001)
            notes.append(f"Rounding moves each update of the memory by at most ({moved}).")
        return notes

    def signature(self, name: str, *arrays: str, state: str = "", writes: bool = False) -> str:
        real, absent = self.precision.c_type, ["p"] * (not self.p) + ["setpoint"] * (not self.setpoint)
        arguments = [f"const {real} *{each}" for each in arrays if each not in absent] + [f"{real} *u"] * writes
        return f"int {self.prefix}_{name}({', '.join([f'{state}{self.prefix}_state *s', *arguments])})"

    @property
    def init_signature(self) -> str:
        return self.signature("init", "y", "u0", "p", "setpoint")

    @property
    def step_signature(self) -> str:
        return self.signature("step", "y", "p", "setpoint", writes=True)

    @property
    def engage_signature(self) -> str:
        return self.signature("can_engage", "x", "p", "setpoint", state="const ")

    @property
    def engage_use(self) -> str:
        unknown = " The sensors do not give x: passing the estimate for it proves nothing." * bool(
            self.problem.observer
        )
        return (
            f"1 only if the true state x, with the memory in s, is in the proved region.{unknown} Ask between "
            f"{self.prefix}_init and the first step, and again before a change of parameter or setpoint."
        )

    @property
    def members(self) -> list[str]:
        real, memory = self.precision.c_type, self.extension.memory
        trim = f"{real} trim[{self.extension.m}]; /* for the last parameters and setpoints that were in range */"
        return [f"{real} memory[{memory}];"] * bool(memory) + [trim]

    @property
    def uses(self) -> tuple[str, str]:
        return (
            "Begins a run, from the first reading and the input before it (null for the trim). It returns 0, or a "
            "flag above; s is usable either way.",
            "Call it once a sample, with the first reading first. It writes u, within its limits and those of its "
            "rate, and returns 0. Otherwise it returns a flag above: u then goes toward the trim within the same "
            "limits and is remembered, and any integrals and estimate are held.",
        )

    @property
    def declarations(self) -> list[str]:
        members = "\n".join(wrapped(member, 4) for member in self.members)
        lines = [f"typedef struct {{\n{members}\n}} {self.prefix}_state;\n"]
        for use, signature in zip(self.uses, (self.init_signature, self.step_signature), strict=True):
            lines += [comment(use), f"{wrapped(signature, 0)};\n"]
        return lines

    @property
    def definitions(self) -> list[str]:
        parts = [self.placing.function.source, self.placing.reading.source, self.law.function.source]
        if self.extension.memory:
            tapes = {"first": self.extension.first, "update": self.extension.update}
            parts += [Function(name, tape, self.precision).source for name, tape in tapes.items()]
        parts += [*self.limiter.definitions, *self._start(), self._sample(), *self.entry_points()]
        return parts + (self._can_engage(self.region) if self.region else [])

    def _can_engage(self, region: Region) -> list[str]:
        proved, given = self._proved, entries("x", self.extension.n) + self.memory + self.p + self.setpoint
        box = proved.given.copy()
        box[: self.extension.n] = np.where(
            self.problem.period[:, None] > 0, self.box, np.clip(self.box, *self.problem.x_bounds.T[..., None])
        )
        lines = [
            gathered("given", given),
            f"tt_real state[{len(proved.function.tape.outputs)}];",
            "(void)s;",
            "tt_proved(given, state);",
            f"return {every(self.precision.within(given, box, strictly=True))} && tt_in_region(state);",
        ]
        return [proved.function.source, proved.reading.source, region.source, defined(self.engage_signature, lines)]

    def entry_points(self) -> list[str]:
        constants = gathered("c", self.p + self.setpoint or ["0"])
        return [
            defined(self.init_signature, [constants, "return tt_start(s, y, u0, c);"]),
            defined(self.step_signature, [constants, "return tt_sample(s, y, c, u);"]),
        ]

    def _placed(self, x: list[str], memory: list[str]) -> list[str]:
        size = len(self.placing.function.tape.outputs)
        return [gathered("given", x + memory + self._c), f"tt_real state[{size}];", "tt_known(given, state);"]

    @property
    def _shifts(self) -> list[str]:
        return entries("state", len(self.placing.function.tape.outputs))[-self.extension.m :]

    @property
    def _allowed(self) -> str:
        return f"const int allowed = {every(self.precision.nearly_within(self._c, self.extension.ranges))};"

    @property
    def _first_fault(self) -> str:
        return f"!allowed ? {self.macro}_OUT_OF_RANGE : !readable ? {self.macro}_BAD_STATE"

    def _start(self) -> list[str]:
        """Whatever it is given, the memory ends finite and its inputs within their limits."""
        problem, extension, macro, literal = self.problem, self.extension, self.macro, self.precision.literal
        m, middle = extension.m, extension.ranges.mean(axis=1)
        measure = problem.plant.measure
        at_goal = measure(problem.goal[None])[0] if measure else problem.goal
        possible = every(self.precision.nearly_within(entries("u0", m), problem.u_bounds))
        lines = [
            self._allowed,
            f"const int readable = {every(_finite(self._y))};",
            f"const int possible = !u0 || ({possible});",
            f"int flag = {self._first_fault} : possible ? 0 : {macro}_OUT_OF_RANGE;",
            "if (!allowed) c = tt_middle;",
            *self._placed(["0"] * extension.n, ["0"] * extension.memory),
            f"for (int j = 0; j < {m}; ++j) s->trim[j] = tt_trim[j];",
            *self._new_trim(),
        ]
        if extension.memory:
            kept = entries("u", m)
            lines += [
                f"tt_real u[{m}];",
                f"for (int j = 0; j < {m}; ++j) u[j] = u0 && tt_finite(u0[j]) ? u0[j] : s->trim[j];",
                "tt_limit(0, u);",
                gathered("start", self._y + kept + self._c),
                "tt_first(start, s->memory);",
                f"if (!({every(_finite(self.memory))})) {{",
                "    " + gathered("at_goal", [*map(literal, at_goal), *kept, *map(literal, middle)]),
                "    tt_first(at_goal, s->memory);",
                f"    if (!flag) flag = {macro}_UNDEFINED;",
                "}",
            ]
        arguments = f"{self.prefix}_state *s, const tt_real *y, const tt_real *u0, const tt_real *c"
        return [
            array("tt_real", "tt_trim", map(literal, problem.trim)),
            array("tt_real", "tt_middle", map(literal, middle if len(middle) else [0])),
            defined(f"static int tt_start({arguments})", [*lines, "(void)c;", "return flag;"]),
        ]

    def _new_trim(self) -> list[str]:
        return [
            f"if (tt_finite({shift})) s->trim[{j}] = tt_trim[{j}] + {shift};" for j, shift in enumerate(self._shifts)
        ]

    def _sample(self) -> str:
        extension, macro, m = self.extension, self.macro, self.extension.m
        v, inputs = entries("v", m), extension.slots * m
        last = f"s->memory + {inputs - m}" if inputs else "0"
        moving = np.flatnonzero(extension.moves[extension.n :])
        lines = [
            *self._placed(["0"] * extension.n if self.problem.observer else self._y, self.memory),
            f"tt_real e[{self.law.function.tape.inputs}], v[{m}];",
            self._allowed,
            f"const int readable = {every(['tt_read_known(state, e)', *_finite(self._y)])};",
            "tt_law(e, v);",
            *(f"v[{j}] += {self._shifts[j]};" for j in moving),
            f"int defined = {self.law.defined};",
            f"tt_limit({last}, v);",
        ]
        if extension.memory:
            lines += [
                gathered("now", self._y + self.memory + v + self._c),
                f"tt_real next[{extension.memory}];",
                "tt_update(now, next);",
                f"defined = {every(['defined', *_finite(entries('next', extension.memory)[inputs:])])};",
            ]
        if len(moving):
            lines += ["if (allowed) {", *(f"    {line}" for line in self._new_trim()), "}"]
        lines += [
            f"const int flag = {self._first_fault} : defined ? 0 : {macro}_UNDEFINED;",
            "if (flag) {",
            f"    for (int j = 0; j < {m}; ++j) v[j] = s->trim[j];",
            f"    tt_limit({last}, v);",
            *(f"    next[{inputs - m + j}] = v[{j}];" for j in range(m) if inputs),
            *(f"    next[{i}] = s->memory[{i}];" for i in range(inputs, extension.memory)),
            "}",
            *[f"for (int i = 0; i < {extension.memory}; ++i) s->memory[i] = next[i];"] * bool(extension.memory),
            f"for (int j = 0; j < {m}; ++j) u[j] = v[j];",
            "(void)c;",
            "return flag;",
        ]
        return defined(
            f"static int tt_sample({self.prefix}_state *s, const tt_real *y, const tt_real *c, tt_real *u)", lines
        )
