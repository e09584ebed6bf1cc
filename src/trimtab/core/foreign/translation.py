"""Another tool's function, in the two forms that recording needs."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from ..symbolic_numpy import is_symbolic


@dataclass(frozen=True)
class Translation:
    """The tape is recorded from `on_symbols`, and compared with `on_numbers`, which the tool itself evaluates."""

    on_symbols: Callable[..., Any]
    on_numbers: Callable[..., Any]

    def __call__(self, *vectors: Any) -> Any:
        return (self.on_symbols if is_symbolic(vectors) else self.on_numbers)(*vectors)


def comes_from(value: Any, package: str) -> bool:
    """Whether its class does, or one of its bases. The package is not imported."""
    return any(kind.__module__.partition(".")[0] == package for kind in type(value).__mro__)


def as_number(value: Any) -> Any:
    """A truth value as 1 or 0, so that it can be added to another; anything else as it is."""
    return 1.0 * value if isinstance(value, bool) or getattr(value, "comparison", None) else value
