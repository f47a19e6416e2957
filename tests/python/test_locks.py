"""A worker's death breaks the pool exactly when it leaves a shared lock locked."""

import contextlib
import functools
import multiprocessing
import os
import signal

import pytest
from support import FORK, PROCESS_KINDS, on, result, run, submit
from tasks import die, echo, eventually, recall, remember, state

import covey

every_way = on(["ProcessPoolExecutor"])
forked = on(PROCESS_KINDS, FORK)

LOCKS = {
    "lock": lambda context: context.Lock(),
    "recursive": lambda context: context.RLock(),
    "semaphore": lambda context: context.Semaphore(2),
    "condition": lambda context: context.Condition(),
    "value": lambda context: context.Value("i"),
}
each_lock = pytest.mark.parametrize("new_lock", LOCKS.values(), ids=LOCKS)


def assert_breaks(pool, function, *args):
    with pytest.raises(covey.WorkerDied):
        run(pool, function, *args)
    with pytest.raises(covey.BrokenProcessPool, match=r"SIGSEGV.*held a lock"):
        run(pool, echo, 1)


def assert_survives(pool, function, *args):
    with pytest.raises(covey.WorkerDied):
        run(pool, function, *args)
    assert run(pool, echo, 1) == 1


def inside(action, lock=None):
    with lock or recall():
        action()


def die_after_acquire(lock=None):
    (lock or recall()).acquire()
    die()


def die_after_release(lock=None):
    lock = lock or recall()
    with lock:
        pass
    lock.acquire()
    lock.release()
    die()


@every_way
@pytest.mark.parametrize("name", ["lock", "value"])
def test_a_lock_in_initargs_breaks_the_pool_only_while_it_is_held(make, name):
    pool = make(1, initializer=remember, initargs=[LOCKS[name](make.context)])
    assert_survives(pool, die_after_release)
    assert_breaks(pool, die_after_acquire)


@forked
@each_lock
@pytest.mark.parametrize("dies", [die_after_acquire, functools.partial(inside, die)])
def test_an_inherited_lock_counts_too(make, monkeypatch, new_lock, dies):
    monkeypatch.setitem(state, "value", new_lock(make.context))
    pool = make(1)
    assert_survives(pool, die_after_release)
    assert_breaks(pool, dies)


@forked
@pytest.mark.parametrize("error", [covey.TimeLimitExceeded, covey.TaskStopped])
def test_a_kill_breaks_a_pool_whose_workers_share_a_lock(make, gate, error):
    pool = make(initializer=remember, initargs=[make.context.Lock()])
    run(pool, inside, int)
    if error is covey.TaskStopped:
        job = submit(pool, inside, gate.hold)
        gate.arrivals()
        job.stop()
    else:
        job = submit(pool.with_options(time_limit=1), inside, gate.hold)
    with pytest.raises(error):
        result(job)
    with pytest.raises(covey.BrokenProcessPool, match=r"was killed .* held a lock"):
        run(pool, echo, 1)


@forked
def test_a_pool_that_is_told_to_isolate_does(make):
    pool = make(initializer=remember, initargs=[make.context.Lock()], on_crash="isolate")
    assert_survives(pool, die_after_acquire)


def fail_to_acquire_and_die():
    assert not recall().acquire(timeout=0.001)
    die()


@forked
def test_a_lock_that_was_not_acquired_does_not_count(make):
    lock = make.context.Lock()
    pool = make(initializer=remember, initargs=[lock])
    with lock:
        assert_survives(pool, fail_to_acquire_and_die)


def release_and_acquire_and_die():
    recall().release()
    die_after_acquire()


@forked
def test_releasing_another_processs_lock_hides_no_later_acquisition(make):
    lock = make.context.Lock()
    lock.acquire()
    assert_breaks(make(initializer=remember, initargs=[lock]), release_and_acquire_and_die)


def die_with_an_own_lock():
    die_after_acquire(multiprocessing.get_context("fork").Lock())


@every_way
def test_a_lock_that_the_worker_made_is_nobody_elses_concern(make):
    assert_survives(make(1), die_with_an_own_lock)


def use_and_die():
    queue, event = recall()
    event.set()
    event.clear()
    queue.put("record")
    queue.close()
    queue.join_thread()
    die()


@every_way
def test_a_queue_or_an_event_that_has_been_used_breaks_nothing(make):
    queue = make.context.Queue()
    pool = make(1, initializer=remember, initargs=[(queue, make.context.Event())])
    assert_survives(pool, use_and_die)
    assert queue.get() == "record"


def wait_for_the_event():
    recall().wait()


@forked
def test_the_death_of_a_sleeper_breaks_the_pool_since_nobody_could_wake_the_others(make):
    event = make.context.Event()
    pool = make(1, initializer=remember, initargs=[event])
    pid = run(pool, os.getpid)
    job = submit(pool, wait_for_the_event)
    eventually(event._cond._sleeping_count.get_value)
    with event._cond:  # the sleeper has released it
        os.kill(pid, signal.SIGKILL)
    with pytest.raises(covey.WorkerDied):
        result(job)
    with pytest.raises(covey.BrokenProcessPool, match="held a lock"):
        run(pool, echo, 1)


def acquire(lock):
    lock.acquire()


def release(lock):
    lock.release()


@every_way
def test_a_managers_lock_counts_across_tasks(make):
    with make.context.Manager() as manager:
        lock, pool = manager.Lock(), make(1)
        assert_survives(pool, die_after_release, lock)
        run(pool, acquire, lock)
        run(pool, release, lock)
        assert_survives(pool, die)
        run(pool, acquire, lock)
        assert_breaks(pool, die)


def use_a_lock_in_a_child_and_die():
    if (child := os.fork()) == 0:
        with contextlib.suppress(BaseException):
            inside(functools.partial(os._exit, 0))
        os._exit(1)
    if os.waitpid(child, 0)[1] == 0:
        die()


@forked
@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_tasks_child_can_use_the_lock(make):
    pool = make(initializer=remember, initargs=[make.context.Semaphore(2)])
    assert_survives(pool, use_a_lock_in_a_child_and_die)
