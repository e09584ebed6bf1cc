"""How long jobs report what they are doing."""

from collections.abc import Callable

# Called with the phase's name, the share of it that is done, and a short note.
Progress = Callable[[str, float, str], None]


def silent(phase: str, done: float, note: str) -> None:
    """The default: the library prints nothing."""
