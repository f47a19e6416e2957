"""Sharing the CPUs out among the threads of the workers' native libraries."""

import importlib.util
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
    for name in [name for name in os.environ if "_THREADS" in name]:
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


def needs(module):
    """Some of these libraries have no wheel for a new interpreter."""
    return pytest.mark.skipif(not importlib.util.find_spec(module), reason=f"needs {module}")


NUMBA = """
    def numba_threads(wanted=None):
        import numba
        if wanted:
            numba.set_num_threads(wanted)
        return numba.get_num_threads()

    def numba_has_started():
        import numba
        try:
            return bool(numba.threading_layer())
        except ValueError:
            return False
"""


@needs("numba")
@on(PROCESS_KINDS[:1], FORK)
def test_numbas_share_is_a_default_that_starts_no_threads(make, script):
    main = f"""
        def show():
            pool = make({CPUS})
            started = submit(pool, numba_has_started)()
            print(started, submit(pool, numba_threads)(), submit(pool, numba_threads, {CPUS})())
            drain(pool)

        os.environ["NUMBA_THREADING_LAYER"] = "workqueue"
        show()
        import numba
        show()
        print(numba_threads())
        show()
    """
    lines = [f"False 1 {CPUS}", f"False 1 {CPUS}", f"{CPUS}", f"True 1 {CPUS}"]
    assert script(main, NUMBA).output() == lines


@needs("numba")
@on(PROCESS_KINDS[:1], FORK)
def test_numba_follows_a_choice_and_then_its_variable(make, script):
    main = f"""
        os.environ["NUMBA_NUM_THREADS"] = "2"
        for choice in None, {CPUS + 1}:
            with make({CPUS}, native_threads=choice) as pool:
                print(submit(pool, numba_threads)())
    """
    assert script(main, NUMBA).output() == ["2", f"{CPUS + 1}"]


@needs("polars")
@on(PROCESS_KINDS[:1])
def test_polars_gets_its_share_although_the_script_imports_it(make, script):
    main = f"""
        with make({CPUS}) as pool:
            print(submit(pool, polars.thread_pool_size)(), polars.thread_pool_size() > 1)
    """
    assert script(main, "import polars").output() == ["1 True"]


@needs("polars")
@on(PROCESS_KINDS[:1], ["spawn"])
def test_a_library_that_the_script_starts_gets_its_share(make, script):
    main = f"print(submit(make({CPUS}), at_import)(), at_import() > 1)"
    definitions = """
        import polars
        threads = polars.thread_pool_size()
        def at_import():
            return threads
    """
    assert script(main, definitions).output() == ["1 True"]


OPENCV = """
    def blur():
        import cv2, numpy
        cv2.GaussianBlur(numpy.zeros((1000, 1000), "uint8"), (9, 9), 0)
        return cv2.getNumThreads()
"""


@needs("cv2")
@on(PROCESS_KINDS[:1], FORK)
def test_opencv_gets_its_share_even_after_a_fork_has_lost_its_threads(make, script):
    main = f"""
        def show(**options):
            with make({CPUS}, **options) as pool:
                print(submit(pool, blur)())

        show()
        import cv2
        show(native_threads=3)
        cv2.setNumThreads(4)
        blur()
        show()
        show(native_threads=2)
        print(blur())
    """
    assert script(main, OPENCV).output() == ["1", "3", "1", "1", "4"]


@needs("cv2")
@on(PROCESS_KINDS[:1], ["spawn"])
def test_opencv_gets_the_choice_although_the_script_has_used_it(make, script):
    definitions = f"{OPENCV}\n    import cv2\n    cv2.setNumThreads(4)\n    blur()"
    main = "print(submit(make(1, native_threads=2), blur)())"
    assert script(main, definitions).output() == ["2"]
