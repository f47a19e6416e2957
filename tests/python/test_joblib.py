"""The joblib back end. joblib's own tests run on it in tests/conformance/joblib_suite.py."""

import multiprocessing
import pickle
import signal
import tempfile
import textwrap
import threading
import time

import psutil
import pytest
from tasks import PATIENCE, Gate, alive, die, die_at_first, echo, eventually, invert

import covey

joblib = pytest.importorskip("joblib")
numpy = pytest.importorskip("numpy")
pytest.importorskip("covey.joblib")

from joblib import Parallel, delayed  # noqa: E402

FORK = multiprocessing.get_context("fork")

PRELUDE = """\
import os, threading, warnings
import covey.joblib, joblib, numpy
from joblib import Parallel, delayed
from tasks import *
joblib.parallel_config(backend="covey", n_jobs=2)
"""


@pytest.fixture(autouse=True)
def back_end():
    """Other tests count this process's threads and children."""
    with joblib.parallel_config(backend="covey", n_jobs=2, mp_context=FORK):
        yield
    if pool := covey.joblib._workers._latest:
        pool.executor.shutdown()
        pool.retire()
    eventually(lambda: all(thread.name != "covey-idle" for thread in threading.enumerate()))


@pytest.fixture
def program(python, tmp_path):
    """The lines from a script that has no guard for its main part, as joblib's users write it."""

    def run(source):
        (tmp_path / "script.py").write_text(PRELUDE + textwrap.dedent(source))
        script = python("script.py")
        script.wait(3 * PATIENCE)  # several interpreters import scikit-learn
        return script.output()

    return run


@pytest.fixture
def gate(tmp_path):
    yield (gate := Gate(tmp_path / "gate"))
    gate.open()


def each(function, items, **options):
    return Parallel(**options)(delayed(function)(item) for item in items)


def test_a_search_gets_lokys_scores_and_a_crash_costs_one_fit(program):
    pytest.importorskip("sklearn")
    source = """
        from sklearn.datasets import load_digits
        from sklearn.model_selection import GridSearchCV
        from sklearn.svm import SVC

        class Fragile(SVC):
            def fit(self, X, y):
                if self.C == 10 and len(X) == 201:
                    die()
                return super().fit(X, y)

        def scores(model, **options):
            X, y = load_digits(return_X_y=True)
            grid = {"C": [0.1, 1, 10], "gamma": [0.001]}
            search = GridSearchCV(model, grid, cv=3, refit=False, **options).fit(X[:302], y[:302])
            return numpy.array([search.cv_results_[f"split{n}_test_score"] for n in range(3)])

        ours = scores(SVC())
        with warnings.catch_warnings(record=True) as caught:
            damaged = scores(Fragile())
        try:
            scores(Fragile(), error_score="raise")
        except covey.WorkerDied as error:
            print(error.signal)
        with joblib.parallel_config(backend="loky", n_jobs=2):
            print((ours == scores(SVC())).all(), ours.max() > 0.9)
        print(numpy.argwhere(damaged != ours).tolist(), numpy.isnan(damaged).sum())
        print(any("SIGSEGV" in str(warning.message) for warning in caught))
    """
    assert program(source) == ["11", "True True", "[[0, 2], [1, 2]] 2", "True"]


@pytest.mark.parametrize(
    ("hazard", "forks"),
    [
        ("numpy.ones((300, 300)) @ numpy.ones((300, 300))", True),
        ("pipe = os.pipe()", False),
        ("import faulthandler; faulthandler.dump_traceback_later(1000)  # a native thread", False),
    ],
)
def test_a_script_works_as_under_loky_however_workers_start(hazard, forks, program):
    source = f"""
        {hazard}
        print("once", flush=True)
        state["inherited"] = True
        numpy.random.seed(0)

        class Scaled:
            def __init__(self, number):
                self.value = number * factor

        def make(number):
            return Scaled(number), lambda: number, make

        def meet(gate):
            gate.sign(), gate.arrivals(2)
            return numpy.random.random(), "inherited" in __import__("tasks").state

        for factor in 1, 10:
            (scaled, closure, function), = Parallel()([delayed(make)(3)])
            print(type(scaled) is Scaled, scaled.value, closure(), function(2)[0].value)
        first, second = Parallel()([delayed(meet)(Gate("gate"))] * 2)
        print(first[0] != second[0], first[1])
    """
    assert program(source) == ["once", "True 3 3 2", "True 30 3 20", f"True {forks}"]


def test_a_generator_that_is_under_way_at_the_exit_gets_an_error(program):
    source = """
        import atexit, time
        results = Parallel(return_as="generator")(delayed(time.sleep)(0.05) for _ in range(10**4))
        next(results)

        @atexit.register
        def finish():
            try:
                list(results)
            except RuntimeError as error:
                print(error)
    """
    assert program(source) == ["cannot schedule new futures after interpreter shutdown"]


def test_the_pool_stays_through_calls_errors_and_crashes():
    assert each(echo, range(3000)) == [*range(3000)]
    executor = covey.joblib._workers._latest.executor
    with pytest.raises(ZeroDivisionError):
        each(invert, [0])
    with pytest.raises(covey.WorkerDied, match=r"^die: ") as caught:
        each(die, [signal.SIGSEGV])
    assert caught.value.signal == signal.SIGSEGV
    assert sorted(each(echo, range(9), return_as="generator_unordered")) == [*range(9)]
    assert covey.joblib._workers._latest.executor is executor
    assert executor.stats().crashed == 1


@pytest.mark.parametrize("name", ["idle_timeout", "idle_worker_timeout"])
def test_idle_workers_leave_and_come_back(name):
    children = set(psutil.Process().children())
    with Parallel(**{name: 0.01}) as parallel:
        assert parallel([delayed(time.sleep)(0.3)]) == [None]
        eventually(lambda: set(psutil.Process().children()) <= children)
        assert parallel([delayed(echo)(1)]) == [1]


def test_the_executors_options_apply_to_each_call(gate):
    assert Parallel(retries=1)([delayed(die_at_first)(gate, 1)]) == ["survived"]
    with pytest.raises(covey.TimeLimitExceeded):
        each(gate.hold, [1], time_limit=0.05)
    with pytest.raises(TypeError, match="time_limt"):
        each(echo, [1], time_limt=1)


def test_giving_up_stops_that_calls_tasks_and_no_others(gate):
    other = each(gate.hold, ["other"], return_as="generator")
    gate.arrivals()
    results = each(gate.hold, range(10), return_as="generator", timeout=0.01)
    _, doomed = gate.arrivals(2)
    with pytest.raises(multiprocessing.TimeoutError):
        next(results)
    eventually(lambda: not alive(doomed))
    gate.open()
    assert (list(other), len(gate.pids())) == (["other"], 2)


def test_parallel_may_be_nested_in_a_task_and_in_the_input():
    def inner(number):
        return sum(each(echo, range(number), n_jobs=2, backend="covey", mp_context=FORK))

    assert each(inner, [3, 4]) == [3, 6]
    assert each(echo, map(inner, range(9))) == [0, 0, 1, 3, 6, 10, 15, 21, 28]


def test_inner_max_num_threads_reaches_the_libraries():
    threadpoolctl = pytest.importorskip("threadpoolctl")
    with joblib.parallel_config(backend="covey", inner_max_num_threads=3, mp_context=FORK):
        (libraries,) = Parallel(2)([delayed(threadpoolctl.threadpool_info)()])
    assert {library["num_threads"] for library in libraries} == {3}


def add_one(holder):
    holder["array"] += 1
    return holder["array"]


VIEWS = {
    "whole": lambda array: array,
    "rows": lambda array: array[1:3],
    "transposed": lambda array: array.T,
    "backwards": lambda array: array[::-2, 1::2],
    "plain": lambda array: numpy.asarray(array)[:, 2],
    "other type": lambda array: array[2:].view("i2").reshape(-1)[3:],
}


@pytest.mark.parametrize("order", "CF")
def test_every_view_of_a_writable_memmap_stays_shared(order, tmp_path):
    mapped = numpy.memmap(tmp_path / "file", "i4", "w+", 4100, (4, 6), order)
    expected = numpy.zeros((4, 6), "i4", order)
    for name, view in VIEWS.items():
        if (name, order) != ("other type", "F"):
            (result,) = each(add_one, [{"array": view(mapped)}])
            add_one({"array": view(expected)})
            assert (mapped == expected).all() and (result == view(expected)).all(), name
            assert type(result) is type(view(mapped))
    assert each(lambda array: (array.flush(), array.filename), [mapped])[0][1] == str(
        mapped.filename
    )


@pytest.mark.parametrize("size", [4, 1 << 18])
def test_an_array_keeps_its_byte_order(size):
    array = numpy.arange(size, dtype=numpy.dtype("i4").newbyteorder())
    ((dtype, result),) = each(lambda array: (array.dtype.str, array), [array])
    assert dtype == result.dtype.str == array.dtype.str and (result == array).all()


def test_other_arrays_are_writable_and_private(tmp_path):
    numpy.zeros(8).tofile(tmp_path / "file")
    private = numpy.memmap(tmp_path / "file", float, "c")
    private += 5
    for array in private, numpy.full(1 << 18, 5.0):
        results = each(add_one, [{"array": array}] * 4, batch_size=1)
        assert all((result == 6).all() for result in results) and (array == 5).all()
    with pytest.raises(ValueError, match="read-only"):
        each(add_one, [{"array": numpy.memmap(tmp_path / "file", float, "r")}])


def test_a_memmap_that_cannot_be_shared_is_refused():
    with tempfile.TemporaryFile() as file, pytest.raises(pickle.PicklingError, match="no name"):
        each(add_one, [{"array": numpy.memmap(file, float, "w+", shape=4)}])
