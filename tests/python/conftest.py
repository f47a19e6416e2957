"""The fixtures. `make` is chosen by support.on() and support.like_standard()."""

import fnmatch
import gc
import importlib
import re
import signal
import textwrap

import pytest
from hypothesis import HealthCheck, settings
from support import HERE, METHODS, Maker, Program
from tasks import Gate, state

settings.register_profile(
    "covey",
    deadline=None,
    database=None,
    derandomize=True,
    max_examples=60,
    suppress_health_check=[HealthCheck.too_slow, HealthCheck.function_scoped_fixture],
)
settings.register_profile(
    "long", settings.get_profile("covey"), derandomize=False, max_examples=5000
)
settings.load_profile("covey")

collect_ignore = ["cluster", "examples"]  # they need covey built with MPI: see scripts/test-python

# A shell starts a background job with SIGINT ignored, which the programs under test would inherit.
signal.signal(signal.SIGINT, signal.default_int_handler)

PRELUDE = """\
import multiprocessing, os, sys, threading, time
import {library} as library
from tasks import *

gate = Gate({gate!r})

def make(workers=2, **options):
    return library.{kind}(workers, **options)

def submit(pool, function, *args):
    "Gives a function that waits for the result."
    if hasattr(pool, "submit"):
        return pool.submit(function, *args).result
    return pool.apply_async(function, args).get

def drain(pool):
    pool.shutdown() if hasattr(pool, "submit") else (pool.close(), pool.join())

{definitions}

if __name__ == "__main__":
    multiprocessing.set_start_method({method!r})
{main}
"""


def pytest_addoption(parser):
    parser.addoption(
        "--start-method",
        choices=METHODS,
        help="run each test that covers this start method under no other",
    )
    parser.addoption(
        "--sanitized",
        action="store_true",
        help="leave out the standard library's cases, and those in unsanitized.txt",
    )


def pytest_collection_modifyitems(config, items):
    left_out = set()
    if config.option.start_method:
        left_out.update(repeats(items, config.option.start_method))
    if config.option.sanitized:
        left_out.update(unsanitized(items))
    config.hook.pytest_deselected(items=list(left_out))
    items[:] = [item for item in items if item not in left_out]


def pytest_collection_finish():
    """Many tests collect garbage, and each time would otherwise go through all that is imported."""
    gc.collect()
    gc.freeze()


def repeats(items, method):
    """The cases that differ from another only in having a start method other than this one."""
    known = {item.nodeid for item in items}
    for item in items:
        name, bracket, case = item.nodeid.partition("[")
        twin = name + bracket + re.sub(rf"\b({'|'.join(METHODS)})\b", method, case)
        if twin != item.nodeid and twin in known:
            yield item


def unsanitized(items):
    lines = (HERE / "unsanitized.txt").read_text().splitlines()
    patterns = [line.strip() for line in lines if line.startswith(" ")]
    for item in items:
        name = f"{item.path.stem}.{item.originalname}"
        if re.search(r"[\[-]standard-", item.name) or any(
            fnmatch.fnmatchcase(name, each) for each in patterns
        ):
            yield item


@pytest.fixture
def make(request):
    library, kind, method = request.param
    maker = Maker(importlib.import_module(library), kind, method)
    yield maker
    maker.close()


@pytest.fixture
def gate(make, tmp_path):
    """Depends on `make` so that it opens before the pools are ended."""
    gate = Gate(tmp_path / "gate")
    yield gate
    gate.open()


@pytest.fixture
def no_garbage():
    """For tests that count memory or objects: earlier tests have left none in this process."""
    state.clear()
    gc.collect()
    state.clear()  # Finalizers write there too.


@pytest.fixture
def python(tmp_path):
    """Starts the interpreter with the given arguments."""
    programs = []

    def start(*arguments):
        programs.append(Program(tmp_path, *arguments))
        return programs[-1]

    yield start
    for program in programs:
        program.close()


@pytest.fixture
def script(make, gate, python, tmp_path):
    """Starts a script, in which make(), submit(), drain(), `gate` and all of tasks.py are known."""

    def start(main, definitions="", flags=()):
        source = PRELUDE.format(
            library=make.library.__name__,
            kind=make.kind,
            method=make.method,
            gate=gate.path,
            definitions=textwrap.dedent(definitions),
            main=textwrap.indent(textwrap.dedent(main), "    "),
        )
        (tmp_path / "script.py").write_text(source)
        return python(*flags, "script.py")

    return start
