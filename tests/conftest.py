import os
import tempfile

from hypothesis import HealthCheck, settings

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, max_examples=40, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


def pytest_configure(config):
    """A run's workers and subprocesses share what they compile, in a folder that is new for each run."""
    if not hasattr(config, "workerinput"):
        config.add_cleanup((folder := tempfile.TemporaryDirectory()).cleanup)
        os.environ.update(
            JAX_COMPILATION_CACHE_DIR=folder.name,
            JAX_COMPILATION_CACHE_MAX_SIZE=str(2**32),  # with a size, JAX locks the folder as it writes
            JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS="0.1",
        )
