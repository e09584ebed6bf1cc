"""The floating-point formats that C is written for."""

import math
import re
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from ...core.arrays import Floats
from ...core.errors import ProblemError

UPWARD = 1 + 2.0**-40  # makes up for the rounding of a bound that is itself summed in float64
HEADROOM = 2.0**48  # the most by which a sum over 16-bit weights exceeds its scaled value


class Precision(NamedTuple):
    """An IEEE 754 format."""

    dtype: str
    c_type: str
    suffix: str  # of a literal
    bits: int
    digits: int  # binary ones

    @property
    def unit(self) -> float:
        return 2.0**-self.digits

    @property
    def smallest(self) -> float:
        return float(np.finfo(self.dtype).smallest_normal)

    @property
    def largest(self) -> float:
        return float(np.finfo(self.dtype).max)

    @property
    def far(self) -> float:
        """No value this large has an error bound. So a limit beyond it is only checked, and costs no accuracy."""
        return self.largest / HEADROOM

    def nearest(self, number: float) -> float:
        if not abs(number) <= self.largest:
            raise ProblemError(f"The constant {number:g} does not fit in {self.dtype}.")
        return float(np.array(number, self.dtype))

    def below(self, number: float) -> float:
        """The highest finite value that is at most `number`."""
        value = np.array(min(max(number, -self.largest), self.largest), self.dtype)
        return float(np.nextafter(value, value.dtype.type(-np.inf)) if float(value) > number else value)

    def above(self, number: float) -> float:
        return -self.below(-number)

    def head(self, number: float) -> float:
        """The number to half of the digits, so that its product with a small whole number is exact."""
        fraction, exponent = math.frexp(number)
        return math.ldexp(round(fraction * 2 ** (self.digits // 2)), exponent - self.digits // 2)

    def rounding(self, size: float) -> float:
        """The most that rounding moves a number of this size."""
        return math.ldexp(self.unit, math.frexp(size)[1] - 1) + self.smallest

    def roundings(self, box: Floats) -> Floats:
        return np.array([self.rounding(size) for size in np.abs(box).max(axis=1)])

    def inward(self, box: Floats) -> Floats:
        return np.array([(self.above(low), self.below(high)) for low, high in box]).reshape(-1, 2)

    def within(self, values: Iterable[str], box: Floats, strictly: bool = False) -> list[str]:
        """Tests that fail for NaN. A strict one passes only if all that rounds to the value is in the box."""
        sign = "<" if strictly else "<="
        ends = zip(values, self.inward(box), strict=True)
        return [f"{self.literal(low)} {sign} {v} && {v} {sign} {self.literal(high)}" for v, (low, high) in ends]

    def nearly_within(self, values: Iterable[str], box: Floats) -> list[str]:
        """Tests that all of the box passes, once rounded."""
        return self.within(values, np.clip(box, -self.largest, self.largest).astype(self.dtype).astype(float))

    def literal(self, number: float) -> str:
        """In hexadecimal, which alone C99 promises to read exactly, unless it is a small whole number."""
        value = self.nearest(number)
        if value.is_integer() and abs(value) < 2**24:
            return f"{value:.1f}{self.suffix}"
        return re.sub(r"\.?0*p", "p", value.hex()) + self.suffix

    def word(self, number: float) -> str:
        """The literal of the number's bits."""
        return f"{int(np.array(number, self.dtype).view(f'uint{self.bits}')):#x}u"


SINGLE, DOUBLE = Precision("float32", "float", "f", 32, 24), Precision("float64", "double", "", 64, 53)


def precision_of(dtype: Any) -> Precision:
    for precision in SINGLE, DOUBLE:
        if str(getattr(dtype, "__name__", dtype)) == precision.dtype:
            return precision
    raise ProblemError(f'dtype must be "float32" or "float64", not {dtype!r:.60}.')
