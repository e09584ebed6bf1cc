"""The C of an `AdaptiveController`: `online.estimator` and its rule R2, with room for their own rounding.

The guarantee needs the true coefficients to fit each row. So a row's bound is the regression's noise, plus the proven
rounding of its tape, plus `_SLACK` roundings of the row's own terms. That last part is left over, and pays for the
rounding in narrowing the box and in a correction. A weight keeps what its rounding drops, since otherwise many small
corrections could each lose more distance than they gain.
"""

from string import Template
from typing import Any

import numpy as np

from ...core.algebra import wrapped
from ...core.arrays import named
from ...core.errors import ProblemError
from ...core.symbols import Recorder, Symbol, build
from ...core.tape import Tape
from ...core.tracing import trace
from ...online.adaptive import AdaptiveController
from .function import Function
from .precision import Precision
from .stateful import Stateful
from .text import array, defined, entries, every, gathered

_SLACK = 16  # for each operation of a row's sum

_ESTIMATOR = Template("""\
/* The true coefficients c have |offset + slopes . c| <= bound. */
typedef struct { tt_real offset, bound; const tt_real *slopes; } tt_row;

/* All but the estimate. */
static void tt_forget($state *s) {
    s->room = s->spent = 0;
    for (int j = 0; j < $count; ++j) {
        s->low[j] = -1, s->high[j] = 1;
        s->room += (1 + tt_abs(s->weights[j])) * (1 + tt_abs(s->weights[j])) * (1 + $slack);
    }
}

/* Shrinks the box round its points that fit the row. Returns whether there are any. */
static int tt_narrow(tt_real *low, tt_real *high, const tt_row *row) {
    tt_real rise = row->bound - row->offset, fall = row->bound + row->offset;
    for (int j = 0; j < $count; ++j) {
        rise -= row->slopes[j] * (row->slopes[j] > 0 ? low[j] : high[j]);
        fall += row->slopes[j] * (row->slopes[j] > 0 ? high[j] : low[j]);
    }
    if (!(rise >= 0 && fall >= 0 && tt_finite(rise + fall))) return 0;
    for (int j = 0; j < $count; ++j) {
        const tt_real slope = row->slopes[j];
        if (slope == 0) continue;
        const tt_real first = high[j] - (slope > 0 ? fall : rise) / tt_abs(slope);
        const tt_real last = low[j] + (slope > 0 ? rise : fall) / tt_abs(slope);
        if (first > low[j]) low[j] = first;
        if (last < high[j]) high[j] = last;
    }
    return 1;
}

/* Returns whether any coefficients still fit. The worst row is corrected, if it is a mistake. */
static int tt_learn($state *s, const tt_row *rows) {
    tt_real low[$count], high[$count], worst = 0, residual = 0, size = 0;
    const tt_row *row = rows;
    for (int j = 0; j < $count; ++j) low[j] = s->low[j], high[j] = s->high[j];
    for (int i = 0; i < $n; ++i) {
        if (!tt_narrow(low, high, rows + i)) return 0;
        tt_real sum = rows[i].offset;
        for (int j = 0; j < $count; ++j) sum += rows[i].slopes[j] * s->weights[j];
        const tt_real miss = tt_abs(sum) / rows[i].bound;
        if (miss > worst) worst = miss, residual = sum, row = rows + i;
    }
    for (int j = 0; j < $count; ++j) s->low[j] = low[j], s->high[j] = high[j];
    if (worst < $tolerance) return 1;
    for (int j = 0; j < $count; ++j) size += (row->slopes[j] / row->bound) * (row->slopes[j] / row->bound);
    s->spent = (s->spent + (worst - 1) * (worst - $tolerance) / size) * (1 - $slack);
    if (!(s->spent <= s->room)) return 0;
    const tt_real move = (residual > 0 ? 1 - worst : worst - 1) / size;
    for (int j = 0; j < $count; ++j) {
        const tt_real change = move * (row->slopes[j] / row->bound) + s->dropped[j], sum = s->weights[j] + change;
        s->dropped[j] = sum < low[j] || sum > high[j] ? 0 : change - (sum - s->weights[j]);
        s->weights[j] = sum < low[j] ? low[j] : sum > high[j] ? high[j] : sum;
    }
    tt_parameters(s->weights, s->estimate);
    ++s->corrections;
    return 1;
}

static void tt_adapt($state *s, const tt_real *x) {
    tt_real both[2 * $n], offsets[$n];
    tt_row rows[$n];
    for (int i = 0; i < $n; ++i) both[i] = s->expected[i * ($count + 1)], both[$n + i] = x[i];
    tt_offsets(both, offsets);
    for (int i = 0; i < $n; ++i) {
        tt_real terms = tt_noise[i];
        rows[i].offset = offsets[i], rows[i].slopes = s->expected + i * ($count + 1) + 1;
        for (int j = 0; j < $count; ++j) terms += tt_abs(rows[i].slopes[j]);
        rows[i].bound = tt_noise[i] + $slack * terms + $grain * (tt_abs(both[i]) + tt_abs(x[i]));
    }
    if (tt_learn(s, rows)) return;
    ++s->restarts;
    tt_forget(s);
    if (!tt_learn(s, rows)) tt_forget(s);
}

/* Fills in what is missing from x: its prediction, or failing that the goal. Returns whether nothing was. */
static int tt_complete(const $state *s, const tt_real *c, const tt_real *y, tt_real *x) {
    tt_real guess[$n], targets[$targets];
    int complete = 1, predicted = s->started;
    for (int i = 0; i < $n; ++i) {
        guess[i] = s->expected[i * ($count + 1)];
        for (int j = 0; j < $count; ++j) guess[i] += s->expected[i * ($count + 1) + 1 + j] * s->weights[j];
        predicted &= tt_finite(guess[i]);
    }
    tt_targets(c, targets);
    for (int i = 0; i < $n; ++i) {
        const int given = y && tt_finite(y[i]);
        x[i] = given ? y[i] : predicted ? guess[i] : targets[i];
        complete &= given;
    }
    return complete;
}""")


class Adaptive(Stateful):
    """`NAME_step` is not told p: it learns from the last step, then applies the law for its estimate."""

    def __init__(self, adaptive: AdaptiveController, prefix: str, precision: Precision) -> None:
        if adaptive.fallback:
            raise ProblemError(
                "An AdaptiveController with safe= cannot be exported: the C has no fallback, so a mistake could break "
                "a limit. Export one without safe=, or the fallback itself, adaptive.fallback."
            )
        super().__init__(adaptive.controller, None, prefix, precision, 0)
        self.regression, self.dead_zone = adaptive.regression, adaptive.dead_zone
        problem, n, count = self.problem, self.extension.n, len(self.p)
        self._predict = Function("predict", self.regression.tape, precision)
        # Wrapping rounds five times, and two constants.
        wrapping = 8 * precision.unit * (np.abs(self.box).max(axis=1) + np.abs(problem.goal) + problem.period)
        moved = np.where(problem.period > 0, wrapping, precision.roundings(self.regression.box[:n]))
        self._moved = np.pad(moved, (0, self.extension.m))
        errors = self._predict.error(self.regression.box, self._moved, 1024).reshape(n, count + 1).sum(axis=1)
        self.noise = self.regression.noise + errors + 2 * precision.unit * problem.period + 8 * precision.smallest
        if not (self.noise < precision.largest).all():
            raise ProblemError(f"In {precision.dtype} the next state cannot be predicted to within any bound.")

    @property
    def notes(self) -> list[str]:
        return [
            *super().notes,
            "The law is that for its estimate of the parameters. If they are constant and the noise is within the "
            "uncertainty, the estimate is corrected finitely often, rounding included. A mistake is a reading that "
            f"misses its prediction by ({named(self.problem.plant.states, self.noise / self.dead_zone)}) and a few "
            "roundings of their size. A mistake may break a state limit.",
        ]

    @property
    def step_signature(self) -> str:
        return self.signature("step", "y", "setpoint", writes=True)

    @property
    def members(self) -> list[str]:
        real, count = self.precision.c_type, len(self.p)
        return [
            *super().members,
            f"{real} estimate[{count}]; /* of the parameters */",
            "unsigned long corrections;",
            "unsigned long restarts; /* times that no parameters fitted any more */",
            "unsigned long skipped; /* steps with a reading missing or out of bounds, which taught nothing */",
            "/* The rest is the estimator's own. */",
            f"{real} weights[{count}], dropped[{count}], low[{count}], high[{count}], room, spent;",
            f"{real} expected[{len(self._predict.tape.outputs)}];",
            "int started, teaches, unknown_inputs;",
        ]

    @property
    def uses(self) -> tuple[str, str]:
        init, step = super().uses
        missing = (
            "A reading that is not finite, or all of y if it is null, is replaced by its prediction and teaches "
            f"nothing. The law then acts as usual, and it returns {self.macro}_PREDICTED."
        )
        return f"{init} p is the first estimate, or null for mid-range.", f"{step} {missing}"

    @property
    def declarations(self) -> list[str]:
        return [f"#define {self.macro}_PREDICTED 4 /* not a fault: see below */\n", *super().declarations]

    def _each(self, method: str) -> Tape:
        """A method of the coefficients, one on each input."""
        tapes = [
            trace(lambda v, each=each: getattr(each, method)(v[0]), (1,), 1, "a coefficient")
            for each in self.regression.coefficients
        ]
        return build(len(tapes), lambda r, v: [r.inline(tape, [v[j]])[0] for j, tape in enumerate(tapes)])

    def _tapes(self) -> dict[str, Tape]:
        problem, n = self.problem, self.extension.n

        def point(_: Recorder, inputs: list[Symbol]) -> Any:
            outputs = list(inputs)
            for i in problem.periodic:
                outputs[i] = problem.goal[i] + wrapped(inputs[i] - problem.goal[i], problem.period[i])
            return outputs

        return {
            "weights": self._each("of"),
            "parameters": self._each("within_range"),
            "targets": self.extension.targets,
            "point": build(len(self.regression.box), point),
            "offsets": build(2 * n, lambda _, v: [wrapped(v[i] - v[n + i], problem.period[i]) for i in range(n)]),
        }

    def entry_points(self) -> list[str]:
        precision, extension, literal = self.precision, self.extension, self.precision.literal
        n, m, count, delay = extension.n, extension.m, len(self.p), self.problem.plant.delay
        slack = _SLACK * (count + 4) * precision.unit
        estimator = _ESTIMATOR.substitute(
            state=f"{self.prefix}_state",
            n=n,
            count=count,
            targets=n + m,
            slack=literal(slack),
            grain=literal(4 * precision.unit),
            tolerance=literal(precision.above(1 / self.dead_zone)),
        )
        estimate, x = entries("s->estimate", count), entries("x", n)
        ranges = every(precision.nearly_within(self.p, extension.ranges[:count]))
        init = [
            f"const int guessed = p && {ranges};",
            f"for (int j = 0; j < {count}; ++j) s->estimate[j] = guessed ? p[j] : tt_middle[j], s->dropped[j] = 0;",
            f"for (int i = 0; i < {len(self._predict.tape.outputs)}; ++i) s->expected[i] = 0;",
            "tt_weights(s->estimate, s->weights);",
            "tt_forget(s);",
            "s->corrections = s->restarts = s->skipped = 0;",
            f"s->started = s->teaches = 0, s->unknown_inputs = u0 ? 0 : {delay};",
            gathered("c", estimate + self.setpoint),
            "const int flag = tt_start(s, y, u0, c);",
            f"if (flag) s->unknown_inputs = {delay};",
            f"return p && !guessed ? {self.macro}_OUT_OF_RANGE : flag;",
        ]
        inside = precision.within(entries("point", n + m), self.regression.box + np.outer(self._moved, [1, -1]))
        inside += precision.within([x[i] for i in self.problem.periodic], self.box[list(self.problem.periodic)])
        step = [
            f"tt_real x[{n}], v[{m}], point[{n + m}];",
            gathered("before", estimate + self.setpoint),
            "const int complete = tt_complete(s, before, y, x);",
            "if (complete && s->teaches) tt_adapt(s, x);",
            "else if (s->started || !complete) ++s->skipped;",
            gathered("c", estimate + self.setpoint),
            *[gathered("acting", self.memory[:m])] * bool(delay),
            "const int flag = tt_sample(s, x, c, v);",
            gathered("now", x + entries("acting" if delay else "v", m)),
            "tt_point(now, point);",
            "tt_predict(point, s->expected);",
            f"s->teaches = {every(['complete', '!s->unknown_inputs', *inside])};",
            "s->started = 1, s->unknown_inputs -= s->unknown_inputs > 0;",
            f"for (int j = 0; j < {m}; ++j) u[j] = v[j];",
            f"return flag ? flag : complete ? 0 : {self.macro}_PREDICTED;",
        ]
        return [
            *(Function(name, tape, precision).source for name, tape in self._tapes().items()),
            self._predict.source,
            array("tt_real", "tt_noise", (literal(precision.above(noise)) for noise in self.noise)),
            estimator,
            defined(self.init_signature, init),
            defined(self.step_signature, step),
        ]
