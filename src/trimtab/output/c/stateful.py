"""The C of a law with parameters, setpoints or a memory. It runs the tapes that `Running` does."""

import numpy as np

from ...core.arrays import Floats, named
from ...model.controller import Controller
from ...proof.certificate import Certificate
from .function import HEADROOM, Function
from .law import Law, kept_limits, limits_error
from .placing import Boxes, Placing, error_but_for_turns
from .precision import Precision
from .reading import TURNS
from .region import Region
from .text import array, comment, defined, entries, every, gathered, spans, wrapped

# Three roundings take under 3 u of the 4 u that is held back.
_REACH = """/* How far an input may move from `last`, so that rounding their sum cannot pass `step`. */
static tt_real tt_reach(tt_real last, tt_real step) {{ return tt_max(step - (tt_abs(last) + step) * {spare}, 0); }}"""


def _finite(values: list[str]) -> list[str]:
    return [f"tt_finite({value})" for value in values]


class Stateful:
    """`NAME_init` and `NAME_step`, and with a certificate `NAME_can_engage`."""

    def __init__(
        self, controller: Controller, certificate: Certificate | None, prefix: str, precision: Precision, budget: int
    ) -> None:
        self.problem = problem = controller.problem
        self.extension, self.prefix, self.macro, self.precision = problem.extension, prefix, prefix.upper(), precision
        self.limits = kept_limits(problem.u_bounds, problem.plant.inputs, precision)
        self.boxes = Boxes(problem, precision)
        self.placing = Placing("known", problem, problem.known, self.boxes, precision)
        self.law = Law(controller.known, self.placing.reading)
        self.box, self.seam = self.boxes.states, self.law.seam[: self.extension.n]
        self.error, self.memory_error = self._error(), self._memory_error()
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
        steps = np.where(self._limited, np.abs(problem.input_steps), 0).max(axis=1)
        error = self.law.error + self.placing.shift_error + limits_error(problem.u_bounds, precision)
        error += self.extension.moves[self.extension.n :] * (2 * precision.unit * (size + error) + precision.smallest)
        error += (steps > 0) * (10 * precision.unit * (size + steps) + 4 * precision.smallest)
        return np.minimum(error, np.diff(problem.u_bounds)[:, 0]) * (1 + 2.0**-40)

    def _memory_error(self) -> Floats:
        """Of one update, from the memory and the input as C has them. Inputs are only copied."""
        extension, boxes, precision = self.extension, self.boxes, self.precision
        if extension.memory == extension.slots * extension.m:
            return np.zeros(extension.memory)
        exact, turns = np.r_[boxes.memory, boxes.inputs], 2 * TURNS + 1
        if observer := self.problem.observer:
            widths = np.diff(boxes.readings)[:, 0] / np.where(observer.periods > 0, observer.periods, np.inf)
            turns = max(turns, round(widths.max()) + 1)
        errors = np.r_[precision.roundings(boxes.readings), 0 * exact[:, 0], precision.roundings(boxes.constants)]
        box = np.r_[boxes.readings, exact, boxes.constants]
        return error_but_for_turns(extension.updating, box, errors, turns, precision, 512)

    @property
    def _limited(self) -> np.ndarray:
        return np.abs(self.problem.input_steps) < self.precision.largest / HEADROOM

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
    def init(self) -> str:
        return self.signature("init", "y", "u0", "p", "setpoint")

    @property
    def step(self) -> str:
        return self.signature("step", "y", "p", "setpoint", writes=True)

    @property
    def engage(self) -> str:
        return self.signature("can_engage", "x", "p", "setpoint", state="const ")

    @property
    def engaging(self) -> str:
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
        trim = f"{real} trim[{len(self.limits)}]; /* for the last parameters and setpoints that were in range */"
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
        for use, signature in zip(self.uses, (self.init, self.step), strict=True):
            lines += [comment(use), f"{wrapped(signature, 0)};\n"]
        return lines

    @property
    def definitions(self) -> list[str]:
        parts = [self.placing.function.source, self.placing.reading.source, self.law.function.source]
        if self.extension.memory:
            tapes = {"first": self.extension.first, "update": self.extension.update}
            parts += [Function(name, tape, self.precision).source for name, tape in tapes.items()]
        parts += [_REACH.format(spare=self.precision.literal(4 * self.precision.unit))] * bool(self._limited.any())
        parts += [self._limit(), *self._start(), self._sample(), *self.entry_points()]
        if self.region:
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
            parts += [proved.function.source, proved.reading.source, self.region.source, defined(self.engage, lines)]
        return parts

    def entry_points(self) -> list[str]:
        constants = gathered("c", self.p + self.setpoint or ["0"])
        return [
            defined(self.init, [constants, "return tt_start(s, y, u0, c);"]),
            defined(self.step, [constants, "return tt_sample(s, y, c, u);"]),
        ]

    def _nearly_within(self, values: list[str], box: Floats) -> str:
        """All that is in the box passes, once rounded."""
        far = self.precision.largest
        return every(self.precision.within(values, np.clip(box, -far, far).astype(self.precision.dtype).astype(float)))

    def _limit(self) -> str:
        """Any u but NaN ends within its limits and, unless it is the first, within its step from the last."""
        literal, lines = self.precision.literal, ["(void)last;"]
        for j, (steps, limits) in enumerate(
            zip(self.precision.inward(self.problem.input_steps), self.limits, strict=True)
        ):
            for side, (sign, past) in enumerate([("-", "<"), ("+", ">")]):
                if self._limited[j, side]:
                    edge, reach = f"edge{j}_{side}", f"tt_reach(last[{j}], {literal(abs(steps[side]))})"
                    lines += [
                        f"const tt_real {edge} = last ? last[{j}] {sign} {reach} : u[{j}];",
                        f"if (u[{j}] {past} {edge}) u[{j}] = {edge};",
                    ]
            lines += [
                f"if (u[{j}] {past} {literal(end)}) u[{j}] = {literal(end)};"
                for past, end in zip("<>", limits, strict=True)
            ]
        return defined("static void tt_limit(const tt_real *last, tt_real *u)", lines)

    def _placed(self, x: list[str], memory: list[str]) -> list[str]:
        size = len(self.placing.function.tape.outputs)
        return [gathered("given", x + memory + self._c), f"tt_real state[{size}];", "tt_known(given, state);"]

    @property
    def _shifts(self) -> list[str]:
        return entries("state", len(self.placing.function.tape.outputs))[-self.extension.m :]

    @property
    def _first_fault(self) -> str:
        return f"!allowed ? {self.macro}_OUT_OF_RANGE : !readable ? {self.macro}_BAD_STATE"

    def _start(self) -> list[str]:
        """Whatever it is given, the memory ends finite and its inputs within their limits."""
        problem, extension, macro, literal = self.problem, self.extension, self.macro, self.precision.literal
        m, middle = extension.m, extension.ranges.mean(axis=1)
        measure = problem.plant.measure
        at_goal = measure(problem.goal[None])[0] if measure else problem.goal
        lines = [
            f"const int allowed = {self._nearly_within(self._c, extension.ranges)};",
            f"const int readable = {every(_finite(self._y))};",
            f"const int possible = !u0 || ({self._nearly_within(entries('u0', m), problem.u_bounds)});",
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
            f"const int allowed = {self._nearly_within(self._c, extension.ranges)};",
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
