"""Reaching a Dask cluster."""

from collections.abc import Iterator
from concurrent.futures import CancelledError, Executor
from contextlib import contextmanager

from .core.errors import ProblemError, ProofError


@contextmanager
def connected(address: str | None) -> Iterator[Executor | None]:
    """An executor on the Dask scheduler at this address, or None if there is no address."""
    if address is None:
        yield None
        return
    try:
        from distributed import Client, KilledWorker
    except ImportError:
        raise ProblemError("A cluster needs Dask. Install it with: pip install 'trimtab[cluster]'") from None
    try:
        client = Client(address, set_as_default=False)
    except (OSError, ValueError) as error:
        raise ProblemError(f"Cannot reach a Dask scheduler at {address!r}: {error}") from None
    with client:
        if not client.nthreads():
            raise ProblemError(f"The Dask scheduler at {address} has no workers. Start some with `dask worker`.")
        try:
            yield client.get_executor(pure=False)
        except (KilledWorker, CancelledError) as error:
            raise ProofError(f"The cluster failed: {error!r}. Run the command again to resume.") from None
