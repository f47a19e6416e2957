"""python -m covey. Wherever it can be, the same program is also run by plain Python."""

import importlib.util
import json
import py_compile
import re
import subprocess
import sys
import textwrap
import zipapp

import pytest
from support import METHODS, ROOT

STATE = """
import atexit, sys
def tell():
    main = sys.modules["__main__"]
    print(vars(main) is globals(), sys.argv, sys.path)
    print(sorted(set(globals()) - {"__file__", "__cached__"}))
    print(__name__, __package__, __doc__, __spec__ and __spec__.name, type(__loader__))
print(globals().get("__file__"), globals().get("__cached__"), __builtins__)
tell()
atexit.register(tell)
"""

POOLS = """
import concurrent.futures, multiprocessing.dummy, sys
from concurrent.futures import ProcessPoolExecutor as Renamed
from multiprocessing import Pool, Process, get_context, set_start_method
from multiprocessing.pool import ThreadPool

def modules(_=None):
    makers = [Renamed, Pool, get_context("fork").Pool, ThreadPool, multiprocessing.dummy.Pool,
              concurrent.futures.ThreadPoolExecutor, concurrent.futures.process.ProcessPoolExecutor]
    found = set()
    for make in makers:
        with make(1) as pool:
            assert list(pool.map(abs, [-1])) == [1]
            found.add(type(pool).__module__)
    return sorted(found)

def tell():
    print(modules(), flush=True)

if __name__ == "__main__":
    set_start_method(sys.argv[1])
    with Pool(1) as pool:
        print(type(pool).__module__, pool.apply(modules), flush=True)
    child = Process(target=tell)
    child.start()
    child.join()
"""

TROUBLE = """
import sys, time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import Pool, set_start_method
from tasks import *

def outcome(function, *args):
    with ProcessPoolExecutor(1) as pool:
        future = pool.submit(function, *args)
        return type(future.exception()).__name__ if future.exception() else future.result()

def swell():
    return len([b"x" * 2**20 for _ in range(400) if not time.sleep(0.005)])

if __name__ == "__main__":
{}
"""


@pytest.fixture
def write(tmp_path):
    def write(name, source):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(textwrap.dedent(source))

    return write


@pytest.fixture
def outcome(python):
    def outcome(*arguments):
        program = python(*arguments)
        return program.wait(), program.out.read_text(), program.err.read_text()

    return outcome


@pytest.fixture
def trouble(write, python):
    def start(main, *flags):
        write("trouble.py", TROUBLE.format(textwrap.indent(textwrap.dedent(main), "    ")))
        return python("-m", "covey", *flags, "trouble.py")

    return start


@pytest.mark.parametrize(
    "command",
    [
        "app/main.py",
        "link.py",
        "-m app.main",
        "-m app",
        "app",
        "app.pyz",
        "main.pyc",
        "-c",
        "-P app",
    ],
)
def test_the_program_finds_what_python_would_give_it(command, write, outcome, tmp_path):
    write("app/main.py", STATE)
    write("app/__main__.py", STATE)
    (tmp_path / "link.py").symlink_to("app/main.py")
    zipapp.create_archive(tmp_path / "app")
    py_compile.compile(tmp_path / "app/main.py", tmp_path / "main.pyc")
    options = ["-P"] if "-P" in command else []
    program = [*command.removeprefix("-P").split(), *[STATE] * (command == "-c")]
    program += ["--summary", "--", "-m", "--t", "a b", "-h"]
    expected = outcome(*options, *program)
    assert expected[0] == 0
    assert outcome(*options, "-m", "covey", *program) == expected


def test_a_program_can_come_from_a_pipe():
    def output(method, *switch):
        source = f"{STATE}import multiprocessing as m\nm.set_start_method({method!r})\n"
        source += "with m.Pool(1) as p: print(p.map(abs, [-1]))"
        return subprocess.check_output([sys.executable, *switch, "-", "x"], input=source, text=True)

    plain = output("fork")  # under any other method the standard pool hangs
    for method in METHODS:
        assert output(method, "-m", "covey") == plain


SHADOWING = """
import argparse, multiprocessing, sys

def names():
    import json.decoder
    return getattr(argparse, "NAME", "standard"), getattr(json.decoder, "NAME", "standard")

if __name__ == "__main__":
    with multiprocessing.get_context(sys.argv[1]).Pool(1) as pool:
        print(*names(), *pool.apply(names))
"""


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize(
    ("script", "modules", "found"),
    [("app", "app", "own"), (".", ".", "own"), ("app", ".", "standard")],
    ids=["beside_it", "beside_it_in_the_working_folder", "only_in_the_working_folder"],
)
def test_modules_named_like_those_that_covey_uses(method, script, modules, found, write, python):
    write(f"{script}/main.py", SHADOWING)
    # From 3.15 plain Python's resource tracker fails beside another json, and only fork has none.
    shadows_json = method == "fork" or sys.version_info < (3, 15)
    for name in ["argparse", *["json/__init__", "json/decoder"] * shadows_json]:
        write(f"{modules}/{name}.py", "NAME = 'own'")
    expected = [found, found if shadows_json else "standard"] * 2
    # Since 3.14 the fork server imports json itself, so the last name may differ in plain Python.
    plain = python(f"{script}/main.py", method).output()
    assert plain[0].split()[:3] == expected[:3]
    for switch in ["-m", "covey"], ["-umcovey"]:
        output = python(*switch, f"{script}/main.py", method).output()
        assert output in ([" ".join(expected)], plain)


def test_a_thread_executor_works_under_gevent(python):
    pytest.importorskip("gevent")
    source = """if True:
        import gevent.monkey
        gevent.monkey.patch_all()
        from concurrent.futures import ThreadPoolExecutor
        with ThreadPoolExecutor(2) as pool:
            print(list(pool.map(abs, [-1, -2])))
    """
    assert python("-m", "covey", "-c", source).output() == ["[1, 2]"]


ENDINGS = {
    "error": "def f():\n    raise KeyError(1) from OSError()\nf()",
    "syntax": "print(1 +",
    "status": "raise SystemExit(7)",
    "message": "raise SystemExit('no')",
    "ctrl-c": "import signal\nsignal.raise_signal(signal.SIGINT)",
    "hook": "import sys, traceback\nsys.excepthook = lambda *a: traceback.print_tb(a[2])\n1 / 0",
    "missing": None,
}


@pytest.mark.parametrize("ending", ENDINGS)
@pytest.mark.parametrize("command", ["program.py", "-m program"])
def test_the_traceback_and_the_status_are_pythons(ending, command, write, outcome):
    if ENDINGS[ending]:
        write("program.py", ENDINGS[ending])
    expected = outcome(*command.split())
    assert expected[0] != 0
    assert outcome("-m", "covey", *command.split()) == expected


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("command", ["pools.py", "-m pools"])
def test_with_threads_every_pool_is_coveys_also_in_workers_and_children(
    method, command, write, python
):
    write("pools.py", POOLS)
    output = python("-m", "covey", "--threads", *command.split(), method).output()
    assert output == ["covey ['covey']", "['covey']"]


@pytest.mark.parametrize("method", METHODS)
def test_thread_pools_stay_standard_unless_asked_for(method, write, python):
    write("pools.py", POOLS)
    modules = ["concurrent.futures.thread", "covey", "multiprocessing.pool"]
    assert python("-m", "covey", "pools.py", method).output() == [f"covey {modules}", f"{modules}"]


@pytest.mark.parametrize("switch", ["", "-m covey", "-m covey --threads"])
def test_the_pools_keep_their_kinship(switch, python):
    source = """if True:
        import covey, pickle
        from multiprocessing.pool import Pool, ThreadPool
        class Sub(Pool):
            pass
        with ThreadPool(1) as threads, Pool(1) as processes, covey.Pool(1) as own:
            print([isinstance(each, Pool) for each in (threads, processes, own, 1)])
            print(isinstance(processes, ThreadPool), isinstance(threads, Sub))
        print(issubclass(ThreadPool, Pool), pickle.loads(pickle.dumps(Pool)) is Pool, Pool.__name__)
    """
    output = python(*switch.split(), "-c", source).output()
    assert output == ["[True, True, True, False]", "False False", "True True Pool"]


def test_a_module_that_the_fork_server_has_loaded_gets_them_too(write, python):
    write("library.py", "from multiprocessing.pool import Pool\nkind = lambda: Pool.__module__")
    source = """if True:
        import library, multiprocessing
        multiprocessing.set_forkserver_preload(["library"])
        with multiprocessing.get_context("forkserver").Pool(1) as pool:
            print(pool.apply(eval, ["__import__('library').kind()"]))
    """
    assert python("-m", "covey", "-c", source).output() == ["covey"]


def test_a_subclass_that_needs_the_standard_machinery_keeps_it(python):
    source = """if True:
        import concurrent.futures, multiprocessing.pool
        class Plain(concurrent.futures.ProcessPoolExecutor):
            pass
        class Deep(multiprocessing.pool.Pool):
            def _setup_queues(self):
                print("called")
                super()._setup_queues()
        with Deep(1) as pool:
            print(pool.map(abs, [-1]), hasattr(pool, "stats"), hasattr(Plain(), "stats"))
    """
    assert python("-m", "covey", "-c", source).output() == ["called", "[1] False True"]


LINEAGE = """
import concurrent.futures
class Sized(concurrent.futures.{kind}):
    def __init__(self):
        super().__init__(1)
class Noisy:
    def {hook}(self):
        print("called", flush=True)
        super().{hook}()
{between}
class Both(Noisy, Sized):
    pass
with Both() as pool:
    print(pool.submit(abs, -1).result())
"""


@pytest.mark.parametrize(
    ("kind", "hook"),
    [("ProcessPoolExecutor", "_spawn_process"), ("ThreadPoolExecutor", "_adjust_thread_count")],
)
def test_the_machinery_may_be_needed_by_a_mixin_two_steps_down(kind, hook, python):
    source = LINEAGE.format(kind=kind, hook=hook, between="Sized().shutdown()")
    assert python("-m", "covey", "--threads", "-c", source).output() == ["called", "1"]


def test_a_pool_in_use_never_changes_its_base(outcome):
    source = LINEAGE.format(
        kind="ProcessPoolExecutor", hook="_spawn_process", between="p = Sized()"
    )
    status, _, complaint = outcome("-m", "covey", "-c", source)
    assert status == 1 and "a pool of its base Sized already runs on covey" in complaint


def test_a_standard_tool_runs_on_covey(write, outcome, tmp_path):
    for number in range(9):
        write(f"sources/m{number}.py", "x = 1")
    status, _, summary = outcome("-m", "covey", "--summary", "-m", "compileall", "-j2", "sources")
    assert (status, len(list(tmp_path.glob("sources/__pycache__/*.pyc")))) == (0, 9)
    assert re.match(r"covey: [1-9] tasks in 1 pool; 0 failures", summary)


@pytest.mark.parametrize("method", METHODS)
def test_retries_reach_the_pools_of_workers(method, trouble):
    main = f"""
        set_start_method({method!r})
        with Pool(1) as pool:
            print(pool.apply(die_at_first, [Gate("a"), 2]))
            print(pool.apply(outcome, [die_at_first, Gate("b"), 2]))
        print(outcome(die_at_first, Gate("c"), 3))
    """
    assert trouble(main, "--retries", "2").output() == ["survived", "survived", "WorkerDied"]


def test_the_time_limit_is_for_pools_that_set_none(trouble):
    main = """
        print(outcome(time.sleep, PATIENCE))
        print(ProcessPoolExecutor(1, time_limit=PATIENCE).submit(time.sleep, 0.2).result())
    """
    assert trouble(main, "--time-limit=0.05").output() == ["TimeLimitExceeded", "None"]


def test_the_memory_limit_ends_a_task_that_grows(trouble):
    program = trouble("print(outcome(swell), outcome(abs, -1))", "--memory-limit", "100M")
    assert program.output() == ["MemoryLimitExceeded 1"]


def test_the_trace_is_written_where_it_was_asked_for(trouble, tmp_path):
    main = "import os; os.chdir('/'); outcome(echo, 1); outcome(invert, 1)"
    trouble(main, "--trace", "trace.json").output()
    trace = json.loads((tmp_path / "trace.json").read_text())
    events = trace["traceEvents"] if isinstance(trace, dict) else trace
    assert [event["name"] for event in events if event["ph"] == "X"] == ["echo", "invert"]


@pytest.mark.parametrize("method", METHODS)
def test_the_summary_counts_all_pools_even_after_an_error(method, trouble):
    main = f"""
        set_start_method({method!r})
        outcome(die), outcome(invert, 0)
        left_open = Pool(1)
        left_open.apply(outcome, [len, bytes(1_000_000)])
        left_open.apply(time.sleep, [0.2])
        sys.exit(3)
    """
    program = trouble(main, "--summary")
    assert (program.wait(), program.out.read_text()) == (3, "")
    counts = re.escape("covey: 5 tasks in 4 pools; 2 failures (1 raised, 1 crashed)")
    pattern = counts + r"; workers [1-9]\d*% busy; 2,00\d,\d{3} bytes sent\n"
    assert re.fullmatch(pattern, program.err.read_text())


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("", "no program"),
        ("-m", "no program"),
        ("--fast x.py", "unrecognized arguments: --fast"),
        ("--time-limit 0 x.py", "greater than 0"),
        ("--time-limit nan x.py", "greater than 0"),
        ("--retries 1.5 x.py", "--retries: invalid"),
        ("--memory-limit much x.py", "'much' is no size"),
        ("--trace absent/trace.json x.py", "No such file"),
    ],
)
def test_a_bad_flag_is_refused_before_the_program_runs(flags, cause, write, outcome):
    write("x.py", "print('ran')")
    status, output, complaint = outcome("-m", "covey", *flags.split())
    assert (status, output) == (2, "")
    assert complaint.startswith("usage: python -m covey") and cause in complaint


def test_help_names_the_flags(python):
    text = "".join(python("-m", "covey", "--help").output())
    assert all(
        f"--{flag}" in text for flag in ("threads", "time-limit", "retries", "trace", "summary")
    )


@pytest.mark.skipif(bool(importlib.util.find_spec("covey._covey_mpi")), reason="it has MPI")
def test_without_mpi_the_switch_says_how_to_get_it(python):
    program = python("-m", "covey", "--mpi", "-c", "print('it ran')")
    assert (program.wait(), program.out.read_text()) == (1, "")
    command = program.err.read_text().splitlines()[-1].partition(" -m ")[2]
    assert f"\n{command}\n" in (ROOT / "docs/python/cluster.md").read_text()
    assert "COVEY_MPI=ON" in command
