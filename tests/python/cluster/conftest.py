"""Tests of Python's pools on MPI. Each starts a job, with the launcher that MPIEXEC names."""

import socket
import textwrap

import pytest
from jobs import MPIEXEC, ON_RANKS, Job
from tasks import Gate

PRELUDE = """\
import concurrent.futures, multiprocessing, os, sys, time
import covey
from checks import *
from tasks import *

gate = Gate({gate!r})

{definitions}

if __name__ == "__main__":
{main}
"""


@pytest.fixture
def host():
    return socket.gethostname()


@pytest.fixture
def gate(tmp_path):
    return Gate(tmp_path / "gate")


@pytest.fixture
def launch(tmp_path):
    """Starts a command, and afterwards kills whatever is left of it."""
    jobs = []

    def start(*command, **options):
        jobs.append(Job(tmp_path, *command, **options))
        return jobs[-1]

    yield start
    for job in jobs:
        job.close()


@pytest.fixture
def write(gate, tmp_path):
    """Writes script.py, in which `gate` and all of checks.py and tasks.py are known."""

    def write(main, definitions=""):
        source = PRELUDE.format(
            gate=gate.path,
            definitions=textwrap.dedent(definitions),
            main=textwrap.indent(textwrap.dedent(main), "    "),
        )
        (tmp_path / "script.py").write_text(source)

    return write


@pytest.fixture
def job(launch, write):
    """Runs a script on three ranks; by default under --mpi, with one worker on each."""

    def start(main, definitions="", python=(*ON_RANKS, "--workers-per-rank", "1")):
        write(main, definitions)
        return launch(MPIEXEC, "-n", "3", *python, "script.py")

    return start
