"""One map's use of its checkpoint.

    input ──▶ read() ── a new item ──▶ workers ──▶ `log` ──▶ the writer thread ──▶ file
                 └─── a stored result ──▶ the map's outcomes ──▶ take() ──▶ program

Only the writer thread stores results, so no signal handler or finalizer comes in the middle of
that. It commits all that have gathered in the log at once. It also receives the map's outcomes, so
that they are stored while the program is busy elsewhere.
"""

import contextlib
import hashlib
import json
import os
import queue
import sys
import threading
import time
import traceback
import types
from collections.abc import Callable, Iterable, Iterator
from typing import Any, Protocol

from .._core._future import time_left
from .._errors import LOGGER, CheckpointError, name_of, summarize
from .._rlock import RLock
from . import _file
from ._checkpoint import Checkpoint
from ._digests import Classes, Digester, NoDigest, digest_of_arguments
from ._file import File, Location, Source
from ._fingerprint import Fingerprint, Survey

_INTERVAL = 0.05  # seconds between two looks for results that nobody has asked for
_GATHERING = 0.02  # the least between two commits, which cost as much for one result as for many
_COMMIT_SIZE = 64 << 20  # bytes
_FIRST = bytes(8)  # the end of the key of the first of equal items


class Work(Protocol):
    """A map, as _covey.Map has it."""

    @property
    def is_unwanted(self) -> bool: ...
    def receive(self) -> None: ...
    def withdraw(self, stop: bool, /) -> object: ...


class Stored:
    """Stands for a stored result until that is taken, so that a map does not load all at once."""

    __slots__ = ("_file", "_location", "_path")

    def __init__(self, file: File, location: Location) -> None:
        self._path, self._location = file.path, location
        self._file = None if type(location) is bytes else file

    def load(self) -> Any:
        location: Any = self._location
        return _file.load(self._path, self._file.read_pickle(location) if self._file else location)


_claiming = RLock()  # guards each file's recorders and source


def _start_afresh() -> None:
    global _claiming
    _claiming = RLock()


os.register_at_fork(after_in_child=_start_afresh)


def _text_of_version(version: object) -> str:
    if isinstance(version, str):
        return version
    if type(version) is int:
        return str(version)
    try:
        return "value-" + Digester(id).digest(version).hex()
    except NoDigest as error:
        raise TypeError(f"a checkpoint cannot have the version {version!r}: {error}") from None


class Recorder:
    """The map appends (index, result) to `log` for each success, and calls finish() at its end.

    `worker_setup` is what the pool runs in each worker. The map `is_throttled` if its tasks wait
    for results to be taken, and so for commits.
    """

    def __init__(
        self,
        checkpoint: Checkpoint,
        function: Callable[..., Any],
        worker_setup: object,
        is_throttled: bool,
    ) -> None:
        self.log: list[tuple[int, Any]] = []
        self.error: CheckpointError | None = None  # why the writer has given up
        self._path, self._version = checkpoint.path, checkpoint.version
        self._name = name_of(function)
        self._roots: tuple[Any, ...] = function, worker_setup
        self._is_throttled = is_throttled
        self._survey = Survey()
        self._locations: dict[bytes, Location] = {}
        self._unstored: dict[int, bytes] = {}  # keys by index, from read() to the writer
        self._file: File | None = None  # these three while it records
        self._work: Work | None = None
        self._writer: threading.Thread | None = None
        self._taken: list[tuple[int, Any]] = []  # an outcome whose taker did not wait for it
        self._has_told_error = False
        self._is_storing = False
        self._requests: queue.SimpleQueue[queue.SimpleQueue[None]] = queue.SimpleQueue()
        self._finishing = threading.Event()

    @property
    def reads_globals(self) -> bool:
        return self._version is None

    def start(self, work: Work) -> None:
        """Opens the file, or refuses it. Even if this raises, the caller must call finish()."""
        if self._version is None:
            fingerprint = self._read_survey(self._survey.start, *self._roots)
            digest = hashlib.sha256(json.dumps(fingerprint, sort_keys=True).encode())
            source = Source(f"code-{digest.hexdigest()[:16]}", fingerprint)
        else:
            source = Source(_text_of_version(self._version), None)
        self._work = work
        try:
            with _claiming:
                self._claim(source)
        except CheckpointError as error:
            traceback.clear_frames(error.__traceback__)  # they would keep the file locked
            raise
        writer = threading.Thread(target=self._write, name="covey-checkpoint", daemon=True)
        writer.start()
        self._writer = writer

    def _read_survey(self, read: Callable[..., Fingerprint], *roots: Any) -> Fingerprint:
        try:
            return read(*roots)
        except NoDigest as error:
            raise CheckpointError(
                f"covey cannot tell whether {self._name} stays the same, since {error}. Say "
                f"so yourself: checkpoint=covey.Checkpoint({self._path!r}, version=1)"
            ) from error.__cause__

    def _claim(self, source: Source) -> None:
        """An earlier map that has been dropped goes on storing, if its function is the same."""
        self._file = _file.open_file(self._path)
        is_same = self._file.source and self._file.source.version == source.version
        may_grow = False
        for other in list(self._file.recorders):
            work = None if other._finishing.is_set() else other._work
            if work and not work.is_unwanted:
                raise CheckpointError(
                    f"the checkpoint {self._path} is in use by another map of this process"
                )
            if work and is_same:
                other._await_writer(None)
                may_grow = True
            else:
                other.finish()
        self._locations = self._file.read()
        stored = self._file.source
        if not (stored and (self._locations or may_grow)):  # no result, so none is stale
            self._file.write_source(source)
        elif source.fingerprint is not None and stored.fingerprint is not None:
            self._compare(source.fingerprint)
        elif source.version != stored.version or self._version is None:
            given = "none" if self._version is None else repr(self._version)
            raise self._stale(f"they have version {stored.version!r}, and this map {given}", stored)
        self._file.recorders.add(self)

    def _compare(self, fingerprint: Fingerprint) -> None:
        """Refuses parts that differ from the stored ones, and stores those that are new."""
        with _claiming:
            stored = self._file.source if self._file else None
            if stored is None or (known := stored.fingerprint) is None:  # the map has ended
                return
            changed = sorted(
                name for name, _ in fingerprint.items() - known.items() if name in known
            )
            if changed:
                raise self._stale(f"there is a change in {'; '.join(changed[:5])}", stored)
            if fingerprint.keys() - known.keys() and (file := self._file):
                file.write_source(Source(stored.version, fingerprint | known))

    def _prepare_to_store(self) -> None:
        """Before the first task. Once a map with a version adds results, no fingerprint holds."""
        with _claiming:
            if (file := self._file) and (stored := file.source):
                file.check_writable()
                if self._version is not None and stored.fingerprint is not None:
                    file.write_source(Source(stored.version, None))

    def _stale(self, reason: str, stored: Source) -> CheckpointError:
        return CheckpointError(
            f"the results in the checkpoint {self._path} may be stale for {self._name}: {reason}. "
            "Delete the file to start afresh or, if they still hold, pass "
            f"checkpoint=covey.Checkpoint({self._path!r}, version={stored.version!r})"
        )

    def read(self, items: Iterable[Any], spread: bool, loads: bool) -> Iterator[Any]:
        """Gives each item, or a cell with its result: a Stored, unless it `loads` that.

        As a generator it ends with any exception, so its indices cannot fall out of step.
        """
        # Under the key of the first of equal items, their count takes the place of its location.
        table: dict[bytes, Any] = self._locations
        survey, meet = self._survey, self._survey.meet if self._version is None else id
        classes: Classes = {}
        is_prepared = False
        for index, item in enumerate(items):
            if type(item) is types.CellType:
                raise TypeError("a map with a checkpoint cannot take a closure's cell as an item")
            arguments = tuple(item) if spread else (item,)
            try:
                digest = digest_of_arguments(arguments, meet, classes)
            except NoDigest as error:
                raise CheckpointError(
                    f"item {index} of the map cannot be looked up in {self._path}, since {error}"
                ) from error.__cause__
            if survey.unread and (fingerprint := self._read_survey(survey.read_on)):
                self._compare(fingerprint)
            key = digest + _FIRST
            found = table.get(key)
            if type(found) is int:
                table[key], key = found + 1, digest + found.to_bytes(8)
                found = table.pop(key, None)
            else:
                table[key] = 1
            if found and (cell := self._cell_for(found, loads)) is not None:
                yield cell
                del cell  # it may hold the file open
            else:
                if not is_prepared:
                    self._prepare_to_store()
                    is_prepared = True
                self._unstored[index] = key
                yield arguments if spread else item

    def _cell_for(self, location: Location, loads: bool) -> types.CellType | None:
        if (file := self._file) is None:  # the map has been stopped
            return None
        stored = Stored(file, location)
        return types.CellType(stored.load() if loads else stored)

    def note_failure(self, index: int) -> None:
        """Nothing will be stored for the item, so take() need not wait for a commit."""
        self._unstored.pop(index, None)

    def take(self, next_outcome: Callable[[], Any], deadline: float | None) -> Any:
        """Gives the map's next index and value once that is stored, or None at the deadline."""
        if self._has_told_error:
            raise StopIteration
        try:
            index, value = self._taken.pop() if self._taken else next_outcome()
        except Exception as error:
            if type(error) is StopIteration:
                self.finish()
            self._raise_own_error()  # that has cut the map short
            raise
        if index in self._unstored:
            is_stored = False
            try:
                is_stored = self._await_writer(time_left(deadline))
            finally:
                if not is_stored:
                    self._taken.append((index, value))
            if not is_stored:
                return None
            if self._unstored.pop(index, None):
                self._raise_own_error()
        return index, value.load() if type(value) is Stored else value

    def _raise_own_error(self) -> None:
        if self.error:
            self._has_told_error = True
            raise self.error from None

    def _await_writer(self, timeout: float | None) -> bool:
        """Waits until all that is in the log now has been stored, or never will be."""
        reply: queue.SimpleQueue[None] = queue.SimpleQueue()
        self._requests.put(reply)
        if self._work is not None:  # the writer answers every request after it has cleared this
            try:
                reply.get(timeout=timeout)
            except queue.Empty:
                return False
        return True

    def finish(self) -> None:
        """Stores the rest, and gives up the file. Any thread may call it, and more than once."""
        self._finishing.set()
        if self._writer is threading.current_thread():
            if not self._is_storing:  # or else a finalizer has called, and the loop comes to it
                self._serve([])
        elif self._writer is None:
            self._release()
        elif self._work is not None and not sys.is_finalizing():
            self._requests.put(queue.SimpleQueue())
            self._writer.join()

    def _write(self) -> None:
        # A forked child never frees this frame, and so never closes the owner's connection.
        _connection = self._file and self._file.connection
        while (work := self._work) is not None:
            requests = []
            with contextlib.suppress(queue.Empty):
                requests.append(self._requests.get(timeout=_INTERVAL))
            began = time.monotonic()
            if not self.error:
                work.receive()
            self._serve(requests)
            if requests and not self._is_throttled:
                self._finishing.wait(began + _GATHERING - time.monotonic())

    def _serve(self, requests: list[queue.SimpleQueue[None]]) -> None:
        """The writer's turn: stores the log, and answers those who had asked before."""
        self._is_storing = True
        is_last = self._finishing.is_set()
        requests += self._take_requests()
        work = self._work
        try:
            self._store()
        except Exception as error:
            is_explained = isinstance(error, CheckpointError)
            self.error = CheckpointError(
                str(error) if is_explained else f"{self._path}: {summarize(error)}"
            )
            if work and work.is_unwanted:
                LOGGER.error("covey: %s", self.error)
        if work and (is_last or self.error):
            self._release()
            requests += self._take_requests()
        if work and self.error:
            work.withdraw(False)
        for reply in requests:
            reply.put(None)
        self._is_storing = False

    def _take_requests(self) -> list[queue.SimpleQueue[None]]:
        return [self._requests.get() for _ in range(self._requests.qsize())]

    def _store(self) -> None:
        count = len(self.log)
        entries = dict(self.log[:count])  # a result may have been logged twice
        del self.log[:count]
        indices: list[int] = []
        results: list[tuple[bytes, bytes]] = []
        size = 0
        try:
            for index, result in entries.items():
                if key := self._unstored.get(index):
                    results.append((key, self._dumps(index, result)))
                    indices.append(index)
                    if (size := size + len(results[-1][1])) >= _COMMIT_SIZE:
                        full, results, indices, size = (results, indices), [], [], 0
                        self._commit(*full)
        finally:  # what came before a result that will not pickle is kept
            self._commit(results, indices)

    def _commit(self, results: list[tuple[bytes, bytes]], indices: list[int]) -> None:
        if results and self._file:
            self._file.append(results)
        for index in indices:
            self._unstored.pop(index, None)

    def _dumps(self, index: int, result: Any) -> bytes:
        try:
            return _file.dumps(result)
        except Exception as error:
            raise CheckpointError(
                f"the result of item {index} cannot be stored in {self._path}, "
                f"since it cannot be pickled: {summarize(error)}"
            ) from error

    def _release(self) -> None:
        self._file, self._locations, self._roots = None, {}, ()
        self._work = None
