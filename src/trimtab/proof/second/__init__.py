"""The second checker: pieces of a certificate proved again in Arb, by code that shares only the tape with the first.

Every conclusion is a comparison of balls that came out True, which Arb says only if it holds for all their members.
Floats only choose where to split and which basis to use.
"""

from .checker import Checker
from .subdivision import Refuted

__all__ = ["Checker", "Refuted"]
