"""Sharing the CPUs out among the threads of the workers' native libraries."""

import os

import pytest
from support import FORK, PROCESS_KINDS, on

CPUS = len(os.sched_getaffinity(0))

pytestmark = pytest.mark.skipif(CPUS < 2, reason="one CPU leaves nothing to share out")

DEFINITIONS = """
    from data_tasks import native_threads

    def facts():
        return native_threads(), os.environ.get("RAYON_NUM_THREADS")
"""


@pytest.fixture(autouse=True)
def _no_settings(monkeypatch):
    for name in [name for name in os.environ if name.endswith("_THREADS")]:
        monkeypatch.delenv(name)


@on(PROCESS_KINDS[:1])
@pytest.mark.parametrize("first", ["", "import numpy"], ids=["loaded_late", "loaded_early"])
def test_each_worker_gets_its_share_and_the_owner_keeps_its_own(make, script, first):
    main = f"""
        before = dict(os.environ)
        pool = make({CPUS})
        print(*submit(pool, facts)())
        drain(pool)
        print(os.environ == before, native_threads() > 1)
    """
    assert script(main, f"{DEFINITIONS}\n    {first}").output() == ["1 1", "True True"]


@on(PROCESS_KINDS, FORK)
def test_a_choice_comes_first_and_then_a_variable(make, script):
    main = f"""
        def show(**options):
            pool = make({CPUS}, **options)
            print(*submit(pool, facts)())
            drain(pool)

        show(native_threads=2)
        os.environ["OMP_NUM_THREADS"] = "2"
        import numpy
        show()
        show(native_threads=0)
        show(native_threads=1)
    """
    assert script(main, DEFINITIONS).output() == ["2 2", "2 1", "2 None", "1 1"]


@on(PROCESS_KINDS[:1], FORK)
def test_the_limit_leaves_no_threads_behind(make, script):
    main = f"""
        import numpy
        for choice in (0, None):
            pool = make({CPUS}, native_threads=choice)
            print(len(submit(pool, os.listdir, "/proc/self/task")()))
            drain(pool)
    """
    unlimited, limited = script(main).output()
    assert limited == unlimited


@on(PROCESS_KINDS, FORK)
def test_a_bad_choice_is_refused(make):
    with pytest.raises(ValueError, match="native_threads must be at least 0"):
        make(native_threads=-1)
    with pytest.raises(TypeError, match="native_threads must be an integer"):
        make(native_threads="2")
