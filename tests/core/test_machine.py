import scipy.linalg  # noqa: F401  It brings a BLAS of its own.
from threadpoolctl import threadpool_info, threadpool_limits

from trimtab.core.machine import _OneBlasThread


def test_blas_gets_its_threads_back_when_the_last_of_two_overlapping_jobs_ends():
    def threads():
        return {library["num_threads"] for library in threadpool_info() if library["user_api"] == "blas"}

    limit = _OneBlasThread()
    with threadpool_limits(2, "blas"):
        limit.__enter__()
        with limit:
            limit.__exit__()
            assert threads() == {1}
        assert threads() == {2}
