"""What the direct codec writes arrives as it would from pickle, and exceptions as they were."""

import dataclasses
import enum
import io
import json
import pickle
import signal
import smtplib
import subprocess
import threading
import urllib.error

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import FORK, PROCESS_KINDS, like_standard, on, run
from tasks import echo

from covey import _covey

CODES = "?bhilqBHILQefdFD"


def refuse(value):
    raise pickle.PicklingError("the direct codec gave up")


def direct_copy(value):
    return _covey.decode(_covey.encode(value, refuse))


def shape_of(value, seen):
    """Its contents, and which of its parts are one object."""
    if not isinstance(value, str | bytes | tuple | list | dict) or not value:
        return repr(value)
    if id(value) in seen:
        return seen[id(value)]
    seen[id(value)] = len(seen)
    parts = [*value, *value.values()] if isinstance(value, dict) else value
    is_text = isinstance(value, str | bytes)
    return type(value), value if is_text else [shape_of(part, seen) for part in parts]


@st.composite
def graphs(draw):
    atoms = st.none() | st.integers(-(2**63), 2**63 - 1) | st.floats()
    atoms |= st.text(min_size=2) | st.binary(min_size=2) | st.just("é€𝄞" * 2000)
    nodes = draw(st.lists(atoms, min_size=1, max_size=8))
    for kind in draw(st.lists(st.sampled_from([list, tuple, dict]), max_size=40)):
        parts = draw(st.lists(st.sampled_from(range(len(nodes))), min_size=1, max_size=4))
        parts = [nodes[index] for index in parts]
        nodes.append(dict(enumerate(parts)) if kind is dict else kind(parts))
    if draw(st.booleans()):
        nodes.append(nodes)
    return nodes


@given(graphs())
def test_repeated_objects_and_cycles_arrive_as_they_were(graph):
    assert shape_of(direct_copy(graph), {}) == shape_of(graph, {})


@like_standard(PROCESS_KINDS, FORK)
def test_a_tuple_that_holds_itself(make):
    ring = ([],)
    ring[0].append(ring)
    copy = run(make(), echo, ring)
    assert copy[0][0] is copy


@pytest.mark.parametrize("code", CODES)
def test_numpys_numbers_keep_their_types(code):
    array = np.arange(24).astype(code).reshape(4, 6)
    for value in array, array[1], array[:, 2], array[::-1, 0], array[:0], array[1, 1, ...]:
        copy = direct_copy(value)
        assert (copy.dtype, copy.shape, copy.tolist()) == (value.dtype, value.shape, value.tolist())
        assert copy.flags.writeable and copy.flags.owndata and copy.flags.c_contiguous
    scalar = direct_copy(array[1, 1])
    assert (type(scalar), scalar) == (type(array[1, 1]), array[1, 1])


@pytest.mark.parametrize(
    "value",
    [
        np.zeros((2, 3), order="F"),
        np.zeros(3, ">f8"),
        np.zeros(3, np.dtype(float, metadata={"unit": "m"})),
        np.zeros(3, object),
        np.ma.zeros(3),
        np.datetime64("2020"),
    ],
    ids=repr,
)
def test_all_else_of_numpys_is_left_to_pickle(value):
    with pytest.raises(pickle.PicklingError):
        direct_copy(value)


@given(graphs(), st.data())
def test_a_message_that_is_cut_short_is_refused(graph, data):
    message = _covey.encode(graph, refuse)
    with pytest.raises(ValueError, match="damaged"):
        _covey.decode(message[: data.draw(st.integers(0, len(message) - 1))])


class Formatted(Exception):
    def __init__(self, table, *, line):
        super().__init__(f"no table {table} in line {line}")
        self.line = line


class Slotted(KeyError):
    __slots__ = ("code",)

    def __init__(self, code):
        self.code = code

    def __str__(self):
        return f"code {self.code}"


class Missing(FileNotFoundError):
    def __init__(self, path):
        super().__init__(2, "gone", path)


class Several(ExceptionGroup):
    def __new__(cls, errors, _code):
        return super().__new__(cls, "several", errors)


class Located(json.JSONDecodeError):
    def __init__(self, position):
        super().__init__("bad", "{}", position)


class Unclosed(io.RawIOBase):
    def __reduce__(self):
        raise TypeError("cannot pickle a socket")


@dataclasses.dataclass
class Shadowing(Exception):
    args: list = None


ERRORS = {
    "base never initialized": lambda: smtplib.SMTPDataError(550, b"no"),
    "args of its own": Shadowing,
    "formatted": lambda: Formatted("users", line=3),
    "slotted": lambda: Slotted(7),
    "file": lambda: Missing("data.csv"),
    "group": lambda: Several([Formatted("a", line=1)], 5),
    "inherited reducer": lambda: Located(1),
    "keywords": lambda: subprocess.CalledProcessError(returncode=1, cmd="make"),
    "open response": lambda: urllib.error.HTTPError("page", 404, "gone", {}, Unclosed()),
    "unicode": lambda: UnicodeDecodeError("utf-8", b"\xff", 0, 1, "invalid"),
    "syntax": lambda: SyntaxError("bad", ("file.py", 3, 1, "x = ")),
}


def fail(name):
    raise ERRORS[name]()


@on(PROCESS_KINDS, FORK)
def test_an_exception_keeps_its_type_and_text(make):
    pool = make(1)
    for name, make_error in ERRORS.items():
        wanted = make_error()
        with pytest.raises(type(wanted)) as caught:
            run(pool, fail, name)
        assert (type(caught.value), str(caught.value)) == (type(wanted), str(wanted))
        assert repr(caught.value) == repr(wanted)
    assert run(pool, echo, Formatted("users", line=3)).line == 3


@like_standard(PROCESS_KINDS, FORK)
def test_the_programs_own_pickler_is_used(script):
    program = script(
        """
        with make() as pool:
            print([model(2) for model in pool.map(fit, range(20))][-1])
        """,
        """
        import cloudpickle, multiprocessing.reduction

        dumps = staticmethod(lambda value, protocol=None: cloudpickle.dumps(value))
        multiprocessing.reduction.ForkingPickler.dumps = dumps

        def fit(slope):
            return lambda x: slope * x
        """,
    )
    assert program.output() == ["38"]


@on(PROCESS_KINDS, FORK)
def test_the_programs_own_pickler_does_not_copy_a_shared_object(script):
    program = script(
        """
        with make(1) as pool:
            print(list(pool.map(visit, [covey.share([])] * 3, chunksize=1)))
        """,
        """
        import cloudpickle, covey, multiprocessing.reduction

        dumps = staticmethod(lambda value, protocol=None: cloudpickle.dumps(value))
        multiprocessing.reduction.ForkingPickler.dumps = dumps

        def visit(visits):
            visits.append(None)
            return len(visits)
        """,
    )
    assert program.output() == ["[1, 2, 3]"]


class Access(enum.IntFlag):
    READ = 1
    WRITE = 2
    LOOK = 1


class Spelt(enum.Enum):
    ONE = 1

    def __reduce_ex__(self, protocol):
        return str, ("one",)


@like_standard(PROCESS_KINDS, FORK)
def test_a_member_of_an_enum_arrives_as_itself(make):
    members = [Access.LOOK, Access.READ | Access.WRITE, Access(0), signal.SIGINT]
    *arrived, spelt = run(make(1), echo, [*members, Spelt.ONE])
    assert list(map(id, arrived)) == list(map(id, members))
    assert spelt == "one"


class Locking:
    lock = threading.RLock()

    def __reduce__(self):
        with self.lock:
            raise TypeError("cannot pickle")


@on(["ProcessPoolExecutor"], FORK)
def test_a_pickle_that_fails_under_the_callers_lock_does_not_hang(make):
    """Only a program with a handler of its own has the pickle tried again, in another thread."""
    before = signal.signal(signal.SIGUSR2, lambda *_: None)
    try:
        with Locking.lock, pytest.raises(TypeError, match="cannot pickle"):
            run(make(), echo, Locking())
    finally:
        signal.signal(signal.SIGUSR2, before)


@like_standard(["ProcessPoolExecutor"], FORK)
def test_a_pickle_that_fails_only_once_fails_its_future(script):
    program = script(
        """
        with make() as pool:
            print(type(pool.submit(len, Stream()).exception()).__name__)
        """,
        """
        import threading

        class Stream:
            rows = iter([1, threading.Lock()])

            def __reduce__(self):
                return list, (list(self.rows),)
        """,
    )
    assert program.output() == ["TypeError"]
