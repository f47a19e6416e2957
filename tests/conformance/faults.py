#!/usr/bin/env python3
"""Fault scenarios for process pools (Linux, standard library only).

    python faults.py --impl NAME [scenario ...]      python faults.py --list

A scenario runs once per API that the implementation has: `executor.NAME`
(concurrent.futures) and `pool.NAME` (multiprocessing.Pool). Name either form,
or the bare NAME for both. The criterion is what a user would want, which is
often more than the standard library gives.

Each run has its own process, process group and TMPDIR, and 8 seconds. Besides
its own criterion it must exit by itself and leave no process, temporary file
or /dev/shm entry. Where `unshare -rm` works, the suite gets a private
/dev/shm. Elsewhere /dev/shm is not checked (its entries could be anybody's),
`no_dev_shm` is n/a, and the first line of output says so.
"""

import contextlib
import os
import re
import signal
import subprocess
import sys
import threading
import time

LIMIT = 8.0  # seconds for one run, start to exit
PATIENCE = 3.0  # seconds for an answer that should be immediate
GRACE = 2.0  # seconds for helper processes to follow their parent
FOREVER = 30  # outlasts any run, yet ends if the runner is killed
HERE, MODULE = os.path.split(os.path.splitext(os.path.abspath(__file__))[0])


class Failed(Exception):
    """The implementation misses the criterion."""


class Missing(Exception):
    """The implementation lacks this API: n/a for a peer, FAIL for covey."""


class Untestable(Exception):
    """This machine cannot stage the scenario."""


# Implementations: name -> function giving (executor class, Pool class).
# The adapters only translate spellings; they add no behaviour.


def _stdlib():
    from concurrent.futures import ProcessPoolExecutor
    from multiprocessing import Pool

    return ProcessPoolExecutor, Pool


def _covey():
    import covey

    return covey.ProcessPoolExecutor, covey.Pool


def _loky():
    import loky

    class Executor(loky.ProcessPoolExecutor):
        def kill_workers(self):
            self.shutdown(kill_workers=True)

    return Executor, None


def _pebble():
    import pebble

    class Executor(pebble.ProcessPool):
        def __init__(self, *args, max_tasks_per_child=0, **kw):
            super().__init__(*args, max_tasks=max_tasks_per_child, **kw)

        def submit(self, fn, *args):
            return self.schedule(fn, args)

        def map(self, fn, items):
            return super().map(fn, items).result()

        def shutdown(self, wait=True):
            self.close()
            if wait:
                self.join()

        def kill_workers(self):
            self.stop()
            self.join()

    return Executor, None


def _billiard():
    import functools

    import billiard

    # By default it reports a dead worker after 10 s, longer than a run.
    return None, functools.partial(billiard.Pool, lost_worker_timeout=0.5)


def _mpire():
    import functools

    import mpire

    class Pool(mpire.WorkerPool):
        def __init__(self, processes=None, initializer=None, initargs=()):
            super().__init__(processes)
            self.init = initializer and functools.partial(initializer, *initargs)

        def apply_async(self, fn, args=(), callback=None):
            return super().apply_async(fn, args, callback=callback, worker_init=self.init)

        def close(self):
            pass  # its join() closes

    return None, Pool


IMPLS = {
    "covey": _covey,
    "stdlib": _stdlib,
    "loky": _loky,
    "pebble": _pebble,
    "billiard": _billiard,
    "mpire": _mpire,
}


# Marks: small files through which tasks, scenarios and the runner talk.


def mark_path(name):
    return os.path.join(os.environ["FAULTS_DIR"], name)


def mark(name, text=""):
    draft = mark_path(f".{name}.{os.getpid()}")
    with open(draft, "w") as f:
        f.write(str(text))
    os.replace(draft, mark_path(name))


def marked(name):
    try:
        with open(mark_path(name)) as f:
            return f.read()
    except FileNotFoundError:
        return None


def until(condition, seconds=PATIENCE):
    deadline = time.monotonic() + seconds
    while not condition():
        if time.monotonic() > deadline:
            return False
        time.sleep(0.005)
    return True


def need(condition, complaint):
    if not condition:
        raise Failed(complaint)


def started(name):
    """Wait for the task that leaves mark `name`; give the pid written there."""
    need(until(lambda: marked(name)), f"task '{name}' never started")
    return int(marked(name))


def proc_stat(pid):
    try:
        with open(f"/proc/{pid}/stat") as f:
            state, parent = f.read().rpartition(")")[2].split()[:2]
        return state, int(parent)
    except (OSError, ValueError):
        return "X", 0


def alive(pid):
    return proc_stat(pid)[0] not in "ZX"


# Tasks.


def double(x):
    return 2 * x


def hold(name, value=None):
    """Run until mark `go` appears."""
    mark(name, os.getpid())
    until(lambda: marked("go") is not None, FOREVER)
    return value


def die(signum):
    signal.signal(signal.SIGSEGV, signal.SIG_DFL)
    os.kill(os.getpid(), signum)
    time.sleep(FOREVER)


def pid_after(seconds):
    time.sleep(seconds)
    return os.getpid()


def hold_ignoring_sigterm(name):
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    hold(name)


def explode():
    raise ValueError("quince")


class WontPickle:
    def __reduce__(self):
        explode()


class WontUnpickle:
    def __reduce__(self):
        return explode, ()


def failing_initializer():
    mark(f"init{os.getpid()}")
    explode()


LOCK = threading.Lock()


def lock_is_free():
    return not LOCK.locked()


def use_inner_pool(impl, api):
    pool = Subject(impl, api).open(1)
    value = pool.value(pool.submit(double, 21))
    pool.close()
    return value


# One face for both APIs.


def describe(error):
    """All that a caller can read from an exception and its causes."""
    parts, seen = [], set()
    while error is not None and id(error) not in seen:
        seen.add(id(error))
        parts.append(f"{type(error).__name__}: {error} {getattr(error, '__dict__', '') or ''}")
        error = error.__cause__ or error.__context__
    return " <- ".join(parts)


def offered(call, *args, **kw):
    """Call; raise Missing if a keyword is unknown to the callee."""
    try:
        return call(*args, **kw)
    except TypeError as error:
        unknown = [k for k in kw if f"'{k}'" in str(error)]
        if unknown:
            raise Missing(f"no {unknown[0]}") from None
        raise


class Subject:
    def __init__(self, impl, api):
        self.impl, self.api, self.is_pool = impl, api, api == "pool"
        self.cls = IMPLS[impl]()[self.is_pool]
        self.raw = None

    def open(self, workers, recycle=None, **kw):
        if recycle:
            kw["maxtasksperchild" if self.is_pool else "max_tasks_per_child"] = recycle
        self.raw = offered(self.cls, *([workers] if workers else []), **kw)
        return self

    def submit(self, fn, *args, callback=None):
        if self.is_pool:
            return self.raw.apply_async(fn, args, callback=callback)
        future = self.raw.submit(fn, *args)
        if callback:
            future.add_done_callback(callback)
        return future

    def outcome(self, job, what, seconds=PATIENCE):
        """(True, value) or (False, description of the error)."""
        need(until(job.ready if self.is_pool else job.done, seconds), f"hang: {what}")
        try:
            return True, job.get(seconds) if self.is_pool else job.result(seconds)
        except BaseException as error:
            return False, describe(error)

    def value(self, job, what="healthy task", seconds=PATIENCE):
        ok, value = self.outcome(job, what, seconds)
        if not ok:
            raise Failed(f"lost: {what} got {value}")
        return value

    def fails(self, cause, fn, *args):
        """The task must fail, at submission or later, with `cause` in the error."""
        try:
            job = self.submit(fn, *args)
        except Exception as error:
            ok, text = False, describe(error)
        else:
            ok, text = self.outcome(job, "faulty task")
        need(not ok, "the faulty task succeeded")
        need(re.search(cause, text), f"vague: {text}")

    def still_works(self):
        try:
            jobs = [self.submit(double, i) for i in range(4)]
        except Exception as error:
            raise Failed(f"lost: later task got {describe(error)}") from None
        need([self.value(j, "later task") for j in jobs] == [0, 2, 4, 6], "wrong results")

    def stop(self):
        """Abandon all work now."""
        if not self.is_pool and not hasattr(self.raw, "kill_workers"):
            raise Missing("no kill_workers")
        mark("stage", "stopping the pool")
        raw, self.raw = self.raw, None
        if self.is_pool:
            raw.terminate()
            raw.join()
        else:
            raw.kill_workers()
        return raw

    def close(self):
        mark("stage", "closing the pool")
        raw, self.raw = self.raw, None
        if raw is not None and self.is_pool:
            raw.close()
            raw.join()
        elif raw is not None:
            raw.shutdown()


# Scenarios. The docstring is the criterion.

SCENARIOS = {}


def scenario(apis=("executor", "pool")):
    def register(fn):
        fn.apis = apis
        SCENARIOS[fn.__name__] = fn
        return fn

    return register


@scenario()
def crash_named(p):
    """A task that segfaults fails with an error that names the signal."""
    p.open(1).fails(r"SIGSEGV|signal 11\b|-11\b", die, signal.SIGSEGV)


@scenario()
def crash_isolated(p):
    """SIGKILL of one worker fails its task only: running, queued and later ones succeed."""
    p.open(2)
    sibling = p.submit(hold, "sibling", 7)
    started("sibling")
    victim = p.submit(hold, "victim")
    pid = started("victim")
    queued = [p.submit(double, i) for i in range(6)]
    os.kill(pid, signal.SIGKILL)
    need(not p.outcome(victim, "killed task")[0], "the killed task succeeded")
    mark("go")
    need(p.value(sibling, "running task") == 7, "wrong result")
    need([p.value(j, "queued task") for j in queued] == [0, 2, 4, 6, 8, 10], "wrong results")
    p.still_works()


@scenario()
def idle_killed(p):
    """SIGKILL of an idle worker costs no task."""
    pid = p.value(p.open(1).submit(os.getpid))
    time.sleep(0.1)
    os.kill(pid, signal.SIGKILL)
    until(lambda: not alive(pid))
    time.sleep(0.1)
    p.still_works()


@scenario()
def task_exits(p):
    """sys.exit(73) in a task is that task's error, with the code, and the pool goes on."""
    p.open(1).fails(r"(?<!line )\b73\b", sys.exit, 73)
    p.still_works()


@scenario()
def wont_pickle(p):
    """An argument or result that cannot be pickled fails its task only, with the cause."""
    p.open(1).fails("quince", id, WontPickle())
    p.fails("quince", WontPickle)
    p.still_works()


@scenario()
def wont_unpickle(p):
    """An argument or result that cannot be unpickled fails its task only, with the cause."""
    p.open(1).fails("quince", id, WontUnpickle())
    p.fails("quince", WontUnpickle)
    p.still_works()


@scenario()
def init_fails(p):
    """A failing initializer gives the caller its error, with at most 10 workers started."""
    try:
        p.open(1, initializer=failing_initializer)
    except Exception as error:
        need("quince" in describe(error), f"vague: {describe(error)}")
    else:
        p.fails("quince", double, 1)
    time.sleep(0.2)
    starts = sum(n.startswith("init") for n in os.listdir(mark_path("")))
    need(starts <= 10, f"{starts} workers started")
    with contextlib.suppress(ValueError):  # closing may raise the initializer's error once more
        p.close()


@scenario()
def recycle_backlog(p):
    """With two tasks per worker, a backlog of six finishes on three workers."""
    p.open(1, recycle=2)
    jobs = [p.submit(os.getpid) for _ in range(6)]
    pids = {p.value(j, "backlog") for j in jobs}
    need(len(pids) == 3, f"{len(pids)} workers used")


@scenario()
def ctrl_c(p):
    """Two Ctrl-Cs at most end a `with` block with running and queued tasks, and the program."""
    with p.open(2).raw:
        jobs = [p.submit(hold, f"t{i}") for i in range(8)]
        until(lambda: sum(marked(f"t{i}") is not None for i in range(8)) >= 2)
        mark("verdict", "SIGINT")
        jobs[0].get() if p.is_pool else jobs[0].result()


@scenario()
def parent_killed(p):
    """After SIGKILL of the parent, its busy and idle workers go too."""
    p.open(2).submit(hold, "busy")
    started("busy")
    p.value(p.submit(double, 1))
    mark("verdict", "SIGKILL")
    time.sleep(FOREVER)


@scenario()
def stop_stubborn(p):
    """terminate() / kill_workers() ends a task that ignores SIGTERM."""
    p.open(1).submit(hold_ignoring_sigterm, "stubborn")
    pid = started("stubborn")
    p.stop()
    need(until(lambda: not alive(pid)), "left: the worker")


@scenario()
def stop_wakes_waiters(p):
    """After terminate() / kill_workers(), every unfinished task has an error."""
    p.open(1)
    jobs = [p.submit(hold, f"t{i}") for i in range(6)]
    until(lambda: any(marked(f"t{i}") for i in range(6)))
    keep = p.stop()  # so that collecting the pool plays no part
    for job in jobs:
        need(not p.outcome(job, "abandoned task")[0], "an abandoned task succeeded")
    del keep


@scenario()
def map_bounded(p):
    """map / imap (with buffersize, if accepted) reads at most 1,000 items ahead of its consumer."""
    taken = 0

    def source():
        nonlocal taken
        for i in range(3000):
            taken += 1
            yield i

    p.open(2)
    mapper = p.raw.imap if p.is_pool else p.raw.map
    try:
        results = offered(mapper, double, source(), buffersize=16)
    except Missing:
        results = mapper(double, source())
    results = iter(results)
    need(next(results) == 0, "wrong result")
    need(not until(lambda: taken > 1000, 0.5), "eager: over 1,000 items read for one result")
    need(list(results) == list(range(2, 6000, 2)), "wrong results")


@scenario(apis=("executor",))
def cancel_queued(p):
    """A task waiting behind a busy worker can be cancelled, and then never runs."""
    first = p.open(1).submit(hold, "first")
    started("first")
    second = p.submit(mark, "ran")
    time.sleep(0.15)
    need(second.cancel(), "cancel() refused for a task that has not started")
    mark("go")
    p.value(first)
    p.still_works()
    need(marked("ran") is None, "the cancelled task ran")


@scenario(apis=("executor",))
def shutdown_nowait(p):
    """Work submitted before shutdown(wait=False) finishes, although the executor is dropped."""
    import gc

    p.open(2)
    jobs = [p.submit(pid_after, 0.02) for _ in range(12)]
    p.raw.shutdown(wait=False)
    p.raw = None
    gc.collect()
    for job in jobs:
        p.value(job, "pending task")


@scenario()
def callback_blocks(p):
    """A callback that blocks does not stop other results."""
    release = threading.Event()

    def callback(_):
        mark("called", 1)
        release.wait(FOREVER)

    p.open(2).submit(hold, "first", callback=callback)
    mark("go")
    need(until(lambda: marked("called")), "the callback never ran")
    p.still_works()
    release.set()


@scenario()
def inherited_lock(p):
    """Unless Python's default is fork, a worker inherits no lock that another thread holds."""
    import multiprocessing

    if multiprocessing.get_all_start_methods()[0] == "fork":
        raise Untestable("this Python forks by default")
    release = threading.Event()

    def keep_locked():
        with LOCK:
            release.wait(FOREVER)

    threading.Thread(target=keep_locked, daemon=True).start()
    until(LOCK.locked)
    need(p.value(p.open(1).submit(lock_is_free)), "the lock is held for good in the worker")
    release.set()


@scenario()
def closure(p):
    """A lambda that closes over a local runs."""
    step = 5
    need(p.value(p.open(1).submit(lambda x: x + step, 1), "lambda") == 6, "wrong result")


@scenario()
def notebook(p):
    """In a __main__ with no file, a function defined after the pool started runs."""
    p.open(1).still_works()
    cell = vars(sys.modules["__main__"])
    exec("def triple(x): return 3 * x", cell)
    need(p.value(p.submit(cell["triple"], 2), "new function") == 6, "wrong result")


@scenario()
def nested(p):
    """A task can use a pool of its own."""
    job = p.open(1).submit(use_inner_pool, p.impl, p.api)
    need(p.value(job, "nesting task", 5) == 42, "wrong result")


@scenario()
def default_size(p):
    """Confined to one CPU from the start, a pool of default size has one worker."""
    if os.cpu_count() < 2:
        raise Untestable("one CPU")
    p.open(None)
    jobs = [p.submit(hold, f"t{i}") for i in range(2)]
    need(until(lambda: marked("t0") or marked("t1")), "no task started")
    need(not until(lambda: marked("t0") and marked("t1"), 0.5), "several workers for one CPU")
    mark("go")
    for job in jobs:
        p.value(job)


@scenario()
def no_dev_shm(p):
    """The pool works where /dev/shm cannot be written."""
    if os.access("/dev/shm", os.W_OK):
        raise Untestable("no mount namespace")
    need(p.value(p.open(1).submit(bytes, 1 << 20)) == bytes(1 << 20), "damaged result")


# The process of one run.


def child(impl, api, name):
    import resource

    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    signal.signal(signal.SIGINT, signal.default_int_handler)
    if name == "default_size":
        os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    try:
        subject = Subject(impl, api)
        SCENARIOS[name](subject)
        subject.close()
        mark("stage", "exiting")
        mark("passed")
        return
    except Failed as error:
        verdict = f"FAIL {error}"
    except Missing as error:
        verdict = f"{'FAIL' if impl == 'covey' else 'n/a'} {error}"
    except Untestable as error:
        verdict = f"n/a {error}"
    except Exception as error:
        verdict = f"FAIL error: {describe(error)}"
    mark("verdict", verdict)
    time.sleep(FOREVER)  # the runner ends this group


# The runner.


def with_own_shm(options, command):
    return [
        "unshare",
        "-rm",
        "sh",
        "-c",
        f'mount -t tmpfs -o {options} tmpfs /dev/shm && exec "$@"',
        "sh",
        *command,
    ]


def descendants():
    """Live processes below this one; as a subreaper it keeps its orphans."""
    stats = {int(n): proc_stat(n) for n in os.listdir("/proc") if n.isdigit()}
    family = [os.getpid()]
    for member in family:
        family += [pid for pid, (_, parent) in stats.items() if parent == member]
    return [pid for pid in family[1:] if stats[pid][0] not in "ZX"]


def end_run(process):
    def kill(send, target):
        with contextlib.suppress(ProcessLookupError):
            send(target, signal.SIGKILL)

    def all_gone():
        left = descendants()  # includes those that left the group
        for pid in left:
            kill(os.kill, pid)
        return not left

    kill(os.killpg, process.pid)  # its leader is unreaped, so the id is still ours
    until(all_gone)
    process.wait()
    try:
        while os.waitpid(-1, os.WNOHANG)[0]:
            pass
    except ChildProcessError:
        pass


def judge(process, tmp, own_shm):
    def exited():
        return os.waitid(os.P_PID, process.pid, os.WEXITED | os.WNOHANG | os.WNOWAIT)

    if not until(lambda: marked("verdict") or exited(), LIMIT):
        return f"FAIL hang: {marked('stage') or 'in the scenario'}"
    verdict = marked("verdict")
    if verdict in ("SIGINT", "SIGKILL"):
        time.sleep(0.05)
        if verdict == "SIGINT":
            os.killpg(process.pid, signal.SIGINT)  # as a terminal does
            if not until(exited, 1):  # after the first, an executor finishes its work
                os.killpg(process.pid, signal.SIGINT)
        else:
            os.kill(process.pid, signal.SIGKILL)
        if not until(exited):
            return f"FAIL hang: still running {PATIENCE:g} s after {verdict}"
    elif verdict:
        return verdict
    elif marked("passed") is None or exited().si_status:
        return f"FAIL the program died with status {exited().si_status}"
    if not until(lambda: not descendants(), GRACE):
        return f"FAIL left: {len(descendants())} processes"
    for place in [tmp] + ["/dev/shm"] * own_shm:
        # After SIGKILL, multiprocessing's fork server leaves its own folder whatever the pool does.
        if names := [
            n for n in os.listdir(place) if not (verdict == "SIGKILL" and n.startswith("pymp-"))
        ]:
            return f"FAIL left: {len(names)} in {'TMPDIR' if place == tmp else place} ({names[0]})"
    return "pass"


def run(impl, api, name, own_shm, verbose):
    import shutil
    import tempfile

    command = [sys.executable, os.path.abspath(__file__), "--child", impl, api, name]
    if name == "notebook":
        command[1:] = [
            "-c",
            f"import sys; sys.path.insert(0, {HERE!r}); import {MODULE}; "
            f"{MODULE}.child({impl!r}, {api!r}, {name!r})",
        ]
    if name == "no_dev_shm" and own_shm:
        command = with_own_shm("ro", command)
    with tempfile.TemporaryDirectory(prefix="f") as scratch:
        os.environ["FAULTS_DIR"] = scratch
        os.mkdir(tmp := mark_path("tmp"))
        output = None if verbose else subprocess.DEVNULL
        process = subprocess.Popen(
            command,
            env={**os.environ, "TMPDIR": tmp},
            start_new_session=True,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
        )
        try:
            return judge(process, tmp, own_shm)
        finally:
            end_run(process)
            for entry in list(os.scandir("/dev/shm")) if own_shm else ():
                (shutil.rmtree if entry.is_dir() else os.unlink)(entry.path)


def main():
    import argparse
    import ctypes
    import shutil

    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--impl", choices=IMPLS, default="covey")
    parser.add_argument(
        "--list", action="store_true", help="print the scenarios and their criteria"
    )
    parser.add_argument("-v", "--verbose", action="store_true", help="show output and whole errors")
    parser.add_argument("scenario", nargs="*")
    args = parser.parse_args()
    if args.list:
        for name, fn in SCENARIOS.items():
            print(f"{name:21}{fn.__doc__}")
        return 0
    runs = [(api, name) for name, fn in SCENARIOS.items() for api in fn.apis]
    if unknown := set(args.scenario) - set(SCENARIOS) - {".".join(r) for r in runs}:
        parser.error(f"unknown scenario: {', '.join(sorted(unknown))}")
    if args.scenario:
        runs = [r for r in runs if r[1] in args.scenario or ".".join(r) in args.scenario]

    # The pid survives exec, so an inherited value cannot pass for ours.
    own_shm = os.environ.get("FAULTS_OWN_SHM") == str(os.getpid())
    if not own_shm:
        probe = with_own_shm("rw", with_own_shm("ro", ["true"]))
        if shutil.which("unshare") and not subprocess.run(probe, capture_output=True).returncode:
            os.environ["FAULTS_OWN_SHM"] = str(os.getpid())
            os.execvp("unshare", with_own_shm("rw", [sys.executable, *sys.argv]))
        print("note: no mount namespace here, so /dev/shm is neither checked nor cleaned")

    # Import elsewhere: an import may start helper processes, which would count as leftovers.
    probe = subprocess.run(
        [sys.executable, __file__, "--apis", args.impl], capture_output=True, text=True
    )
    if probe.returncode:
        print(f"import {args.impl}: FAIL", *probe.stderr.strip().splitlines()[-1:])
        print(f"0 passed, {len(runs)} failed")
        return 1
    ctypes.CDLL(None).prctl(36, 1, 0, 0, 0)  # PR_SET_CHILD_SUBREAPER
    passed = failed = 0
    for api, name in runs:
        begun = time.monotonic()
        verdict = f"n/a no {api} API"
        if api in probe.stdout.split():
            verdict = run(args.impl, api, name, own_shm, args.verbose)
        passed += verdict == "pass"
        failed += verdict.startswith("FAIL")
        verdict = " ".join(verdict.split())[: None if args.verbose else 130]
        print(f"{api + '.' + name:30}{time.monotonic() - begun:4.1f}s  {verdict}", flush=True)
    print(f"{passed} passed, {failed} failed")
    return 1 if failed else 0


if __name__ != "__main__":
    for plugin in os.environ.get("FAULTS_PLUGINS", "").split():  # modules with further scenarios
        __import__(plugin)
else:
    if sys.argv[1:2] == ["--child"]:
        __import__(MODULE).child(*sys.argv[2:])  # as a module, so that workers can import the tasks
    elif sys.argv[1:2] == ["--apis"]:
        print(
            *(
                api
                for api, cls in zip(("executor", "pool"), IMPLS[sys.argv[2]](), strict=True)
                if cls
            )
        )
    else:
        sys.exit(__import__(MODULE).main())
