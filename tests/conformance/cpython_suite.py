#!/usr/bin/env python3
"""Run CPython's concurrent.futures and Pool tests against another implementation.

    python cpython_suite.py --impl covey [-k PATTERN] [--start-method METHOD]

The tests come from the running interpreter's own `test` package (on Debian:
libpython3.X-testsuite). POSIX only.

The standard library is not patched, so the implementation may use or subclass
it. Only the test modules, and the scripts they launch, see a view of it in
which the names in SUBSTITUTED come from the implementation. Exceptions are not
swapped: existing `except` clauses must go on working, so the implementation
has to raise the standard classes or subclasses of them.

Each test runs in its own process group, which is killed afterwards. A test
that passes without having built the implementation's class counts as failed.
"""

import argparse
import builtins
import contextlib
import faulthandler
import fnmatch
import importlib
import json
import os
import pkgutil
import re
import signal
import subprocess
import sys
import tempfile
import time
import types

# Tests that need parts of the standard pools which covey's do not have. Skipped unless --private.
# Keys are glob patterns over "Class.method".
PRIVATE = {
    "ProcessPool*.test_del_shutdown": "joins _executor_manager_thread and _call_queue",
    "ProcessPool*.test_shutdown_no_wait": "joins _executor_manager_thread and _call_queue",
    "ProcessPool*.test_shutdown_deadlock_pickle": "joins _executor_manager_thread",
    "ProcessPool*.test_python_finalization_error": "mocks the start of the queue feeder thread",
    "With*.test_pool_worker_lifetime": "calls _repopulate_pool(), which needs _inqueue",
}

NEEDLESS_WORKERS = "expects a new worker for each call, although none of them can be pickled"

# Tests of behaviour that covey changes on purpose. Skipped for any implementation but stdlib.
CHANGED = {
    "ProcessPool*.test_killed_child": "expects one worker's death to break the whole pool",
    "ProcessPoolSpawn*.test_saturation": NEEDLESS_WORKERS,
    "ProcessPoolForkserver*.test_saturation": NEEDLESS_WORKERS,
    "ProcessPoolSpawn*.test_processes_terminate": NEEDLESS_WORKERS,
    "ProcessPoolForkserver*.test_processes_terminate": NEEDLESS_WORKERS,
}

# Tests that touch a private name but are run all the same, because other
# libraries read that name too or the rest of the test is worth its small cost.
TOLERATED = {
    "FutureTests.test_exception_with_success": "finishes a future by writing _state and _exception",
    "ThreadPoolShutdownTest.*": "most count or join _threads",
    "ThreadPoolExecutorTest.test_saturation": "counts _threads",
    "ThreadPoolExecutorTest.test_idle_thread_reuse": "counts _threads",
    "ProcessPool*.test_saturation": "counts _processes",
    "ProcessPool*.test_idle_process_reuse_*": "counts _processes",
    "ProcessPool*.test_max_tasks_per_child*": "counts _processes, or reads _mp_context",
    "ProcessPool*.test_processes_terminate": "counts and joins _processes",
    "ProcessPool*.test_context_manager_shutdown": "joins _processes",
    "With*TestPool.test_resource_warning": "revives a dead pool by writing _state",
    "FutureTests.test_cancel": "reads Future._state",
    "*.test_cancel_futures": "reads Future._state",
    "ThreadPoolExecutorTest.test_default_workers": "reads _max_workers",
    "With*TestPool.test_make_pool": "takes len(_pool), as dask does",
    "*FailingInitializerTest.test_initializer": "polls _broken",
    "ProcessPool*.test_traceback": "__cause__ must be the standard _RemoteTraceback",
    "WithProcessesTestPool.test_traceback": "__cause__ must be the standard RemoteTraceback",
    "*.test_gh105829_*": "its mocks are inert elsewhere, which leaves a plain map()",
    "*.test_release_unused_processes": "mock context whose Process has no pid or sentinel",
}

# Tests of behaviour that a pool might choose to change. Run unless --no-policy.
POLICY = {
    "*FailingInitializerTest.test_initializer": "a failing initializer breaks the whole pool",
    "*DeadlockTest.test_crash_*": "a crash raises BrokenProcessPool (a subclass will do)",
    "*DeadlockTest.test_shutdown_deadlock": "a crash raises BrokenProcessPool (a subclass will do)",
    "*DeadlockTest.test_e*_unpickle*": "an unpickling error is reported as BrokenProcessPool",
    "ProcessPoolForkProcess*.test_max_tasks_per_child": "max_tasks_per_child with fork: ValueError",
    "*.test_max_tasks_per_child_defaults_to_spawn_context": "max_tasks_per_child selects spawn",
    "*.test_processes_terminate": "fork starts all workers at once, the others on demand",
    "*.test_idle_*_reuse*": "workers start only on demand",
    "*.test_default_workers": "the default is min(32, cpus + 4) threads",
    "*.test_map_no_failfast": "Pool.map waits for every chunk before it raises",
}

# Name in the implementation -> the standard library's names for it, home first.
SUBSTITUTED = {
    "Future": ["concurrent.futures._base.Future", "concurrent.futures.Future"],
    "Executor": ["concurrent.futures._base.Executor", "concurrent.futures.Executor"],
    "wait": ["concurrent.futures._base.wait", "concurrent.futures.wait"],
    "as_completed": ["concurrent.futures._base.as_completed", "concurrent.futures.as_completed"],
    "ThreadPoolExecutor": [
        "concurrent.futures.thread.ThreadPoolExecutor",
        "concurrent.futures.ThreadPoolExecutor",
    ],
    "ProcessPoolExecutor": [
        "concurrent.futures.process.ProcessPoolExecutor",
        "concurrent.futures.ProcessPoolExecutor",
    ],
    "Pool": ["multiprocessing.pool.Pool", "multiprocessing.Pool"],
    "ThreadPool": ["multiprocessing.pool.ThreadPool", "multiprocessing.dummy.Pool"],
}
BY_PATH = {path: name for name, paths in SUBSTITUTED.items() for path in paths}
VIEWED = {"concurrent"} | {path.rpartition(".")[0] for path in BY_PATH}

# Names that must be the very objects the standard library has.
SHARED = {
    "concurrent.futures": [
        "FIRST_COMPLETED",
        "FIRST_EXCEPTION",
        "ALL_COMPLETED",
        "CancelledError",
        "TimeoutError",
        "InvalidStateError",
        "BrokenExecutor",
    ],
    "concurrent.futures.thread": ["BrokenThreadPool"],
    "concurrent.futures.process": ["BrokenProcessPool"],
}

# Pool tests outside the Pool classes -> whether the start method reaches them.
# Manager().Pool() is left out: the manager builds the standard class itself.
OTHER_POOL_TESTS = {
    "test_pool_initializer": True,
    "test_pool_in_process": True,
    "test_release_unused_processes": False,
    "test_large_pool": False,
}

START_METHODS = ("fork", "forkserver", "spawn")
TEST_MODULES = ("test.test_concurrent_futures", "test._test_multiprocessing")
ENV = "CPYTHON_SUITE_JOB"


# Substitution. Everything from here to "Driver" runs in the test's processes.


def job():
    return json.loads(os.environ[ENV])


def record(event):
    """Append to the test's ledger, which all of its processes share."""
    with open(job()["ledger"], "a", encoding="utf-8") as ledger:
        ledger.write(event + "\n")


def standard(name):
    module, _, attribute = SUBSTITUTED[name][0].rpartition(".")
    return getattr(importlib.import_module(module), attribute)


class Spy:
    """Stands in for a class or function, and records each call in the ledger.

    It is not a subclass, so tests get instances of the exact class under test.
    """

    in_script = False

    def __init__(self, name):
        self.__name__ = name
        impl = job()["impl"]
        self.foreign = impl != "stdlib" and name not in job()["keep"]
        self.target = (
            getattr(importlib.import_module(impl), name, None) if self.foreign else standard(name)
        )

    def __call__(self, /, *args, **kwargs):
        name, original = self.__name__, standard(self.__name__)
        if sys._getframe(1).f_code.co_name == "create_future":
            return original()  # a placeholder: see replace_future_fixtures()
        if self.target is None:
            raise NotImplementedError(f"{job()['impl']} has no {name}")
        record(("script:" if self.in_script else "used:") + name)
        check = self.foreign and isinstance(original, type)
        if check and self.target is original:
            record("standard:" + name)
        result = self.target(*args, **kwargs)
        if check and type(result) is original:
            record("standard:" + name)
        return result

    def __getattr__(self, attribute):
        return getattr(self.target, attribute)

    def __instancecheck__(self, instance):
        return isinstance(instance, self.target)

    def __mro_entries__(self, bases):
        return (self.target,)


SPIES = {}


def spy(name):
    if name not in SPIES:
        SPIES[name] = Spy(name)
    return SPIES[name]


class View:
    """A standard module as the tests see it."""

    def __init__(self, module):
        object.__setattr__(self, "_viewed", module)

    def __getattr__(self, attribute):
        name = BY_PATH.get(f"{self._viewed.__name__}.{attribute}")
        return spy(name) if name else view(getattr(self._viewed, attribute))

    def __setattr__(self, attribute, value):
        setattr(self._viewed, attribute, value)


def view(value):
    is_viewed = isinstance(value, types.ModuleType) and value.__name__ in VIEWED
    return View(value) if is_viewed else value


def test_modules():
    return [module for name, module in list(sys.modules.items()) if name.startswith(TEST_MODULES)]


def install(in_script=False):
    """Make import statements in test code yield views."""
    Spy.in_script = in_script
    importers = TEST_MODULES + (("__main__",) if in_script else ())
    real_import = builtins.__import__

    def viewing_import(name, globals=None, locals=None, fromlist=(), level=0):
        module = real_import(name, globals, locals, fromlist, level)
        importer = (globals or {}).get("__name__") or ""
        return view(module) if importer.startswith(importers) else module

    builtins.__import__ = viewing_import
    for module in test_modules():  # a fork server has imported some already
        vars(module).update({key: view(value) for key, value in vars(module).items()})


def replace_future_fixtures():
    """Rebuild the tests' ready-made futures through the public methods.

    The originals are made by assigning to _state, _result and _exception.
    """

    def build(state="PENDING", exception=None, result=None):
        future = spy("Future")()
        if state.startswith("CANCELLED"):
            future.cancel()
        if state not in ("PENDING", "CANCELLED"):
            future.set_running_or_notify_cancel()
        if state == "FINISHED" and exception is not None:
            future.set_exception(exception)
        elif state == "FINISHED":
            future.set_result(result)
        return future

    if spy("Future").target is None:
        return
    for module in test_modules():
        for key, value in list(vars(module).items()):
            if key == "create_future":
                setattr(module, key, build)
            elif type(value) is standard("Future"):
                setattr(module, key, build(value._state, value._exception, value._result))


def reach_into_scripts():
    """Carry the substitution into the interpreters that tests launch with -I."""
    from test.support import script_helper

    real_run = script_helper.run_python_until_end
    this = os.path.splitext(os.path.basename(__file__))[0]
    prelude = (
        f"import sys; sys.path[:] = {sys.path!r}; __import__({this!r}).install(in_script=True)\n"
    )

    def run(*args, **kwargs):
        record("launched")
        if args[0] == "-c":
            return real_run("-c", prelude + args[1], *args[2:], **kwargs)
        with open(args[0], "r+", encoding="utf-8") as script:
            source = script.read()
            script.seek(0)
            script.write(prelude + source)
        return real_run(*args, **kwargs)

    script_helper.run_python_until_end = run


def cases_in(name):
    """Yield (module, class, method) for a test module or package of them."""
    import unittest

    top = importlib.import_module(name)
    names = [
        f"{name}.{found.name}"
        for found in pkgutil.iter_modules(getattr(top, "__path__", []))
        if found.name.startswith("test_")
    ]
    for module in names or [name]:
        try:
            members = vars(importlib.import_module(module))
        except unittest.SkipTest:
            continue
        for cls in list(members.values()):
            if (
                isinstance(cls, type)
                and issubclass(cls, unittest.TestCase)
                and cls.__module__ == module
            ):
                for method in unittest.defaultTestLoader.getTestCaseNames(cls):
                    yield module, cls, method


def discover(start_methods):
    tests = [{"id": "exports", "key": "exports", "needs": []}]

    def add(prefix, module, cls, method, needs):
        key = f"{cls.__name__}.{method}"
        tests.append({"id": f"{prefix}.{key}", "key": key, "module": module, "needs": needs})

    for module, cls, method in cases_in("test.test_concurrent_futures"):
        start_method = getattr(cls, "ctx", None)
        if hasattr(cls, "executor_type"):
            needs = [cls.executor_type.__name__]
        elif cls.__name__ == "FailingInitializerResourcesTest":
            needs, start_method = ["ProcessPoolExecutor"], method.removeprefix("test_")
        else:
            needs = ["Future"]
        needs += [
            name
            for word, name in (("Wait", "wait"), ("AsCompleted", "as_completed"))
            if word in cls.__name__
        ]
        if needs[0] in SUBSTITUTED and start_method in (None, *start_methods):
            add("futures", module, cls, method, needs)

    for start_method in start_methods:
        first = start_method == start_methods[0]
        for module, cls, method in cases_in("test.test_multiprocessing_" + start_method):
            if cls.__name__.startswith("WithProcessesTestPool"):
                add("pool." + start_method, module, cls, method, ["Pool"])
            elif cls.__name__.startswith("WithThreadsTestPool") and first:
                add("pool", module, cls, method, ["ThreadPool"])
            elif OTHER_POOL_TESTS.get(method):
                add("pool." + start_method, module, cls, method, ["Pool"])
            elif method in OTHER_POOL_TESTS and first:
                add("pool", module, cls, method, ["Pool"])
    return tests


def check_exports():
    if job()["impl"] == "stdlib":
        return "passed", ""
    impl = importlib.import_module(job()["impl"])
    problems = [f"{name} is missing" for name in SUBSTITUTED if not hasattr(impl, name)]
    for module, names in SHARED.items():
        problems += [
            f"{name} is missing or is not {module}.{name}"
            for name in names
            if getattr(impl, name, None) != getattr(importlib.import_module(module), name)
        ]
    return ("failed" if problems else "passed"), "\n".join(problems)


def run_case(test):
    import unittest

    install()
    reach_into_scripts()
    module = importlib.import_module(test["module"])
    if test["id"].startswith("futures."):
        replace_future_fixtures()
    cls, method = test["key"].split(".")
    result = unittest.TestResult()
    unittest.TestSuite([getattr(module, cls)(method)]).run(result)
    if not result.wasSuccessful():
        return "failed", "\n".join(text for _, text in result.errors + result.failures)
    if result.skipped:
        return "skipped", "by CPython: " + result.skipped[0][1]
    return "passed", ""


def child():
    faulthandler.enable()
    faulthandler.register(signal.SIGUSR1)
    task = job()
    if "discover" in task:
        answer = discover(task["discover"])
    elif task["test"]["id"] == "exports":
        answer = check_exports()
    else:
        answer = run_case(task["test"])
    record("answer:" + json.dumps(answer))


# Driver


def isolated(options, **task):
    """Run child() in a new process group. Return (answer, ledger, problem, output)."""
    with tempfile.TemporaryDirectory(prefix="suite") as scratch:
        ledger, log = os.path.join(scratch, "ledger"), os.path.join(scratch, "log")
        task.update(
            impl=options.impl,
            ledger=ledger,
            keep=["wait", "as_completed"] if options.stdlib_wait else [],
        )
        # The child runs elsewhere, so relative import paths are made absolute.
        path = [os.getcwd(), *filter(None, os.environ.get("PYTHONPATH", "").split(os.pathsep))]
        env = {
            **os.environ,
            ENV: json.dumps(task),
            "PYTHONPATH": os.pathsep.join(map(os.path.abspath, path)),
        }
        with (
            open(ledger, "w+", encoding="utf-8") as events,
            open(log, "a+", errors="replace") as output,
        ):
            process = subprocess.Popen(
                [sys.executable, os.path.abspath(__file__), "--child"],
                cwd=scratch,
                env=env,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                start_new_session=True,
            )
            try:
                status = process.wait(options.timeout)
                problem = f"exit status {status}" if status else None
            except subprocess.TimeoutExpired:
                problem = f"timed out after {options.timeout:g} s"
                process.send_signal(signal.SIGUSR1)  # dumps every thread's stack
                time.sleep(0.2)
            finally:
                with contextlib.suppress(ProcessLookupError, PermissionError):
                    os.killpg(process.pid, signal.SIGKILL)
                process.wait()
            lines = events.read().splitlines()
            answers = [json.loads(line[7:]) for line in lines if line.startswith("answer:")]
            output.seek(0)
            if not answers:
                return None, lines, problem or "exited without a result", output.read()
            return answers[0], lines, problem, output.read()


def not_exercised(test, ledger):
    """Say why a passing test proves nothing about the implementation, if so."""
    prefix = "script:" if "launched" in ledger else "used:"
    for name in test["needs"]:
        if "standard:" + name in ledger:
            return f"not exercised: {name} is the standard library's own class"
        if prefix + name not in ledger:
            return f"not exercised: the test never called the substituted {name}"
    return None


def lookup(table, test):
    return next(
        (why for pattern, why in table.items() if fnmatch.fnmatchcase(test["key"], pattern)), None
    )


def judge(options, test):
    if not options.private and (why := lookup(PRIVATE, test)):
        return "skipped", "private: " + why
    if options.impl != "stdlib" and (why := lookup(CHANGED, test)):
        return "skipped", "changed: " + why
    if options.no_policy and (why := lookup(POLICY, test)):
        return "skipped", "policy: " + why
    answer, ledger, problem, output = isolated(options, test=test)
    outcome, detail = answer or ("failed", "")
    if outcome == "passed" and not problem:
        problem = not_exercised(test, ledger)
    if problem or outcome == "failed":
        return "failed", "\n".join(filter(None, [problem, detail, output[-4000:]])).rstrip()
    return outcome, detail


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--impl", required=True, help="module to test, or 'stdlib'")
    parser.add_argument(
        "-k", metavar="PATTERN", default="", help="regular expression to find in test ids"
    )
    parser.add_argument("--start-method", choices=START_METHODS, help="default: all of them")
    parser.add_argument("--timeout", type=float, default=60, help="seconds per test (default 60)")
    parser.add_argument("--jobs", type=int, default=1, help="tests to run at once (default 1)")
    parser.add_argument(
        "--private",
        nargs="?",
        const="too",
        choices=["too", "only"],
        help="run the tests tied to internals too, or only those",
    )
    parser.add_argument(
        "--no-policy", action="store_true", help="skip the tests in the POLICY table"
    )
    parser.add_argument(
        "--stdlib-wait",
        action="store_true",
        help="give the futures to the standard wait() and as_completed()",
    )
    parser.add_argument(
        "--list", action="store_true", help="classify the tests without running them"
    )
    parser.add_argument("-v", "--verbose", action="store_true", help="print a line for every test")
    options = parser.parse_args()
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(143))  # so no test is left running

    start_methods = [options.start_method] if options.start_method else START_METHODS
    tests, _, problem, output = isolated(options, discover=start_methods)
    if problem:
        sys.exit(
            f"{output}cannot load CPython's tests ({problem}); is the `test` package installed?"
        )
    tests = [
        test
        for test in tests
        if re.search(options.k, test["id"]) and (options.private != "only" or lookup(PRIVATE, test))
    ]
    if not tests:
        sys.exit("no test matches")

    if options.list:
        tables = {"private": PRIVATE, "changed": CHANGED, "tolerated": TOLERATED, "policy": POLICY}
        for test in tests:
            notes = [
                f"{kind}: {why}" for kind, table in tables.items() if (why := lookup(table, test))
            ]
            print(test["id"], "; ".join(notes) or "public", sep="\t")
        return 0

    return run_all(options, tests)


def run_all(options, tests):
    # Not at the top: a child must find concurrent.futures as a fresh interpreter does.
    from concurrent.futures import ThreadPoolExecutor

    def timed(test):
        started = time.monotonic()
        return test, *judge(options, test), time.monotonic() - started

    counts = {"passed": 0, "failed": 0, "skipped": 0}
    with ThreadPoolExecutor(options.jobs) as threads:
        for test, outcome, detail, seconds in threads.map(timed, tests):
            counts[outcome] += 1
            if outcome == "failed":
                print(f"FAILED {test['id']}", *detail.splitlines(), sep="\n    ", flush=True)
            elif options.verbose:
                print(f"{outcome} {test['id']} {seconds:.2f}s {detail}".rstrip(), flush=True)
    print(", ".join(f"{count} {outcome}" for outcome, count in counts.items()))
    return 1 if counts["failed"] else 0


if __name__ == "__main__":
    sys.exit(child() if sys.argv[1:] == ["--child"] else main())
elif __name__ == "__mp_main__" and ENV in os.environ:
    install()  # a spawned child may create pools of its own
