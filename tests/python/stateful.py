"""stateful.py KIND METHOD SEED POOLS: drives pools through random calls from several threads.

Each pool goes from new to closed or broken while signals interrupt the main thread and the system
refuses threads and processes. Nothing may hang, every accepted call must end with an outcome that
has a cause, no refused or cancelled call may run, and no worker may be left.

With "starts" in the place of POOLS, each pool is first interrupted at another step of its start,
until no step is left.
"""

import collections
import contextlib
import errno
import faulthandler
import gc
import itertools
import multiprocessing
import multiprocessing.util
import os
import random
import signal
import sys
import tempfile
import threading
import time
import traceback

from tasks import PATIENCE, eventually, throw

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


class SlowToUnpickle:
    """A result that keeps a thread in the middle of receiving a map's outcomes."""

    def __init__(self, number):
        self.number = number

    def __eq__(self, number):
        return self.number == number

    def __reduce__(self):
        return unpickle_slowly, (self.number,)


def unpickle_slowly(number):
    time.sleep(0.001)
    return number


class Interrupter:
    """Sends a signal once at each step: a place in covey where the interpreter runs handlers.

    Those are the entry of a function and the return of a built-in one.
    """

    def __init__(self):
        self.owner, self.visited = os.getpid(), set()
        self.phase = self.step = None
        signal.signal(signal.SIGUSR1, lambda *_: throw(Interrupt()))

    def __call__(self, frame, event, _):
        if event not in ("call", "c_return") or self.step or os.getpid() != self.owner:
            return
        for place in (frame, frame.f_back) if event == "call" else (frame,):
            if place and place.f_globals.get("__name__", "").startswith("covey."):
                step = self.phase, event, place.f_code, place.f_lasti
                if step not in self.visited:
                    self.visited.add(step)
                    self.step = "".join(traceback.format_stack(frame, 3))
                    signal.raise_signal(signal.SIGUSR1)
                return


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
        self.make = lambda size=None: getattr(covey, kind)(size or choose([1, 2, 3]), **options)
        self.pool = None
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

    def do_read_part(self, random):
        """Reads the first results of a map. The rest is read after the pool's end, or never."""
        numbers = range(random.choice([8, 40]))
        function = random.choice([abs, SlowToUnpickle])
        options = {"buffersize": random.choice([None, None, 4])}
        lazy_map = self.pool.imap if self.is_pool else self.pool.map
        with contextlib.suppress(*REFUSALS, *ENDINGS):
            results = lazy_map(function, random.choice([numbers, iter(numbers)]), **options)
            count = random.randrange(1, len(numbers))
            assert list(itertools.islice(results, count)) == list(numbers[:count])
            if random.random() < 0.7:
                self.maps.append((numbers[count:], results))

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

    def drive(self, index, calls=25):
        rng = random.Random(self.seed * 10 + index)
        weights = {"submit": 40, "map": 8, "wait": 15, "withdraw": 10, "crash": 1, "count": 4}
        weights.update(read_part=4, close=rng.choice([0, 1, 6]))
        for name in rng.choices(list(weights), list(weights.values()), k=calls):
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

    def start_interrupted(self, interrupter):
        """Starts the pool and then a further worker. Says whether a new step was among those."""
        rng = random.Random(self.seed)
        interrupter.phase, interrupter.step = "first worker", None
        gc.disable()  # the finalizers of earlier garbage are no steps of this start
        sys.setprofile(interrupter)
        try:
            self.pool = self.make(1)
            self.do_submit(rng)
            interrupter.phase = "further worker"
            self.pool.resize(2)
            self.do_submit(rng)
        except Interrupt as error:
            self.kept_error = error  # as a prompt does, so that no frame lets go of anything
            self.states["interrupted"] += 1
        finally:
            sys.setprofile(None)
            gc.enable()
        print(interrupter.step, flush=True)
        assert self.states["interrupted"] or not interrupter.step, "the interrupt was lost"
        assert signal.pthread_sigmask(signal.SIG_BLOCK, []) == set()
        if self.pool:
            job = self.submit(abs, -7)
            assert (job.get if self.is_pool else job.result)(PATIENCE) == 7
            other = threading.Thread(target=self.drive, args=[1, 4])
            other.start()
            other.join()
            self.finish()
        return bool(interrupter.step)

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
    system, interrupter, states = System(seed), Interrupter(), collections.Counter()
    threading.excepthook = sys.unraisablehook = fail
    for number in itertools.count(seed):
        print("seed", number, flush=True)
        faulthandler.dump_traceback_later(PATIENCE, exit=True)
        with tempfile.NamedTemporaryFile() as log:
            run = Run(kind, method, number, log.name)
            if pools == "starts":
                has_more = run.start_interrupted(interrupter)
            else:
                run.run(system)
                has_more = number + 1 < seed + int(pools)
        system.rate = 0
        states += run.states
        del run
        eventually(lambda: not multiprocessing.active_children())
        eventually(lambda: sum(thread.is_alive() for thread in threading.enumerate()) == 1)
        if not has_more:
            break
    print(*sorted(states))


def fail(event):
    """The standard library's finalizers lose some interrupts, and its threads trip over some."""
    files = {frame.f_code.co_filename for frame, _ in traceback.walk_tb(event.exc_traceback)}
    if not isinstance(event.exc_value, Interrupt) and files != {threading.__file__}:
        sys.__excepthook__(event.exc_type, event.exc_value, event.exc_traceback)
        os._exit(1)


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2], int(sys.argv[3]), sys.argv[4])
