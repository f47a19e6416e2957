"""stateful.py KIND METHOD SEED POOLS: drives pools through random calls from several threads.

Each pool goes from new to closed or broken while signals interrupt the main thread and the system
refuses threads and processes. Nothing may hang, every accepted call must end with an outcome that
has a cause, no refused or cancelled call may run, and no worker may be left.
"""

import collections
import contextlib
import errno
import faulthandler
import itertools
import multiprocessing
import multiprocessing.util
import os
import random
import signal
import sys
import tempfile
import threading
import traceback

from tasks import PATIENCE, eventually

import covey

REFUSALS = (RuntimeError, ValueError, OSError)  # a broken pool's error is a RuntimeError
ENDINGS = (covey.CancelledError, covey.TaskStopped, covey.BrokenExecutor)


class Interrupt(Exception):
    pass


def work(log, number, _ballast=None):
    with open(log, "a") as file:
        file.write(f"{number}\n")
    if number % 7 == 0:
        raise KeyError(number)
    return number


class System:
    """Refuses some of the calls that start a thread or a process."""

    rate = 0.0

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.owner = os.getpid()
        self.start_thread = threading.Thread.start
        shortage = OSError(errno.EAGAIN, "refused")
        self.wrap(threading.Thread, "start", RuntimeError("can't start new thread"))
        self.wrap(os, "fork", shortage)
        self.wrap(multiprocessing.util, "spawnv_passfds", shortage)

    def wrap(self, owner, name, error):
        real = getattr(owner, name)

        def call(*args):
            if os.getpid() == self.owner and self.random.random() < self.rate:
                raise type(error)(*error.args)
            return real(*args)

        setattr(owner, name, call)


class Run:
    """One pool's life."""

    def __init__(self, kind, method, seed, log):
        self.seed, self.log = seed, log
        self.is_pool, self.on_processes = "Executor" not in kind, "Thread" not in kind
        choose = random.Random(seed).choice
        options = {"max_pending": choose([None, None, 3, 50])}
        if self.on_processes:
            options["context" if self.is_pool else "mp_context"] = multiprocessing.get_context(
                method
            )
            options["on_crash"] = choose(["isolate", "isolate", "break"])
        self.make = lambda: getattr(covey, kind)(choose([1, 2, 3]), **options)
        self.numbers = itertools.count(1)
        self.calls, self.maps, self.must_not_run = [], [], []
        self.may_interrupt = self.has_closed = False
        self.states = collections.Counter()

    def submit(self, function, *args):
        if self.is_pool:
            return self.pool.apply_async(function, args)
        return self.pool.submit(function, *args)

    def do_submit(self, random):
        number, was_closed = next(self.numbers), self.has_closed
        try:
            job = self.submit(work, self.log, number, bytes(random.choice([0, 0, 200_000])))
        except REFUSALS as error:
            self.must_not_run.append(number)
            self.states["broken" if isinstance(error, covey.BrokenExecutor) else "refusing"] += 1
        else:
            assert not was_closed, "a closed pool has accepted a call"
            self.calls.append((number, job))
            self.states["running"] += 1

    def do_map(self, random):
        numbers = range(random.choice([0, 5, 1500]))
        items = iter(numbers) if random.random() < 0.4 else numbers
        options = {"chunksize": random.choice([1, 1, 9])}
        method = random.choice(["map", "map_async", "imap"]) if self.is_pool else "map"
        if method == "imap" or not self.is_pool:
            options["buffersize"] = random.choice([None, 300])
        with contextlib.suppress(*REFUSALS, *ENDINGS):
            results = getattr(self.pool, method)(abs, items, **options)
            if random.random() < 0.8:
                self.maps.append((numbers, results))

    def do_wait(self, random):
        if self.calls:
            with contextlib.suppress(TimeoutError, multiprocessing.TimeoutError):
                self.check_call(*random.choice(self.calls), random.choice([0, 0.002]))

    def do_withdraw(self, random):
        if self.calls:
            number, job = random.choice(self.calls[-5:])
            if self.is_pool or random.random() < 0.3:
                job.stop()
            elif job.cancel():
                self.must_not_run.append(number)

    def do_crash(self, _):
        if self.on_processes:
            with contextlib.suppress(*REFUSALS):
                self.submit(os._exit, 1)

    def do_count(self, _):
        with contextlib.suppress(OSError):
            stats = self.pool.stats()
            assert stats.queued + stats.running <= stats.submitted

    def do_close(self, random):
        if not self.is_pool:
            self.pool.shutdown(random.random() < 0.5, cancel_futures=random.random() < 0.4)
        elif random.random() < 0.4:
            self.pool.terminate()
        else:
            self.pool.close()
            if random.random() < 0.5:
                self.pool.join()
        self.has_closed = True

    def on_signal(self, _number, _frame):
        if self.may_interrupt:
            self.may_interrupt = False
            if self.handler_random.random() > 0.1:
                raise Interrupt
            with contextlib.suppress(RuntimeError):  # it would wait for what it has interrupted
                self.do_close(self.handler_random)

    def drive(self, index):
        rng = random.Random(self.seed * 10 + index)
        weights = {"submit": 40, "map": 8, "wait": 15, "withdraw": 10, "crash": 1, "count": 4}
        weights["close"] = rng.choice([0, 1, 6])
        for name in rng.choices(list(weights), list(weights.values()), k=25):
            try:
                try:
                    self.may_interrupt |= index == 0
                    getattr(self, f"do_{name}")(rng)
                finally:
                    self.may_interrupt &= index != 0
            except Interrupt:
                self.states["interrupted"] += 1

    def check_call(self, number, job, timeout):
        try:
            assert (job.get if self.is_pool else job.result)(timeout) == number
        except KeyError as error:
            assert error.args == (number,)
        except ENDINGS:
            pass

    def check_map(self, numbers, results):
        seen = []
        try:
            seen.extend(results.get(PATIENCE) if hasattr(results, "get") else results)
        except (*ENDINGS, RuntimeError):
            assert seen == list(numbers[: len(seen)])
        else:
            assert seen == list(numbers)

    def run(self, system):
        system.rate = random.Random(self.seed).choice([0, 0, 0.15])
        try:
            self.pool = self.make()
        except REFUSALS:
            return
        self.handler_random = random.Random(self.seed)
        signal.signal(signal.SIGALRM, self.on_signal)
        others = [threading.Thread(target=self.drive, args=[index]) for index in (1, 2)]
        for thread in others:
            system.start_thread(thread)
        signal.setitimer(signal.ITIMER_REAL, 0.0002 * (self.seed % 20 + 1), 0.0015)
        self.drive(0)
        signal.setitimer(signal.ITIMER_REAL, 0)
        for thread in others:
            thread.join()
        system.rate = 0
        self.finish()

    def finish(self):
        self.pool.close() or self.pool.join() if self.is_pool else self.pool.shutdown()
        for number, job in self.calls:
            self.check_call(number, job, PATIENCE)
        for numbers, results in self.maps:
            self.check_map(numbers, results)
        stats = self.pool.stats()
        assert (stats.queued, stats.running, stats.workers) == (0, 0, ())
        with open(self.log) as file:
            ran = collections.Counter(map(int, file))
        assert max(ran.values(), default=1) == 1, "a call ran twice"
        assert ran.keys().isdisjoint(self.must_not_run), "a refused or cancelled call ran"


def main(kind, method, seed, pools):
    system, states = System(seed), collections.Counter()
    threading.excepthook = sys.unraisablehook = fail
    for number in range(seed, seed + pools):
        print("seed", number, flush=True)
        faulthandler.dump_traceback_later(PATIENCE, exit=True)
        with tempfile.NamedTemporaryFile() as log:
            run = Run(kind, method, number, log.name)
            run.run(system)
        system.rate = 0
        states += run.states
        del run
        eventually(lambda: not multiprocessing.active_children())
        eventually(lambda: sum(thread.is_alive() for thread in threading.enumerate()) == 1)
    print(*sorted(states))


def fail(event):
    """The standard library's finalizers lose some interrupts, and its threads trip over some."""
    files = {frame.f_code.co_filename for frame, _ in traceback.walk_tb(event.exc_traceback)}
    if not isinstance(event.exc_value, Interrupt) and files != {threading.__file__}:
        sys.__excepthook__(event.exc_type, event.exc_value, event.exc_traceback)
        os._exit(1)


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2], int(sys.argv[3]), int(sys.argv[4]))
