"""A log of a search's rounds, from which it can be resumed.

The search is repeatable, so it resumes by running again, with the kernel's answers read from the log. Each is
stored under a digest of its whole question: the closed loop, the chart and the cells. So an answer is never
used for anything but what it proves. The file is an SQLite database, which is never left half written.
"""

import hashlib
import io
import os
import sqlite3
import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from importlib.metadata import version
from pathlib import Path
from typing import Any

import jax
import numpy as np

from ..core.errors import FileError, TrimtabWarning

Place = str | os.PathLike[str]

_MARK, _MARK_AT = b"trim", 68  # SQLite's application id, and its place in the file
_FORMAT = f"1 {version('trimtab')}"
_SAVE_EVERY = 5.0  # seconds


def _digest(leaf: Any) -> bytes:
    array = np.asarray(leaf, order="C")
    total = hashlib.sha256(f"{array.dtype.str} {array.shape}".encode())
    total.update(array.data)
    return total.digest()


class Log:
    """Answers, in the order in which they were asked for. With no database it keeps nothing."""

    def __init__(self, database: sqlite3.Connection | None = None, table: str = "", path: Place = "") -> None:
        self._database, self._table, self._path = database, table, path
        self._next, self._saved_at = 0, time.monotonic()
        self._known: dict[int, tuple[jax.Array, bytes]] = {}
        self._stored = database.execute(f"SELECT count(*) FROM {table}").fetchone()[0] if database else 0

    @property
    def replaying(self) -> bool:
        return bool(self._next < self._stored)

    def answer(self, question: Any, work_out: Callable[[], Sequence[Any]]) -> Sequence[Any]:
        """The arrays that `work_out` gives, or gave when the same question was asked at this place."""
        if self._database is None:
            return work_out()
        asked = self._digest_of(question)
        arrays = self._read(self._database, asked) if self.replaying else None
        if arrays is None:
            arrays = work_out()
            self._write(self._database, asked, arrays)
        self._next += 1
        return arrays

    def _digest_of(self, question: Any) -> bytes:
        """A chart is large and serves many rounds. Its JAX arrays cannot change, so their digests are kept."""
        leaves, structure = jax.tree.flatten(question)
        parts = [self._known[id(leaf)][1] if id(leaf) in self._known else _digest(leaf) for leaf in leaves]
        known = {
            id(leaf): (leaf, part) for leaf, part in zip(leaves, parts, strict=True) if isinstance(leaf, jax.Array)
        }
        self._known = known or self._known
        return hashlib.sha256(f"{_FORMAT} {structure}".encode() + b"".join(parts)).digest()

    def _read(self, database: sqlite3.Connection, asked: bytes) -> Sequence[Any] | None:
        row = database.execute(f"SELECT question, answer, seal FROM {self._table} WHERE place = ?", [self._next])
        question, answer, seal = row.fetchone() or (None,) * 3
        if not (type(question) is type(answer) is bytes and seal == _seal(question, answer)):
            # The answers after it still hold, since this one will come out as it did before.
            warnings.warn(f"Part of {self._path} is damaged, and is worked out again.", TrimtabWarning, stacklevel=2)
            return None
        if question != asked:
            raise FileError(
                f"The checkpoint {self._path} is of another problem, seed or controller, or comes from another version "
                "of trimtab or kind of machine. It is left as it is. Give another path, or delete it to start afresh."
            )
        return list(np.load(io.BytesIO(answer), allow_pickle=False).values())

    def _write(self, database: sqlite3.Connection, asked: bytes, arrays: Sequence[Any]) -> None:
        np.savez(buffer := io.BytesIO(), *arrays)
        row = self._next, asked, (answer := buffer.getvalue()), _seal(asked, answer)
        with self._or_do_without():
            database.execute(f"REPLACE INTO {self._table} VALUES (?, ?, ?, ?)", row)
        if time.monotonic() > self._saved_at + _SAVE_EVERY:
            self.save()

    def save(self) -> None:
        if self._database is not None:
            with self._or_do_without():
                self._database.commit()
        self._saved_at = time.monotonic()

    @contextmanager
    def _or_do_without(self) -> Iterator[None]:
        """A full disk must not end the proof."""
        try:
            yield
        except sqlite3.DatabaseError as error:
            self._database, self._stored = None, 0
            message = f"Cannot write {self._path}: {error}. The proof goes on without a checkpoint."
            warnings.warn(message, TrimtabWarning, stacklevel=2)


def _seal(question: bytes, answer: bytes) -> bytes:
    return hashlib.sha256(question + answer).digest()


@contextmanager
def logging(path: Place | None, table: str) -> Iterator[Log]:
    """One of the checkpoint's logs: "law" or "rounds". The file is made if need be, and is locked meanwhile."""
    if path is None:
        yield Log()
        return
    try:
        with closing(sqlite3.connect(_ours(path), timeout=0, check_same_thread=False)) as database:
            database.executescript(
                "PRAGMA locking_mode = EXCLUSIVE; BEGIN EXCLUSIVE;"
                f"PRAGMA application_id = {int.from_bytes(_MARK)};"
                f"CREATE TABLE IF NOT EXISTS {table} (place INTEGER PRIMARY KEY, question, answer, seal); COMMIT;"
            )
            log = Log(database, table, path)
            try:
                yield log
            finally:
                log.save()
    except sqlite3.DatabaseError as error:
        if getattr(error, "sqlite_errorcode", None) == sqlite3.SQLITE_BUSY:
            raise FileError(f"The checkpoint {path} is in use by another proof.") from None
        raise FileError(f"Cannot use the checkpoint {path}: {error}. If it is damaged, delete it.") from None


def _ours(path: Place) -> Path:
    """SQLite alone would write in another program's database."""
    if not isinstance(path, str | os.PathLike):
        raise FileError(f"checkpoint must be a path, not {path!r:.60}.")
    file = Path(path).expanduser().resolve()
    try:
        with file.open("a+b") as opened:
            opened.seek(0)
            start = opened.read(_MARK_AT + len(_MARK))
    except OSError as error:
        raise FileError(f"Cannot use the checkpoint {path}: {error.strerror}.") from None
    if start and not (start.startswith(b"SQLite format 3\0") and start[_MARK_AT:] == _MARK):
        raise FileError(f"{path} is not a trimtab checkpoint. It is left as it is; give another path.")
    return file
