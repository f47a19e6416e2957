"""Ranks in network namespaces of their own, so that all that they say crosses a link."""

import shutil
from pathlib import Path

import pytest
from jobs import ON_RANKS

MAIN = """
import numpy as np
with covey.ProcessPoolExecutor() as pool:
    print(on_each(pool, 3, socket.gethostname))
    print(sum(pool.map(abs, range(10_000))))

    array = np.arange(4 << 20, dtype=float)
    with copies_sent(array.nbytes):
        assert on_each(pool, 3, np.sum, array) == [array.sum()] * 3
        assert list(pool.map(np.take, [array] * 30, range(30))) == list(range(30))

    words = covey.share([str(number).zfill(1000) for number in range(8000)])
    with copies_sent(8_000_000):
        for _ in range(5):
            assert on_each(pool, 3, len, words) == [8000] * 3

    with raises(covey.WorkerDied, "rank 2 on node3: worker .*SIGSEGV"):
        on_each(pool, 3, lambda: die() if rank() == 2 else 0)
    print(on_each(pool, 3))
"""

DEFINITIONS = """
import contextlib, socket

def bytes_sent():
    with open("/proc/self/net/dev") as table:
        return [int(row.split()[9]) for row in table if row.split()[0] in ("link2:", "link3:")]

@contextlib.contextmanager
def copies_sent(size):
    before = bytes_sent()
    yield
    print([round((after - first) / size) for first, after in zip(before, bytes_sent())])
"""


def test_tasks_cross_links_and_large_data_crosses_each_once(launch, write):
    if not (shutil.which("unshare") and shutil.which("nsenter")):
        pytest.skip("it needs unshare and nsenter")
    write(MAIN, DEFINITIONS)
    machines = Path(__file__).with_name("machines")
    program = launch(machines, *ON_RANKS, "--workers-per-rank", "1", "script.py")
    if program.wait() == 77:
        pytest.skip(f"it may not make namespaces and links here: {program.err.read_text()}")
    assert program.output() == [
        "['head', 'node2', 'node3']",
        "49995000",
        "[1, 1]",
        "[1, 1]",
        "[0, 1, 2]",
    ]
