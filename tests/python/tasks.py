"""What workers run. Spawned workers import this module, so it imports little."""

import faulthandler
import multiprocessing
import os
import resource
import signal
import threading
import time

PATIENCE = float(os.environ.get("COVEY_TEST_PATIENCE", "30"))  # Seconds for what should be instant.

state = {}


def eventually(condition, seconds=PATIENCE):
    """Waits for the condition to hold, and gives its value."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.002)
    return value


def alive(pid):
    try:
        with open(f"/proc/{pid}/stat") as stat:
            return stat.read().rpartition(")")[2].split()[0] not in "ZX"
    except (FileNotFoundError, ProcessLookupError):
        return False


class Gate:
    """Holds tasks, in any process, until the test opens it, and records who came."""

    def __init__(self, path):
        self.path = str(path)

    def sign(self, *_):
        with open(self.path, "a") as log:
            log.write(f"{os.getpid()}\n")

    def hold(self, value=None):
        self.sign()
        eventually(lambda: os.path.exists(self.path + ".open"), 3 * PATIENCE)
        return value

    def pids(self):
        with open(self.path, "a+") as log:
            log.seek(0)
            return [int(line) for line in log]

    def arrivals(self, count=1):
        """Waits for so many to have come, and gives their pids."""
        eventually(lambda: len(self.pids()) >= count)
        return self.pids()

    def open(self):
        with open(self.path + ".open", "w"):
            pass


def echo(value):
    return value


def arguments(*args, **kwargs):
    return args, kwargs


def call(function, *args):
    return function(*args)


def throw(error):
    raise error


def invert(number):
    return 1 / number


def at_gate(path, step):
    """Gate.hold or Gate.sign by name, for a chunk that may be cut: a Gate itself is mutable."""
    return getattr(Gate(path), step)()


def unless(special, function, number):
    return function() if number == special else number


def remember(value):
    state["value"] = value


def recall():
    return state.get("value")


def tell_remembered(method, *args):
    return getattr(state["value"], method)(*args)


def look():
    me = multiprocessing.current_process()
    return {
        "name": me.name,
        "identity": me._identity,
        "pid": me.pid,
        "daemon": me.daemon,
        "parent": multiprocessing.parent_process().pid,
        "main thread": threading.current_thread() is threading.main_thread(),
        "authkey": bytes(me.authkey),
        "blocked": signal.pthread_sigmask(signal.SIG_BLOCK, []),
    }


def die(number=signal.SIGSEGV):
    faulthandler.disable()
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    os.kill(os.getpid(), number)
    time.sleep(PATIENCE)


def die_if_negative(number):
    return die() if number < 0 else number


def die_at_first(gate, deaths):
    gate.sign()
    return die() if len(gate.pids()) <= deaths else "survived"


def version():
    return "old"


def new_version():
    return "new"


def upgrade():
    global version
    version = new_version


class Box:
    def __init__(self, value=None):
        self.value = value

    def __call__(self, *_):
        return self.value

    def get(self):
        return self.value

    @classmethod
    def name(cls):
        return cls.__name__


class WontPickle:
    def __reduce__(self):
        raise ValueError("quince")


class WontUnpickle:
    def __reduce__(self):
        return throw, (ValueError("quince"),)


class NeedsTwo(Exception):
    """Pickles, but fails to unpickle: the commonest way to hang a standard Pool."""

    def __init__(self, first, second):
        super().__init__(f"{first} and {second}")


def throw_needs_two():
    raise NeedsTwo("quince", "medlar")


def throw_unpicklable():
    raise KeyError("medlar", WontPickle())
