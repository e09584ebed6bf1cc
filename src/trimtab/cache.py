"""The command's compiled code, on the disk. This changes JAX's settings, so the library does not use it."""

import warnings
from contextlib import suppress
from pathlib import Path

import jax
from filelock import FileLock
from jax._src import compilation_cache
from platformdirs import user_cache_path

_MOST_KEPT = 2**28  # bytes


def keep_compiled() -> None:
    """Have JAX keep what this process compiles for later ones, unless the user has set that up or turned it off."""
    settings = jax.config.values
    if settings["jax_compilation_cache_dir"] is not None or not settings["jax_enable_compilation_cache"]:
        return
    with suppress(OSError):  # without a folder it is only slower
        # It holds the user's model, and code that will be run.
        (folder := user_cache_path("trimtab")).mkdir(0o700, parents=True, exist_ok=True)
        _drop_unfinished(folder)
        # JAX prefers zstd, with no checksum, and would then run damaged code. Its other choice, zlib, has one.
        vars(compilation_cache).update(zstd=None, zstandard=None)
        warnings.filterwarnings("ignore", "Error (reading|writing) persistent compilation cache")  # it compiles instead
        jax.config.update("jax_compilation_cache_max_size", _MOST_KEPT)
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.2)
        jax.config.update("jax_compilation_cache_dir", str(folder))


def _drop_unfinished(folder: Path) -> None:
    """JAX writes an entry, then its time. It never replaces a torn entry, and adds none while one has no time.

    Raises OSError if the folder is read-only or stays locked, when JAX would fail or wait at each compilation.
    """
    with FileLock(folder / ".lockfile", timeout=2):
        for entry in folder.glob("*-cache"):
            if not (entry.stat().st_size and entry.with_name(entry.name.removesuffix("cache") + "atime").exists()):
                entry.unlink()
