"""A library that uses covey where it is installed, and the standard executor elsewhere.

    python portable_library.py FILE...

It computes the checksums of files. In the library's pyproject.toml, give its dependency on covey
the marker `; sys_platform == "linux"`.
"""

import concurrent.futures
import hashlib
import multiprocessing
import sys
from collections.abc import Iterable
from pathlib import Path

try:
    import covey
except ImportError:
    covey = None


def _new_executor() -> concurrent.futures.Executor:
    """The only code that knows of covey. The rest uses what both executors have."""
    spawn = multiprocessing.get_context("spawn")  # The one start method that every system has.
    if covey is None:
        return concurrent.futures.ProcessPoolExecutor(mp_context=spawn)
    return covey.ProcessPoolExecutor(mp_context=spawn, retries=1, time_limit=600)


def _checksum(path: Path) -> str:
    """It is defined at the top of a module, since the standard executor cannot send a lambda."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def checksums(paths: Iterable[Path]) -> dict[Path, str | BaseException]:
    """Gives each file's SHA-256, or the error that it caused.

    If a worker dies, the standard executor gives BrokenProcessPool for every unfinished file.
    covey tries that one file again, and then gives WorkerDied, which is a subclass.
    """
    with _new_executor() as executor:
        futures = {path: executor.submit(_checksum, path) for path in paths}
    return {path: future.exception() or future.result() for path, future in futures.items()}


if __name__ == "__main__":
    print("using", "covey" if covey else "the standard executor")
    for path, outcome in checksums(map(Path, sys.argv[1:])).items():
        print(f"{outcome}  {path}")
