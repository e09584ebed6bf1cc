"""A log of a search's rounds, from which it can be resumed.

The search is repeatable, so it resumes by running again, with the kernel's answers read from the log. Each is
stored under a digest of its whole question: the closed loop, the chart and the cells. So an answer is never
used for anything but what it proves. The file is an SQLite database, which is never left half written.

So that there is never much to run again, a long search ends stages: its state then takes the place of the answers.
"""

import hashlib
import io
import os
import sqlite3
import time
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from importlib.metadata import version
from itertools import chain
from pathlib import Path
from typing import Any

import jax
import numpy as np

from ..core.errors import FileError, TrimtabWarning

Place = str | os.PathLike[str]
Arrays = Sequence[Any]

_MARK, _MARK_AT = b"trim", 68  # SQLite's application id, and its place in the file
_FORMAT = f"2 {version('trimtab')}"
_SAVE_EVERY = 5.0  # seconds


def _digest(leaf: Any) -> bytes:
    array = np.asarray(leaf, order="C")
    total = hashlib.sha256(f"{array.dtype.str} {array.shape}".encode())
    total.update(array.data)
    return total.digest()


class Log:
    """Answers, in the order in which they were asked for. With no database it keeps nothing.

    The last stage has the negative places: its sizes, the rows that all later stages keep, and its own.
    """

    def __init__(self, database: sqlite3.Connection | None = None, table: str = "", path: Place = "") -> None:
        self._database, self._table, self._path = database, table, path
        self._next, self._saved_at = 0, time.monotonic()
        self._known: dict[int, tuple[jax.Array, bytes]] = {}
        counting = f"SELECT total(place >= 0), total(place < 0) FROM {table}"
        self._stored, self._staged = map(int, database.execute(counting).fetchone() if database else (0, 0))
        self._subject, self._first, self._kept = b"", 0, 0  # the stages' digest, first answer and count of kept rows

    @property
    def replaying(self) -> bool:
        return bool(self._next < self._stored or self._staged)

    def answer(self, question: Any, work_out: Callable[[], Arrays]) -> Arrays:
        """The arrays that `work_out` gives, or gave when the same question was asked at this place."""
        if self._database is None:
            return work_out()
        asked = self._digest_of(question)
        arrays = self._read(self._database, self._next, asked) if self.replaying else None
        if arrays is None:
            if self._staged and self._next >= self._stored:  # the stage's own search asked no more before it
                raise self._of_another()
            if self.replaying:  # the answers after it still hold, since this one will come out as it did before
                message = f"Part of {self._path} is damaged, and is worked out again."
                warnings.warn(message, TrimtabWarning, stacklevel=2)
            arrays = work_out()
            with self._or_do_without():
                self._write(self._database, self._next, asked, arrays)
            if time.monotonic() > self._saved_at + _SAVE_EVERY:
                self.save()
        self._next += 1
        return arrays

    @contextmanager
    def last_stage(self, subject: Any) -> Iterator[tuple[list[Arrays], Iterator[Arrays]] | None]:
        """Stages begin here. Gives what the last one was ended with, if any. `subject` is all that they depend on."""
        database, self._first = self._database, self._next
        self._subject = self._digest_of(subject) if database else b""
        if database is None or not self._staged:
            yield None
            return

        def row(index: int) -> Arrays:
            if (arrays := self._read(database, -1 - index, self._asked_of_stage(index))) is None:
                raise FileError(f"The checkpoint {self._path} is damaged. Delete it to start afresh.")
            return arrays

        self._kept, last = map(int, row(0))
        yield [row(1 + index) for index in range(self._kept)], map(row, range(1 + self._kept, 1 + last))
        self._staged = 0

    def end_stage(self, kept: Sequence[Arrays], own: Iterable[Arrays]) -> None:
        """Store these in place of the last stage and the answers since. `kept` begins with all that it had then."""
        self.save()
        if (database := self._database) is None:
            return
        with self._or_do_without(), database:  # all or nothing
            database.execute(f"DELETE FROM {self._table} WHERE place >= ? OR place < ?", [self._first, -1 - self._kept])
            old, self._kept = self._kept, len(kept)
            for index, arrays in enumerate(chain(kept[old:], own), 1 + old):
                self._write(database, -1 - index, self._asked_of_stage(index), arrays)
            self._write(database, -1, self._asked_of_stage(0), [self._kept, index])
        self._next, self._stored = self._first, 0

    def _asked_of_stage(self, index: int) -> bytes:
        """A stage's own rows must not pass for another's."""
        return self._subject + repr((index, self._kept * (index > self._kept))).encode()

    def _digest_of(self, question: Any) -> bytes:
        """A chart is large and serves many rounds. Its JAX arrays cannot change, so their digests are kept."""
        leaves, structure = jax.tree.flatten(question)
        parts = [self._known[id(leaf)][1] if id(leaf) in self._known else _digest(leaf) for leaf in leaves]
        known = {
            id(leaf): (leaf, part) for leaf, part in zip(leaves, parts, strict=True) if isinstance(leaf, jax.Array)
        }
        self._known = known or self._known
        return hashlib.sha256(f"{_FORMAT} {structure}".encode() + b"".join(parts)).digest()

    def _read(self, database: sqlite3.Connection, place: int, asked: bytes) -> Arrays | None:
        """None if it is damaged."""
        row = database.execute(f"SELECT question, answer, seal FROM {self._table} WHERE place = ?", [place])
        question, answer, seal = row.fetchone() or (None,) * 3
        if not (type(question) is type(answer) is bytes and seal == _seal(question, answer)):
            return None
        if question != asked:
            raise self._of_another()
        return list(np.load(io.BytesIO(answer), allow_pickle=False).values())

    def _of_another(self) -> FileError:
        return FileError(
            f"The checkpoint {self._path} is of another problem, seed or controller, or comes from another version "
            "of trimtab or kind of machine. It is left as it is. Give another path, or delete it to start afresh."
        )

    def _write(self, database: sqlite3.Connection, place: int, asked: bytes, arrays: Arrays) -> None:
        np.savez(buffer := io.BytesIO(), *arrays)
        row = place, asked, (answer := buffer.getvalue()), _seal(asked, answer)
        database.execute(f"REPLACE INTO {self._table} VALUES (?, ?, ?, ?)", row)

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
            self._database, self._stored, self._staged = None, 0, 0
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
                "PRAGMA secure_delete = OFF; PRAGMA locking_mode = EXCLUSIVE; BEGIN EXCLUSIVE;"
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
