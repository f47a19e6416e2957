"""One face for the four kinds of pool, and a way to run whole programs."""

import contextlib
import multiprocessing
import os
import signal
import subprocess
import sys
import sysconfig
import textwrap
import traceback
from pathlib import Path

import psutil
import pytest
from tasks import PATIENCE, eventually

HERE = Path(__file__).resolve().parent
ROOT = HERE.parent.parent

FREE_THREADED = bool(sysconfig.get_config_var("Py_GIL_DISABLED"))

METHODS = ["fork", "forkserver", "spawn"]
PROCESS_KINDS = ["ProcessPoolExecutor", "Pool"]
THREAD_KINDS = ["ThreadPoolExecutor", "ThreadPool"]


def on(kinds, methods=METHODS, *, standard=False):
    """Runs a test's `make` for each kind and start method, and once on the standard library."""
    cases = []
    for kind in kinds:
        ways = methods if kind in PROCESS_KINDS else [None]
        cases += [("covey", kind, method) for method in ways]
        cases += [("standard", kind, ways[0])] * standard
    names = ["-".join(filter(None, case)) for case in cases]
    return pytest.mark.parametrize("make", cases, ids=names, indirect=True)


def like_standard(kinds, methods=METHODS):
    """For a test of what must not differ: that the standard library passes shows it is right."""
    return on(kinds, methods, standard=True)


ALL_KINDS = PROCESS_KINDS + THREAD_KINDS
EXECUTORS = ["ProcessPoolExecutor", "ThreadPoolExecutor"]
POOLS = ["Pool", "ThreadPool"]
FORK = ["fork"]


class Maker:
    """Makes pools of one kind, and ends them afterwards."""

    def __init__(self, library, kind, method):
        self.library, self.kind, self.method = library, kind, method
        self.cls = getattr(library, kind)
        self.context = multiprocessing.get_context(method)
        self.made = []

    def unmanaged(self, workers=2, cls=None, **options):
        if self.method:
            options["context" if self.kind == "Pool" else "mp_context"] = self.context
        return (cls or self.cls)(workers, **options)

    def __call__(self, workers=2, cls=None, **options):
        self.made.append(self.unmanaged(workers, cls, **options))
        return self.made[-1]

    def close(self):
        while self.made:
            pool = self.made.pop()
            if is_pool(pool):
                # A standard Pool can hang in terminate() while results are on their way.
                pool.terminate() if hasattr(pool, "stats") else pool.close()
                pool.join()
            else:
                pool.shutdown(cancel_futures=True)


def is_pool(pool):
    return hasattr(pool, "apply_async")


def submit(pool, function, /, *args, **kwargs):
    if is_pool(pool):
        return pool.apply_async(function, args, kwargs)
    return pool.submit(function, *args, **kwargs)


def result(job):
    return job.get(PATIENCE) if hasattr(job, "get") else job.result(PATIENCE)


def run(pool, function, /, *args, **kwargs):
    return result(submit(pool, function, *args, **kwargs))


def lazy_map(pool):
    return pool.imap if is_pool(pool) else pool.map


def drain(pool):
    if is_pool(pool):
        pool.close()
        pool.join()
    else:
        pool.shutdown()


def story(error):
    """All that a user sees when the exception is printed."""
    return "".join(traceback.format_exception(error))


def code_blocks(page):
    """The blocks of Python in a Markdown file."""
    blocks = page.read_text().split("```python\n")[1:]
    return [textwrap.dedent(block.partition("```")[0]) for block in blocks]


class Program:
    """A Python program in a session of its own, as if started from a terminal."""

    def __init__(self, folder, *arguments):
        self.launch(folder, [sys.executable, *arguments])

    def launch(self, folder, command, stdin=subprocess.DEVNULL, **variables):
        self.out, self.err = folder / "stdout", folder / "stderr"
        environment = {**os.environ, "PYTHONPATH": str(HERE), **variables}
        environment.pop("PYTHONUNBUFFERED", None)
        with self.out.open("w") as out, self.err.open("w") as err:
            self.process = subprocess.Popen(
                command,
                stdin=stdin,
                stdout=out,
                stderr=err,
                cwd=folder,
                env=environment,
                start_new_session=True,
            )

    @property
    def pid(self):
        return self.process.pid

    def members(self):
        """The processes of its group that still run."""
        found = []
        for pid in psutil.pids():
            with contextlib.suppress(ProcessLookupError, psutil.NoSuchProcess):
                if os.getpgid(pid) == self.pid and psutil.Process(pid).status() != "zombie":
                    found.append(pid)
        return found

    def ctrl_c(self):
        os.killpg(self.pid, signal.SIGINT)

    def wait(self, seconds=PATIENCE):
        """Gives its status once all its processes have ended. It stays unreaped until close()."""
        flags = os.WEXITED | os.WNOHANG | os.WNOWAIT
        try:
            ended = eventually(lambda: os.waitid(os.P_PID, self.process.pid, flags), seconds)
            eventually(lambda: not self.members())
        except AssertionError:
            pytest.fail(
                f"{self.members()} still run:\n{self.out.read_text()}{self.err.read_text()}"
            )
        return ended.si_status if ended.si_code == os.CLD_EXITED else -ended.si_status

    def output(self):
        """The lines that it prints. It must succeed, and complain of nothing."""
        status, complaint = self.wait(), self.err.read_text()
        assert (status, complaint) == (0, ""), f"status {status}\n{complaint}"
        return self.out.read_text().splitlines()

    def close(self):
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self.pid, signal.SIGKILL)
        self.process.wait()
