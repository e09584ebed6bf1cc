"""What the bridges share."""

import importlib
from collections.abc import Callable
from typing import Any

from ...core.errors import ProblemError, TrimtabError
from ..plant import Plant


def extra(name: str) -> Any:
    """The optional package of this name."""
    try:
        return importlib.import_module(name)
    except ImportError as error:
        raise TrimtabError(f'This needs the package {name}: pip install "trimtab[{name}]"') from error


def plant_of(f: Callable[..., Any], continuous: bool, dt: Any, settings: dict[str, Any]) -> Plant:
    if not continuous:
        return Plant.discrete(f, dt=dt, **settings)
    if dt is None:
        raise ProblemError("The model is in continuous time, so it needs dt=, the period at which the law is run.")
    return Plant.continuous(f, dt=dt, **settings)
