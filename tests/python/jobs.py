"""Running a whole program as an MPI job on this machine."""

import contextlib
import os
import signal
import subprocess
import sys
import uuid

import psutil
from support import ROOT, Program
from tasks import PATIENCE, eventually

MPIEXEC = str(ROOT / "scripts/mpiexec")
ON_RANKS = [sys.executable, "-m", "covey", "--mpi"]


class Job(Program):
    """A launcher gives its ranks groups or sessions of their own, so a variable marks them."""

    def __init__(self, folder, *command, stdin=subprocess.DEVNULL, **variables):
        self.mark = uuid.uuid4().hex
        self.launch(folder, command, stdin, COVEY_TEST_JOB=self.mark, **variables)

    def _environments(self):
        for process in psutil.process_iter():
            with contextlib.suppress(psutil.Error, OSError):
                if (environment := process.environ()).get("COVEY_TEST_JOB") == self.mark:
                    yield process.pid, environment

    def members(self):
        return [pid for pid, _ in self._environments()]

    def _kill(self):
        for pid in (members := self.members()):
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
        return not members

    def close(self):
        eventually(self._kill)
        self.process.wait()


# Keeps a rank's output, pid and status apart from the launcher's, and outlives a Ctrl-C.
KEEPER = """
export rank=${OMPI_COMM_WORLD_RANK:-$PMI_RANK}
trap : INT TERM
sh -c 'echo $$ >$0/pid$rank; exec "$@" >>$0/../stdout 2>>$0/../stderr' "$0" "$@"
echo $? >$0/status$rank
"""


class ProgramOnRanks(Job):
    """A Python program on three ranks. To a test, rank 0 is the program."""

    def __init__(self, folder, *arguments):
        self.notes = folder / uuid.uuid4().hex
        self.notes.mkdir()
        rank = "sh", "-c", KEEPER, self.notes, sys.executable, *arguments
        quietly = "sh", "-c", 'exec "$@" >"$0/launcher" 2>&1', self.notes
        super().__init__(folder, *quietly, MPIEXEC, "-n", "3", *rank)

    def _noted(self, name):
        note = self.notes / name
        return int(eventually(lambda: note.exists() and note.read_text()))

    @property
    def pid(self):
        return self._noted("pid0")

    def ctrl_c(self):
        """To every rank and worker. A terminal's reaches all at once, so rank 0 comes last."""
        first = self.pid
        others = [pid for pid, each in self._environments() if "rank" in each and pid != first]
        for pid in [*others, first]:
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGINT)

    def wait(self, seconds=PATIENCE):
        super().wait(seconds)
        status = self._noted("status0")
        return 128 - status if status > 128 else status
