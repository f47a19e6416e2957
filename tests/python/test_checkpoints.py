"""Maps with a checkpoint: what runs, what is stored and when."""

import functools
import itertools
import multiprocessing
import os
import random
import shutil
import signal
import sqlite3
import threading
from contextlib import closing, suppress

import pytest
from checkpoint_tasks import Job, noise
from support import ALL_KINDS, EXECUTORS, FORK, POOLS, PROCESS_KINDS, drain, is_pool, lazy_map, on
from tasks import PATIENCE, WontUnpickle, echo, eventually

import covey


@pytest.fixture
def path(tmp_path):
    return tmp_path / "results.db"


@pytest.fixture
def job(tmp_path):
    return Job(tmp_path)


def stored(path):
    """The results that a crash would leave now. A copy may be torn, and then it has none."""
    copy = path.with_name("copy")
    shutil.copy(path, copy)
    with suppress(FileNotFoundError):  # this undoes a commit that was under way
        shutil.copy(f"{path}-journal", f"{copy}-journal")
    with closing(sqlite3.connect(copy)) as connection:
        try:
            return connection.execute("SELECT count(*) FROM results").fetchone()[0]
        except sqlite3.DatabaseError:
            return 0


def every_map(pool):
    """Each takes a function, items and options, and gives a list in the items' order."""

    def starred(method):
        return lambda function, items, **options: method(function, list(zip(items)), **options)

    def then(finish, method):
        return lambda *arguments, **options: finish(method(*arguments, **options))

    def get(result):
        return result.get(PATIENCE)

    if not is_pool(pool):
        return [
            then(list, pool.map),
            then(list, functools.partial(pool.map, buffersize=2, chunksize=3)),
            then(lambda pairs: [result for _, result in sorted(pairs)], pool.map_completed),
        ]
    return [
        pool.map,
        functools.partial(pool.map, chunksize=3),
        starred(pool.starmap),
        then(get, pool.map_async),
        then(get, starred(pool.starmap_async)),
        then(list, pool.imap),
        then(list, functools.partial(pool.imap, buffersize=2, chunksize=3)),
        then(sorted, pool.imap_unordered),
    ]


@on(ALL_KINDS, FORK)
def test_every_map_runs_only_the_items_that_none_has_stored(make, job, path):
    for count, run in enumerate(every_map(make()), 1):
        items = range(-count, count)
        assert run(job, items, checkpoint=path) == [[item] for item in items]
        assert job.calls() == sorted([str(-count), str(count - 1)])


@on(EXECUTORS, FORK)
def test_so_does_a_map_through_the_programs_own_submit(make, job, path):
    class Own(make.cls):
        def submit(self, *call):
            return super().submit(*call)

    executor = make(cls=Own)
    executor.map(job, [], buffersize=1, checkpoint=path)  # dropped before it is read
    for count, run in enumerate(every_map(executor), 1):
        items = range(-count, count)
        assert run(job, items, checkpoint=path) == [[item] for item in items]
        assert job.calls() == sorted([str(-count), str(count - 1)])


@on(ALL_KINDS, FORK)
def test_tiny_items_keep_their_results_in_any_order_and_mixture(make, path):
    seed = 2027
    print("seed", seed)
    chance, pool, known = random.Random(seed), make(), {}
    for wrap in list, iter, list:
        items = chance.sample(range(3000), 1500)
        results = lazy_map(pool)(noise, wrap(items), checkpoint=path)
        for item, result in zip(items, results, strict=True):
            assert known.setdefault(item, result) == result
    assert len(set(known.values())) == len(known) == stored(path)


@on(PROCESS_KINDS, FORK)
def test_equal_items_count_separately(make, path):
    pool = make()
    first = list(pool.map(noise, "aaba", checkpoint=path))
    second = list(pool.map(noise, "baaaa", checkpoint=path))
    assert second[:4] == [first[2], first[0], first[1], first[3]]
    assert len(set(second)) == 5


@on(["Pool", "ThreadPool"], FORK)
def test_a_handle_of_per_worker_counts_by_its_factory_and_arguments(make, job, path):
    pool = make()
    for _ in range(2):
        assert pool.map(covey.per_worker(Job, job.folder), [1], checkpoint=path) == [[1]]
    assert job.calls() == ["1"]
    with pytest.raises(covey.CheckpointError, match="may be stale"):
        pool.map(covey.per_worker(Job, "elsewhere"), [1], checkpoint=path)


@on(["Pool"], FORK)
def test_a_tuple_is_not_its_spread_arguments(make, job, path):
    pool = make()
    assert pool.map(job, [(1, 2)], checkpoint=path) == [[(1, 2)]]
    assert pool.starmap(job, [iter((1, 2))], checkpoint=path) == [[1, 2]]


@on(ALL_KINDS, FORK)
def test_a_failure_is_not_stored(make, job, path):
    pool = make(1)
    job.forbid(2)
    with pytest.raises(ValueError, match="2 is forbidden") as caught:
        list(pool.map(job, range(3), checkpoint=path))
    assert job.calls() == ["0", "1", "2"]
    *_, error = pool.map(job, range(3), checkpoint=path, return_exceptions=True)
    assert "in item 2 of the map" in error.__notes__
    assert job.calls() == ["2"]
    job.allow(2)
    assert list(pool.map(job, range(3), checkpoint=path)) == [[0], [1], [2]]
    assert job.calls() == ["2"]
    assert caught.traceback  # which has not kept the file in use


@on(POOLS, FORK)
def test_a_failure_waits_for_no_commit(make, gate, job, path, monkeypatch):
    job.forbid(1)
    results = make().imap(job, [1, "held"], checkpoint=path, return_exceptions=True)
    with monkeypatch.context() as patch:
        patch.delattr("covey._checkpoint._recorder.Recorder._await_writer")
        assert type(next(results)) is ValueError
    gate.open()
    assert list(results) == [["held"]]


@on(ALL_KINDS, FORK)
def test_a_result_is_stored_before_it_is_given(make, path):
    for count, _ in enumerate(lazy_map(make())(echo, range(3), buffersize=1, checkpoint=path), 1):
        with open(path, "rb") as file:
            assert file.read().count(b"\x80\x05K") >= count  # how the pickle of a byte starts


@on(ALL_KINDS, FORK)
def test_results_are_stored_though_nobody_asks_and_an_earlier_item_runs(make, gate, job, path):
    results = lazy_map(make())(job, ["held", 1, 2], checkpoint=path)
    eventually(lambda: stored(path) == 2)
    gate.open()
    assert list(results) == [["held"], [1], [2]]


@on(ALL_KINDS, FORK)
def test_all_is_stored_when_the_pool_has_drained(make, path):
    pool = make()
    lazy_map(pool)(echo, range(20), checkpoint=path)
    drain(pool)
    assert stored(path) == 20


@on(EXECUTORS, FORK)
def test_a_task_that_outlasts_its_map_is_stored(make, gate, job, path):
    executor = make()
    results = executor.map(job, [1, "held"], checkpoint=path)
    gate.arrivals()
    next(results)
    results.close()
    gate.open()
    executor.shutdown()
    assert stored(path) == 2


@on(POOLS, FORK)
def test_a_stored_result_waits_for_no_task_and_no_input(make, gate, job, path):
    pool, may_go_on, may_end = make(), threading.Event(), threading.Event()
    pool.map(job, [1], checkpoint=path)

    def items():
        yield "held"
        may_go_on.wait(PATIENCE)
        yield 1
        may_end.wait(PATIENCE)

    results = pool.imap_unordered(job, items(), checkpoint=path)
    gate.arrivals()
    with pytest.raises(multiprocessing.TimeoutError):
        results.next(0.01)
    threading.Timer(0.02, may_go_on.set).start()
    assert next(results) == [1]
    may_end.set()
    gate.open()
    assert list(results) == [["held"]]


@on(ALL_KINDS, FORK)
def test_stored_results_count_against_the_buffer(make, path):
    pool, numbers = make(), itertools.count()
    list(pool.map(echo, range(100), checkpoint=path))
    results = lazy_map(pool)(echo, numbers, buffersize=2, checkpoint=path)
    assert list(itertools.islice(results, 10)) == list(range(10))
    del results
    drain(pool)
    assert next(numbers) <= 13


@on(POOLS, FORK)
def test_a_callback_gets_stored_and_new_results(make, path):
    pool, given = make(), []
    for items in [1], [1], [1, 2]:
        pool.map_async(echo, items, callback=given.append, checkpoint=path).wait(PATIENCE)
    assert given == [[1], [1], [1, 2]]


@on(ALL_KINDS, FORK)
def test_a_file_is_in_use_until_its_map_ends_or_is_dropped(make, gate, job, path):
    pool = make()
    results = lazy_map(pool)(job, ["held"], checkpoint=path)
    with pytest.raises(covey.CheckpointError, match="in use by another map"):
        pool.map(job, [1], checkpoint=path)
    del results
    assert list(pool.map(job, [1], checkpoint=path)) == [[1]]
    gate.open()
    drain(pool)
    assert stored(path) == 2


@on(["Pool"], FORK)
def test_a_terminated_pool_gives_its_file_up(make, gate, job, path):
    pool = make()
    result = pool.map_async(job, ["held", 1], checkpoint=path)
    eventually(lambda: stored(path) == 1)
    pool.terminate()
    job.calls()
    assert make().map(job, [1], checkpoint=path) == [[1]]
    assert "1" not in job.calls()
    with pytest.raises(covey.TaskStopped):
        result.get(PATIENCE)


@on(["ThreadPoolExecutor", "ThreadPool"])
def test_what_cannot_be_stored_or_loaded_is_an_error(make, path):
    pool, checkpoint = make(1), covey.Checkpoint(path, version=1)
    with pytest.raises(covey.CheckpointError, match=r"item 1 .* cannot be pickled"):
        list(pool.map(lambda n: threading.Lock() if n else n, [0, 1], checkpoint=checkpoint))
    assert stored(path) == 1
    with pytest.raises(covey.CheckpointError, match=r"item 0 .* generator cannot be compared"):
        list(pool.map(id, [(each for each in ())], checkpoint=checkpoint))
    list(pool.map(lambda _: WontUnpickle(), [2], checkpoint=checkpoint))
    with pytest.raises(covey.CheckpointError, match=r"could not be unpickled.*quince"):
        list(pool.map(id, [2], checkpoint=checkpoint))


@on(["ProcessPoolExecutor"], FORK)
def test_a_killed_owner_loses_only_what_was_running(script, gate, job, tmp_path):
    main = """
        from checkpoint_tasks import Job
        print(list(make().map(Job(os.getcwd()), ["held", 1, 2], checkpoint="results.db")))
    """
    program = script(main)
    gate.arrivals()
    path = tmp_path / "results.db"
    eventually(lambda: stored(path) == 2)
    with (
        covey.ThreadPoolExecutor() as other,
        pytest.raises(covey.CheckpointError, match=r"results.db is in use by another process"),
    ):
        other.map(job, [1], checkpoint=path)
    os.kill(program.pid, signal.SIGKILL)
    program.wait()
    job.calls()
    gate.open()
    assert script(main).output() == ["[['held'], [1], [2]]"]
    assert job.calls() == ["'held'"]


def test_a_module_may_map_while_it_is_imported(python, tmp_path):
    (tmp_path / "sweep.py").write_text(
        "import covey\n"
        "class Score: pass\n"
        "with covey.ThreadPool(1) as pool:\n"
        "    for _ in range(2):\n"
        "        [score] = pool.map(lambda _: Score(), [1], checkpoint='results.db')\n"
        "        print(type(score) is Score, pool.stats().submitted)\n"
    )
    assert python("-c", "import sweep").output() == ["True 1", "True 1"]


@on(EXECUTORS, FORK)
def test_what_ends_after_ctrl_c_is_stored_by_the_exit(script, gate, path):
    program = script(
        """
        import signal
        from checkpoint_tasks import Job
        executor = make()
        results = executor.map(Job(os.getcwd()), ["held"], checkpoint="results.db")
        gate.arrivals()
        try:
            threading.Timer(0.01, os.kill, (os.getpid(), signal.SIGINT)).start()
            next(results)
        except KeyboardInterrupt:
            gate.open()
        """
    )
    assert program.output() == []
    assert stored(path) == 1
