"""Tasks that crash, hang or swell. Spawned workers import this module, so it imports little."""

import ctypes
import re
import resource
import signal
import subprocess
import sys
import threading
import time


def read_nowhere():
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    return ctypes.string_at(0)


def décode_row():
    return read_nowhere()


def crash_in_a_thread():
    threading.Thread(target=décode_row).start()
    time.sleep(1000)


def backtrack(gate=None):
    """It holds the GIL throughout."""
    if gate:
        gate.sign()
    return re.fullmatch("(a*)*b", "a" * 100)


def wait_in(gate):
    return gate.hold("unharmed")


def grow(mib, gate):
    kept = [b"x" * 2**20 for _ in range(mib)]
    return gate.hold(len(kept))


def clean_up(gate, path):
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    try:
        gate.hold()
    finally:
        path.write_text("clean")


def ignore_sigterm(gate):
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    gate.hold()


def run_a_program_that_cleans_up(folder):
    script = "trap 'sleep 0.1; : >done; exit' TERM; : >ready; while :; do sleep 1; done"
    subprocess.run(["sh", "-c", script], cwd=folder, stderr=subprocess.DEVNULL, check=False)
