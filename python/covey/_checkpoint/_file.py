"""The SQLite file of a checkpoint. docs/python/checkpoints.md specifies its format.

It suits a network file system: it has a rollback journal and no shared memory, it takes its lock
once, and rows are only appended, with no index whose pages every commit would rewrite.
"""

import contextlib
import errno
import fcntl
import io
import itertools
import json
import os
import pickle
import pkgutil
import sqlite3
import stat
import struct
import sys
import types
import urllib.parse
import weakref
import zlib
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, TypeAlias

from .._errors import CheckpointError, summarize
from .._rlock import RLock
from .._serialize._inspection import ATOMS, attributes_of
from ._definitions import name_of
from ._fingerprint import Fingerprint

FORMAT = 1
APPLICATION_ID = int.from_bytes(b"covy")
_PICKLE_PROTOCOL = 5

_SCHEMA = (
    f"PRAGMA application_id = {APPLICATION_ID}",
    f"PRAGMA user_version = {FORMAT}",
    "CREATE TABLE source (json TEXT NOT NULL, checksum INTEGER NOT NULL)",
    "CREATE TABLE results (id INTEGER PRIMARY KEY, key BLOB NOT NULL, part INTEGER NOT NULL,"
    " data BLOB NOT NULL, checksum INTEGER NOT NULL)",
)
_HEADER = struct.Struct(">16s44xi4xi")  # SQLite's: its magic, user_version and application_id
_MAGIC = b"SQLite format 3\0"

_PART_SIZE = 16 << 20  # SQLite takes no value of a gigabyte
_KEPT_IN_MEMORY = 256  # bytes of a result that is read as the file is opened, and not again
_ROWS_AT_ONCE = 128  # each statement gives up the GIL, and may wait 5 ms to have it back
_LOCK_PATIENCE = 0.25  # seconds, for a process that is just leaving
_NO_LOCKS = errno.ENOLCK, errno.ENOSYS, errno.EOPNOTSUPP

# A short pickle itself, or else the ids of the rows that hold it.
Location: TypeAlias = bytes | list[int]


class Source(NamedTuple):
    """What has made the results. The fingerprint is None if the program chose the version."""

    version: str
    fingerprint: Fingerprint | None


class File:
    """An open checkpoint. It is locked against other processes until its last reference goes.

    Any thread may call it. A process has one of these for each file: see open_file().
    """

    def __init__(self, path: str) -> None:
        self.path = path
        self.source: Source | None = None  # as last read or written
        self.recorders: weakref.WeakSet[Any] = weakref.WeakSet()  # that have used it
        with self._translating_errors("opened"):
            self.connection = sqlite3.connect(
                f"file:{urllib.parse.quote(os.fsencode(path))}",
                timeout=_LOCK_PATIENCE,
                isolation_level=None,
                check_same_thread=False,
                cached_statements=0,  # each would keep a copy of the results that it last stored
                uri=True,
            )
        self.close = weakref.finalize(self, _close, self.connection, os.getpid())
        self.close.atexit = False  # the pool's own exit handler may still have results to store
        try:
            self._lock_and_prepare()
        except BaseException:
            self.close()
            raise

    def _lock_and_prepare(self) -> None:
        with self._translating_errors("opened"):
            self.connection.execute("PRAGMA synchronous = FULL")
        with self._transaction("opened") as execute:
            # Not before, or two that start at once would each keep the other from writing.
            execute("PRAGMA locking_mode = EXCLUSIVE")
            if not execute("SELECT name FROM sqlite_master").fetchall():
                for statement in _SCHEMA:
                    execute(statement)

    def _damaged(self, detail: object) -> CheckpointError:
        return CheckpointError(
            f"the checkpoint {self.path} is damaged ({detail}): "
            "restore it from a copy, or delete it to start afresh"
        )

    @contextlib.contextmanager
    def _translating_errors(self, verb: str) -> Iterator[None]:
        try:
            yield
        except (sqlite3.Error, UnicodeDecodeError) as error:
            # Without a code it is Python's, about text in the file that is no UTF-8.
            code = getattr(error, "sqlite_errorcode", sqlite3.SQLITE_CORRUPT) & 0xFF
            if code == sqlite3.SQLITE_BUSY:
                message = f"the checkpoint {self.path} is in use by another process"
                raise CheckpointError(message) from None
            if code in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB, sqlite3.SQLITE_ERROR):
                raise self._damaged(error) from None
            message = f"the checkpoint {self.path} could not be {verb}: {error}"
            raise CheckpointError(message) from error

    @contextlib.contextmanager
    def _transaction(self, verb: str) -> Iterator[Any]:
        with _sqlite_lock, self._translating_errors(verb), self.connection:
            self.connection.execute("BEGIN EXCLUSIVE")
            yield self.connection.execute

    def read(self) -> dict[bytes, Location]:
        """Checks every row, so that damage is found before anything is written."""
        locations: dict[bytes, Location] = {}
        with self._transaction("read") as execute:
            if (verdict := execute("PRAGMA quick_check(1)").fetchone()[0]) != "ok":
                raise self._damaged(" ".join(verdict.split()))
            sources = execute("SELECT CAST(json AS BLOB), checksum FROM source").fetchall()
            rows = execute("SELECT id, key, part, data, checksum FROM results ORDER BY id")
            latest: list[int] = []
            with contextlib.closing(rows):
                for row, key, part, data, checksum in rows:
                    if not _is_intact(key, data, checksum) or part not in (0, len(latest)):
                        raise self._damaged(f"row {row} is not as it was written")
                    if part == 0:
                        latest = []
                    latest.append(row)
                    locations[key] = data if part == 0 and len(data) <= _KEPT_IN_MEMORY else latest
        if sources or locations:
            if len(sources) != 1 or not _is_intact(b"", *sources[0]):
                raise self._damaged("its source is not as it was written")
            source = json.loads(sources[0][0])
            self.source = Source(source["version"], source["fingerprint"])
        return locations

    def check_writable(self) -> None:
        """SQLite would tell only at the first commit, when tasks have run for nothing."""
        for path in self.path, os.path.dirname(self.path):  # the journal is made beside the file
            if not os.access(path, os.W_OK, effective_ids=True):
                raise CheckpointError(
                    f"the checkpoint {self.path} can take no new results, since {path} is read-only"
                )

    def write_source(self, source: Source) -> None:
        text = json.dumps(source._asdict(), indent=1, sort_keys=True)
        with self._transaction("written") as execute:
            execute("DELETE FROM source")
            execute("INSERT INTO source VALUES (?, ?)", (text, zlib.crc32(text.encode())))
        self.source = source

    def append(self, results: Sequence[tuple[bytes, bytes]]) -> None:
        """Commits keys with their pickles: all of them, or none."""
        with self._transaction("written") as execute:
            for batch in _batches_of(_rows_of(results)):
                places = ",".join(["(NULL,?,?,?,?)"] * len(batch))
                execute(f"INSERT INTO results VALUES {places}", [*itertools.chain(*batch)])

    def read_pickle(self, rows: list[int]) -> bytes:
        query = "SELECT key, data, checksum FROM results WHERE id BETWEEN ? AND ? ORDER BY id"
        with _sqlite_lock, self._translating_errors("read"):
            parts = self.connection.execute(query, (rows[0], rows[-1])).fetchall()
        if len(parts) != len(rows) or not all(itertools.starmap(_is_intact, parts)):
            raise self._damaged(f"row {rows[0]} is not as it was written")
        return b"".join([data for _, data, _ in parts])


def _is_intact(key: object, data: object, checksum: object) -> bool:
    return (
        type(key) is bytes and type(data) is bytes and zlib.crc32(data, zlib.crc32(key)) == checksum
    )


def _rows_of(results: Sequence[tuple[bytes, bytes]]) -> Iterator[tuple[Any, ...]]:
    for key, data in results:
        if len(data) <= _PART_SIZE:
            yield key, 0, data, zlib.crc32(data, zlib.crc32(key))
            continue
        for part, start in enumerate(range(0, len(data), _PART_SIZE)):
            piece = memoryview(data)[start : start + _PART_SIZE]
            yield key, part, piece, zlib.crc32(piece, zlib.crc32(key))


def _batches_of(rows: Iterator[tuple[Any, ...]]) -> Iterator[list[tuple[Any, ...]]]:
    """The rows of each statement. SQLite copies them all, so their size is bounded too."""
    batch, size = [], 0
    for row in rows:
        batch.append(row)
        size += len(row[2])
        if len(batch) == _ROWS_AT_ONCE or size >= _PART_SIZE:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch


class _Pickler(pickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        """Pickle would wait for a module's import to end, and that may be waiting for this map."""
        if isinstance(value, type | types.FunctionType):
            spec = attributes_of(sys.modules.get(value.__module__)).get("__spec__")
            if getattr(spec, "_initializing", False) and name_of(value):
                return pkgutil.resolve_name, (f"{value.__module__}:{value.__qualname__}",)
        return NotImplemented


def dumps(result: Any) -> bytes:
    if type(result) in ATOMS:
        return pickle.dumps(result, _PICKLE_PROTOCOL)
    stream = io.BytesIO()
    _Pickler(stream, _PICKLE_PROTOCOL).dump(result)
    return stream.getvalue()


def load(path: str, data: bytes) -> Any:
    try:
        return pickle.loads(data)
    except Exception as error:
        raise CheckpointError(
            f"a result in the checkpoint {path} could not be unpickled ({summarize(error)}): "
            "restore what it needs, or delete the file to start afresh"
        ) from error


def _close(connection: sqlite3.Connection, owner: int) -> None:
    """In a forked child, closing would roll back the owner's transaction and delete its journal."""
    if os.getpid() == owner:
        connection.close()


def _check_locks(path: str, descriptor: int) -> None:
    """SQLite reports a file system without locks as "database is locked" or "disk I/O error"."""
    try:
        fcntl.lockf(descriptor, fcntl.LOCK_SH | fcntl.LOCK_NB, 1)  # a byte that SQLite never locks
    except OSError as error:
        if error.errno in _NO_LOCKS:
            raise CheckpointError(
                f"the checkpoint {path} is on a file system without working fcntl locks ({error}): "
                "choose another path, or mount it with locks"
            ) from error


def _check_header(path: str) -> None:
    """SQLite must not see another program's database: it might recover or convert that."""
    with open(path, "rb") as file:
        header = file.read(_HEADER.size)
        _check_locks(path, file.fileno())
    if not header:
        return
    magic, version, application = _HEADER.unpack(header.ljust(_HEADER.size, b"\0"))
    if magic != _MAGIC or application != APPLICATION_ID or version < 1:
        raise CheckpointError(
            f"{path} is not a checkpoint of covey's, or its start is damaged: choose another path"
        )
    if version > FORMAT:
        raise CheckpointError(
            f"the checkpoint {path} has format {version}, and this covey reads up to {FORMAT}: "
            "upgrade covey, or choose another path"
        )


# By device and inode. A process loses its lock on a file when it closes any descriptor of that.
_open_files: weakref.WeakValueDictionary[tuple[int, int], File] = weakref.WeakValueDictionary()
os.register_at_fork(after_in_child=_open_files.clear)

# Held around each use of a connection, and around each fork: a child that is forked amid a commit
# may find SQLite's global mutexes taken for ever. A hook in Python could swallow Ctrl-C.
_sqlite_lock = RLock()
os.register_at_fork(
    before=_sqlite_lock.acquire,
    after_in_parent=_sqlite_lock.release,
    after_in_child=_sqlite_lock.release,
)


def open_file(path: str) -> File:
    """Makes it and its folders if need be. Only one thread at a time may call this."""
    try:
        real_path = os.path.realpath(path)
        if not os.path.exists(real_path):
            os.makedirs(os.path.dirname(real_path), exist_ok=True)
            os.close(os.open(real_path, os.O_WRONLY | os.O_CREAT, 0o666))
        status = os.stat(real_path)
        if not stat.S_ISREG(status.st_mode):
            kind = "a folder" if stat.S_ISDIR(status.st_mode) else "not a regular file"
            raise CheckpointError(f"the checkpoint {path} is {kind}: give the path of a file")
        identity = status.st_dev, status.st_ino
        if file := _open_files.get(identity):
            return file
        _check_header(real_path)
    except OSError as error:
        raise CheckpointError(f"the checkpoint {path} could not be opened: {error}") from error
    file = _open_files[identity] = File(real_path)
    return file
