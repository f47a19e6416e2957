"""The joblib back end.

test_joblib_differential.py compares it with loky, and tests/conformance/joblib_suite.py runs
joblib's own tests on it.
"""

import multiprocessing
import os
import pickle
import signal
import tempfile
import textwrap
import threading
from fractions import Fraction
from multiprocessing.reduction import ForkingPickler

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
    threads = set(threading.enumerate())
    with joblib.parallel_config(backend="covey", n_jobs=2, mp_context=FORK):
        yield
    covey.joblib.CoveyBackend().abort_everything()
    eventually(lambda: set(threading.enumerate()) <= threads)


@pytest.fixture
def program(python, tmp_path):
    """The lines from a script that has no guard for its main part, as joblib's users write it."""

    def run(source):
        (tmp_path / "script.py").write_text(PRELUDE + textwrap.dedent(source))
        script = python("script.py")
        script.wait(3 * PATIENCE)  # it starts several interpreters
        return script.output()

    return run


@pytest.fixture
def gate(tmp_path):
    yield (gate := Gate(tmp_path / "gate"))
    gate.open()


def each(function, items, **options):
    return Parallel(**options)(delayed(function)(item) for item in items)


def test_a_search_gets_the_serial_scores_and_a_crash_costs_one_fit():
    pytest.importorskip("sklearn")
    from sklearn.datasets import load_digits
    from sklearn.exceptions import FitFailedWarning
    from sklearn.model_selection import GridSearchCV
    from sklearn.svm import SVC

    class Fragile(SVC):
        def fit(self, data, labels):
            if self.C == 10 and len(data) == 201:
                die()
            return super().fit(data, labels)

    def scores(model, **options):
        data, labels = load_digits(return_X_y=True)
        grid = {"C": [0.1, 1, 10], "gamma": [0.001]}
        search = GridSearchCV(model, grid, cv=3, refit=False, **options)
        search.fit(data[:302], labels[:302])
        return numpy.array([search.cv_results_[f"split{n}_test_score"] for n in range(3)])

    expected = scores(SVC(), n_jobs=1)
    assert (scores(SVC()) == expected).all() and expected.max() > 0.9
    with pytest.warns((FitFailedWarning, UserWarning)) as caught:
        damaged = scores(Fragile())
    assert numpy.argwhere(damaged != expected).tolist() == [[0, 2], [1, 2]]
    assert numpy.isnan(damaged).sum() == 2
    assert any("SIGSEGV" in str(warning.message) for warning in caught)
    with pytest.raises(covey.WorkerDied, match="SIGSEGV"):
        scores(Fragile(), error_score="raise")


def test_scikit_learn_can_send_a_module_to_a_task():
    pytest.importorskip("sklearn")
    from sklearn.calibration import CalibratedClassifierCV
    from sklearn.naive_bayes import GaussianNB

    data = numpy.random.default_rng(0).random((60, 3))
    models = (CalibratedClassifierCV(GaussianNB(), cv=2, n_jobs=n_jobs) for n_jobs in (1, 2))
    serial, parallel = (model.fit(data, data[:, 0] > 0.5).predict_proba(data) for model in models)
    assert (serial == parallel).all()


@pytest.mark.parametrize("method", [None, "fork"])
def test_workers_are_new_interpreters_unless_the_program_asks_for_a_fork(method, program):
    source = f"""
        print("once", flush=True)
        state["inherited"] = True
        numpy.random.seed(0)

        def meet(gate):
            gate.sign(), gate.arrivals(2)
            return numpy.random.random(), "inherited" in __import__("tasks").state

        context = {method!r} and multiprocessing.get_context({method!r})
        first, second = Parallel(mp_context=context)([delayed(meet)(Gate("gate"))] * 2)
        print(first[0] != second[0], first[1])
    """
    assert program(source) == ["once", f"True {method == 'fork'}"]


def test_a_module_that_is_mended_after_an_error_runs_its_new_code(program):
    source = """
        import importlib, pathlib
        pathlib.Path("model.py").write_text("def score(): return 1 / 0")
        import model
        with Parallel() as parallel:
            try:
                parallel([delayed(model.score)()])
            except ZeroDivisionError as error:
                print("model.py" in str(error.__cause__), "covey.joblib" in str(error.__cause__))
            pathlib.Path("model.py").write_text("def score(): return 'mended'")
            importlib.reload(model)
            print(*parallel([delayed(model.score)()] * 3))
    """
    assert program(source) == ["True False", "mended mended mended"]


def test_the_scripts_initializer_gets_its_arguments(program):
    source = """
        def prepare(queue, table):
            import tasks
            tasks.remember(table["key"] * factor)
            queue.put("ready")

        factor, queue = 2, multiprocessing.get_context("spawn").SimpleQueue()
        parallel = Parallel(initializer=prepare, initargs=(queue, covey.share({"key": 21})))
        print(parallel([delayed(recall)()]), queue.get())
    """
    assert program(source) == ["[42] ready"]


def test_shared_objects_and_connections_reach_a_task(program):
    source = """
        class Table:
            size = 3

        class Row(numpy.ndarray):
            pass

        def fill(table, row, connection):
            row[:] = table.size
            connection.send("filled")

        image, table = covey.shared_array((2, 2), int), covey.share(Table())
        ours, theirs = multiprocessing.Pipe()
        rows = image[0], image[1].view(Row)
        Parallel()(delayed(fill)(table, row, theirs) for row in rows)
        print(image.tolist(), ours.recv(), ours.recv())
    """
    assert program(source) == ["[[3, 3], [3, 3]] filled filled"]


def test_lokys_settings_for_pickling_apply(program):
    source = """
        import pickle
        from joblib.externals.loky.backend import reduction

        reduction.register(complex, lambda number: (abs, (number.real,)))
        print(Parallel()([delayed(echo)(-2 + 1j)]))
        reduction.set_loky_pickler("pickle")
        try:
            Parallel()([delayed(lambda: 0)()])
        except pickle.PicklingError:
            print("refused")
    """
    assert program(source) == ["[2.0]", "refused"]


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


def meet(gate, count):
    gate.sign()
    gate.arrivals(count)
    return os.getpid()


def workers_of_a_call(path, n_jobs):
    calls = [delayed(meet)(Gate(path), n_jobs)] * (2 * n_jobs)
    return set(Parallel(n_jobs, batch_size=1)(calls))


def test_workers_stay_from_call_to_call_and_n_jobs_resizes_the_pool(tmp_path):
    with joblib.parallel_config(backend="covey", inner_max_num_threads=1, mp_context=FORK):
        two, same, three, fewer = (
            workers_of_a_call(tmp_path / str(index), n_jobs)
            for index, n_jobs in enumerate([2, 2, 3, 2])
        )
    assert two == same < three > fewer and (len(two), len(three), len(fewer)) == (2, 3, 2)


def test_a_call_that_is_under_way_keeps_its_own_pool(gate, tmp_path):
    with joblib.parallel_config(backend="covey", inner_max_num_threads=1, mp_context=FORK):
        slow = each(gate.hold, range(20), n_jobs=2, return_as="generator")
        first = set(gate.arrivals(2))
        assert not first & workers_of_a_call(tmp_path / "other", 3)
    gate.open()
    assert list(slow) == [*range(20)] and set(gate.pids()) == first
    eventually(lambda: not any(map(alive, first)))


def test_a_crash_names_its_task_and_spares_other_calls(gate):
    other = each(gate.hold, ["other"], return_as="generator")
    gate.arrivals()
    with pytest.raises(covey.WorkerDied, match=r"^die: ") as caught:
        each(die, [signal.SIGSEGV])
    assert caught.value.signal == signal.SIGSEGV
    assert sorted(each(echo, range(3000), return_as="generator_unordered")) == [*range(3000)]
    gate.open()
    assert list(other) == ["other"]


def test_the_reducers_of_multiprocessing_are_not_used(monkeypatch):
    """PyTorch registers some there, which make its tensors shared."""
    monkeypatch.setitem(ForkingPickler._extra_reducers, Fraction, lambda _: (str, ("reduced",)))
    assert each(echo, [Fraction(1, 3)]) == [Fraction(1, 3)]


def test_a_signal_handlers_exception_is_not_taken_for_a_failure_to_pickle():
    class Interrupting:
        def __reduce__(self):
            if threading.current_thread() is threading.main_thread():
                signal.raise_signal(signal.SIGUSR1)
            return int, ()

    previous = signal.signal(signal.SIGUSR1, lambda number, frame: invert(0))
    try:
        with pytest.raises(ZeroDivisionError):
            each(echo, [Interrupting()])
    finally:
        signal.signal(signal.SIGUSR1, previous)


@pytest.mark.parametrize("name", ["idle_timeout", "idle_worker_timeout"])
def test_idle_workers_leave_and_come_back(name):
    with Parallel(**{name: 0}) as parallel:
        for _ in range(2):
            (pid,) = parallel([delayed(os.getpid)()])
            eventually(lambda pid=pid: not alive(pid))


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


@pytest.mark.parametrize("max_nbytes", ["1M", None])
def test_a_large_array_that_changes_between_calls_is_not_stale(max_nbytes):
    array = numpy.zeros(1 << 18)

    with Parallel(max_nbytes=max_nbytes, batch_size=1) as parallel:
        for value in range(3):
            array[-1] = value
            assert parallel([delayed(numpy.max)(array)] * 8) == [value] * 8


@pytest.mark.parametrize(("max_nbytes", "reads_once"), [("1M", True), (None, False)])
def test_unfinished_batches_share_one_reading_of_a_large_array(max_nbytes, reads_once, gate):
    """Against the rule, the array changes under its tasks, which shows when it was read."""
    array = numpy.zeros(1 << 18)

    def last(array):
        return gate.hold(array[-1])

    def calls():
        for value in range(4):
            array[-1] = value
            yield from [delayed(last)(array)] * 2  # joblib reads one for each worker

    parallel = Parallel(max_nbytes=max_nbytes, batch_size=1, pre_dispatch=8, return_as="generator")
    results = parallel(calls())
    gate.open()
    assert list(results) == ([0] * 8 if reads_once else [0, 0, 1, 1, 2, 2, 3, 3])


def test_two_views_of_one_large_array_arrive_as_two_copies():
    def change_first(first, second):
        first += 1
        return first[0], second[0]

    array = numpy.zeros(1 << 18)
    calls = [delayed(change_first)(array[:], array[:]) for _ in range(6)]
    assert Parallel(batch_size=2)(calls) == [(1, 0)] * 6


def test_a_memmap_that_cannot_be_shared_is_refused():
    with tempfile.TemporaryFile() as file, pytest.raises(pickle.PicklingError, match="no name"):
        each(add_one, [{"array": numpy.memmap(file, float, "w+", shape=4)}])
