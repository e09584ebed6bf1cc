"""Near-optimal feedback laws for nonlinear plants, with a proof of where they work and what they cost."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .core.errors import (
        FileError,
        ModelError,
        ProblemError,
        ProofError,
        SolveError,
        TrimtabError,
        TrimtabWarning,
    )
    from .files import load, save
    from .model.controller import Controller
    from .model.plant import Plant
    from .model.problem import Problem
    from .model.simulation import Trajectory, simulate
    from .online.learner import OnlineLearner
    from .pipeline import design
    from .proof.certificate import Certificate
    from .proof.certify import certify
    from .synthesis.critics import Basis, Grid, Network, Polynomial
    from .synthesis.lqr import lqr
    from .synthesis.solve import iterate, solve

# Imported on first use: JAX alone takes a second, and running a saved law does not need it.
_HOMES = {
    "Basis": "synthesis.critics",
    "Certificate": "proof.certificate",
    "Controller": "model.controller",
    "FileError": "core.errors",
    "Grid": "synthesis.critics",
    "ModelError": "core.errors",
    "Network": "synthesis.critics",
    "OnlineLearner": "online.learner",
    "Plant": "model.plant",
    "Polynomial": "synthesis.critics",
    "Problem": "model.problem",
    "ProblemError": "core.errors",
    "ProofError": "core.errors",
    "SolveError": "core.errors",
    "Trajectory": "model.simulation",
    "TrimtabError": "core.errors",
    "TrimtabWarning": "core.errors",
    "certify": "proof.certify",
    "design": "pipeline",
    "iterate": "synthesis.solve",
    "load": "files",
    "lqr": "synthesis.lqr",
    "save": "files",
    "simulate": "model.simulation",
    "solve": "synthesis.solve",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    globals()[name] = getattr(import_module(f".{_HOMES[name]}", __name__), name)
    return globals()[name]


def __dir__() -> list[str]:
    return __all__
