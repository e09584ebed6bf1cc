"""The errors that a user can mend."""


class TrimtabError(Exception):
    """Base of every error that the user can mend."""


class ModelError(TrimtabError, ValueError):
    """A function cannot be recorded as it is written."""


class ProblemError(TrimtabError, ValueError):
    """An argument is malformed, or the problem as posed has no answer."""


class SolveError(TrimtabError):
    """Learning diverged or stalled."""


class ProofError(TrimtabError):
    """Not even a neighbourhood of the goal can be proved, or a certificate does not prove again."""


class FileError(TrimtabError):
    """A file cannot be read or written."""


class TrimtabWarning(UserWarning):
    """The result holds for the model, but the model may not be what was meant."""
