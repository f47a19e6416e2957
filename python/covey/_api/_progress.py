"""Progress bars for the maps. They count tasks as they end, whichever result is next."""

import threading
from collections.abc import Iterable, Iterator
from typing import Any

from .. import _covey
from .._rlock import RLock

_REFRESH = 0.1


def length_of(*iterables: Iterable[Any]) -> int | None:
    """That of the shortest one that can tell its length."""
    lengths = []
    for each in iterables:
        if hasattr(type(each), "__len__"):
            try:
                lengths.append(len(each))  # type: ignore[arg-type]
            except (TypeError, OverflowError):
                continue
    return min(lengths) if lengths else None


def new_bar(total: int | None) -> Any:
    try:
        from tqdm.auto import tqdm
        from tqdm.std import TqdmDefaultWriteLock
    except ModuleNotFoundError as error:
        message = "progress=True needs the tqdm package: pip install tqdm"
        raise ModuleNotFoundError(message, name="tqdm") from error

    if not isinstance(tqdm, type):  # the program has put a partial() there, to configure its bars
        return tqdm(total=total)

    class Bar(tqdm):  # type: ignore[misc]
        # tqdm's own lock is shared with forked workers, and one that is killed may hold it.
        _lock = TqdmDefaultWriteLock.th_lock
        monitor_interval = 0  # or each of these classes would leave a thread behind

    return Bar(total=total)


def counted(results: Iterable[Any], bar: Any) -> Iterator[Any]:
    """For a map that goes through a program's own submit()."""
    with bar:
        for result in results:
            bar.update()
            yield result


class Progress:
    """Has a thread draw a map's count until the map is complete."""

    def __init__(self, window: _covey.Map, total: int | None, chunksize: int) -> None:
        self._bar = new_bar(total)
        self._window = window
        self._chunksize = chunksize
        self._lock = RLock()
        self._closed = threading.Event()
        threading.Thread(target=self._draw, name="covey-progress", daemon=True).start()

    def _update(self) -> None:
        with self._lock:
            done = self._window.done * self._chunksize
            self._bar.update(min(done, self._bar.total or done) - self._bar.n)

    def _draw(self) -> None:
        while not self._closed.wait(_REFRESH) and not self._window.complete:
            self._window.receive()
            self._update()
        self.close()

    def close(self) -> None:
        with self._lock:
            self._closed.set()
            self._update()
            self._bar.close()
