"""The elementary functions in C, since C99 does not bound the error of libm.

Each reduces its argument and sums a Taylor series; sqrt takes Heron's steps. Each passes on NaN. The errors in
`accuracy` add up the reduction's, derived beside it in units u of roundoff, and the series', which the tests
prove. They hold whether or not products are fused into sums.
"""

import math
from collections.abc import Iterable
from fractions import Fraction
from string import Template

from ...core.rounding import Accuracy
from .precision import SINGLE, Precision

_PI = Fraction("3.14159265358979323846264338327950288")
_LN2 = Fraction("0.69314718055994530941723212145817657")


def accuracy(precision: Precision) -> dict[str, Accuracy]:
    u, wave = precision.unit, Accuracy(0, 6 * precision.unit, 2.0 ** (11 if precision is SINGLE else 20))
    return {
        "exp": Accuracy(3 * u, 2 * precision.smallest),
        "tanh": Accuracy(0, 2.5 * u),
        "sin": wave,
        "cos": wave,
        "log": Accuracy(4 * u, 3 * u),
        "atan": Accuracy(0, 5 * u),
        "sqrt": Accuracy(2 * u, math.sqrt(precision.smallest)),
    }


def series(precision: Precision) -> dict[str, list[float]]:
    """Coefficients: of r for exp, and of r squared for f(r) / r otherwise."""
    exp, sin, atanh, atan = (8, 7, 5, 9) if precision is SINGLE else (14, 11, 11, 21)
    return {
        "exp": [1 / math.factorial(k) for k in range(exp)],
        "sin": [(-1) ** k / math.factorial(2 * k + 1) for k in range(sin)],
        "atanh": [1 / (2 * k + 1) for k in range(atanh)],
        "atan": [(-1) ** k / (2 * k + 1) for k in range(atan)],
    }


# In order of use: a function calls only those before it.
_FUNCTIONS = {
    "to_bits": "static inline tt_word tt_to_bits(tt_real x) { tt_pun pun; pun.real = x; return pun.word; }",
    "to_real": "static inline tt_real tt_to_real(tt_word x) { tt_pun pun; pun.word = x; return pun.real; }",
    "abs": "static inline tt_real tt_abs(tt_real x) { return tt_to_real(tt_to_bits(x) & ~$sign); }",
    "finite": "static inline int tt_finite(tt_real x) { return (tt_to_bits(x) & ~$sign) < $infinity; }",
    "upper": "static inline tt_real tt_upper(int32_t pair) { return (tt_real)(pair & -65536); }",
    "lower": "static inline tt_real tt_lower(int32_t pair) { return (tt_real)(int32_t)((uint32_t)pair << 16); }",
    "max": "static inline tt_real tt_max(tt_real a, tt_real b) { return a > b || a != a ? a : b; }",
    "where": """
static inline tt_real tt_where(tt_real test, tt_real a, tt_real b) { return test > 0 ? a : test <= 0 ? b : test; }""",
    "nearest": """
/* The nearest whole number, if x is small enough to have a fraction. */
static inline tt_real tt_nearest(tt_real x) { return (x + $rounder) - $rounder; }""",
    "floor": """
static inline tt_real tt_floor(tt_real x) {
    const tt_real shift = x < 0 ? -$whole : $whole, near = (x + shift) - shift;
    return tt_abs(x) < $whole ? (near > x ? near - 1 : near) : x;
}""",
    # x - k * head is exact, so r is within 0.4 u. The scaling is exact.
    "exp_within": """
/* exp(x) = 2^k exp(r), where that is a normal number. */
static inline tt_real tt_exp_within(tt_real x) {
    const tt_real shifted = x * $per_ln2 + $rounder, k = shifted - $rounder;
    const tt_real r = (x - k * $ln2_head) - k * $ln2_tail;
    const tt_real series = $exp;
    return series * tt_to_real((tt_to_bits(shifted) << $fraction_bits) + $one);
}""",
    "exp": """
static inline tt_real tt_exp(tt_real x) {
    return x < -$exp_reach ? 0 : x > $exp_reach ? tt_to_real($infinity) : tt_exp_within(x);
}""",
    # In u: 6 t / (1 + t)^2 from exp, 0.5 / (1 + t) from 1 - t if t < 0.5, (1 - t) / (1 + t)^2 from 1 + t, and
    # 0.5 from the quotient: at most 2.39. Stopping at 20 adds 0.08.
    "tanh": """
/* Whole-number masks stand in for branches, so that a loop over it can be vectorised. */
static inline tt_real tt_tanh(tt_real x) {
    const tt_word bits = tt_to_bits(x), size = bits & ~$sign;
    const tt_word far = (tt_word)0 - (tt_word)(size - $twenty <= $infinity - $twenty);
    const tt_real t = tt_exp_within(-2 * tt_to_real((size & ~far) | ($twenty & far)));
    return tt_to_real(tt_to_bits((1 - t) / (1 + t)) | (bits & $sign));
}""",
    # Within the reach k * head is exact, so r is within 2.1 u.
    "wave": """
/* sin(x + half * pi) = sin(r), but for its sign. NaN where neighbouring numbers are too far apart to tell. */
static inline tt_real tt_wave(tt_real x, tt_real half) {
    const tt_real shifted = (x * $per_pi + half) + $rounder, k = (shifted - $rounder) - half;
    const tt_real r = (x - k * $pi_head) - k * $pi_tail, z = r * r;
    const tt_real series = $sin;
    return tt_to_real(tt_abs(x) < $blurred ? tt_to_bits(series) ^ (tt_to_bits(shifted) << $sign_bit) : $nan);
}""",
    "sin": "static inline tt_real tt_sin(tt_real x) { return tt_wave(x, 0); }",
    "cos": "static inline tt_real tt_cos(tt_real x) { return tt_wave(x, $half); }",
    # r is within 2.01 u of itself, which moves the result by 0.72 u. k ln 2 is within 2 u (|log x| + 0.35).
    "log": """
/* log(2^k m) = k log(2) + 2 atanh(r), with m near 1. */
static inline tt_real tt_log(tt_real x) {
    const tt_word exponent = (tt_to_bits(x) + ($one - $root_half)) >> $fraction_bits;
    const tt_real m = tt_to_real(tt_to_bits(x) - (exponent << $fraction_bits) + $one);
    const tt_real k = (tt_real)((int32_t)exponent - $exponent_bias), r = (m - 1) / (m + 1), z = r * r;
    const tt_real series = $atanh;
    return x >= $smallest && tt_finite(x) ? k * $ln2 + 2 * series : tt_to_real($nan);
}""",
    # r is within 1.3 u, the base within u, and their sum rounds by u.
    "atan": """
static inline tt_real tt_atan(tt_real x) {
    const tt_real a = tt_abs(x);
    const int part = (a > $tan_low) + (a > $tan_high);
    const tt_real r = (part == 2 ? -1 : part ? a - 1 : a) / (part == 2 ? a : part ? a + 1 : 1), z = r * r;
    const tt_real series = $atan;
    return tt_to_real(tt_to_bits((tt_real)part * $quarter_pi + series) | (tt_to_bits(x) & $sign));
}""",
    # The guess is within 6.1%. A step takes a relative error d to d^2 / 2 and rounds by 1.5 u.
    "sqrt": """
static inline tt_real tt_sqrt(tt_real x) {
    tt_real y = tt_to_real((tt_to_bits(x) >> 1) + ($one >> 1));
    for (int step = 0; step < $heron_steps; ++step) y = $half * (y + x / y);
    return x >= $smallest ? y : x >= 0 ? 0 : tt_to_real($nan);
}""",
    "root": "static inline tt_real tt_root(tt_real x) { return tt_sqrt(tt_max(x, 0)); }",
}

_TYPES = """#include <float.h>
#include <stdint.h>

#if defined(__FAST_MATH__) || defined(__ASSOCIATIVE_MATH__) || defined(__RECIPROCAL_MATH__) || \\
    (defined(__FINITE_MATH_ONLY__) && __FINITE_MATH_ONLY__)
#error "This code relies on IEEE 754 arithmetic: compile it without -ffast-math."
#endif
#if $digits_macro != $digits || FLT_EVAL_METHOD < 0 || FLT_EVAL_METHOD == 2 || FLT_EVAL_METHOD == $widening
#error "This code needs $c_type to be $dtype, with no excess precision."
#endif

typedef $c_type tt_real;
typedef uint${bits}_t tt_word;
typedef union { tt_real real; tt_word word; } tt_pun;"""


def _horner(coefficients: Iterable[str], variable: str) -> str:
    first, *rest = coefficients
    return f"{first} + {variable} * ({_horner(rest, variable)})" if rest else first


def _constants(precision: Precision) -> dict[str, object]:
    single, digits = precision is SINGLE, precision.digits
    numbers = {
        "half": 0.5,
        "whole": 2.0 ** (digits - 1),
        "rounder": 1.5 * 2.0 ** (digits - 1),
        "blurred": 2.0 ** (digits - 4),
        "smallest": precision.smallest,
        "exp_reach": math.floor(-math.log(precision.smallest)),
        "ln2": math.log(2),
        "quarter_pi": math.pi / 4,
        "tan_low": math.sqrt(2) - 1,
        "tan_high": math.sqrt(2) + 1,
    }
    for name, exact in ("pi", _PI), ("ln2", _LN2):
        head = precision.head(float(exact))
        numbers |= {
            f"{name}_head": head,
            f"{name}_tail": float(exact - Fraction(head)),
            f"per_{name}": float(1 / exact),
        }
    words = {"sign": -0.0, "one": 1, "twenty": 20, "root_half": math.sqrt(0.5), "infinity": math.inf, "nan": math.nan}
    terms = {name: [precision.literal(c) for c in coefficients] for name, coefficients in series(precision).items()}
    return {
        **precision._asdict(),
        **{name: precision.literal(number) for name, number in numbers.items()},
        **{name: precision.word(number) for name, number in words.items()},
        **{name: f"r + r * (z * ({_horner(terms[name][1:], 'z')}))" for name in ("sin", "atanh", "atan")},
        "exp": _horner(terms["exp"], "r"),
        "fraction_bits": digits - 1,
        "sign_bit": precision.bits - 1,
        "exponent_bias": 127 if single else 1023,
        "heron_steps": 3 if single else 4,
        "digits_macro": "FLT_MANT_DIG" if single else "DBL_MANT_DIG",
        "widening": 1 if single else 2,
    }


def preamble(code: str, precision: Precision) -> str:
    """The types, and the functions that `code` calls."""
    needed: list[str] = []
    for name, source in reversed(_FUNCTIONS.items()):
        if any(f"tt_{name}(" in caller for caller in (code, *needed)):
            needed.append(source.strip())
    return Template("\n\n".join([_TYPES, *reversed(needed)])).substitute(_constants(precision))
