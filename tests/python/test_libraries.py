"""covey under the libraries that people use pools with. One that is missing shows as a skip."""

import asyncio
import json
import math
import operator
import pickle
import re
import threading

import pytest
from support import ALL_KINDS, EXECUTORS, FORK, PROCESS_KINDS, ROOT, lazy_map, on, run
from tasks import PATIENCE, die, echo, invert

import covey


@on(EXECUTORS)
def test_asyncio_awaits_results_errors_and_cancellations(make, gate):
    pool = make(1)

    async def main():
        start = asyncio.get_running_loop().run_in_executor
        assert await asyncio.gather(*(start(pool, echo, n) for n in range(99))) == list(range(99))
        with pytest.raises(ZeroDivisionError):
            await start(pool, invert, 0)
        held, queued = start(pool, gate.hold, 7), pool.submit(echo, 1)
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(asyncio.wrap_future(queued), 0.01)
        await asyncio.sleep(0)
        assert queued.cancelled()
        gate.open()
        assert await held == 7

    asyncio.run(asyncio.wait_for(main(), PATIENCE))


@on(["ProcessPoolExecutor"], FORK)
def test_asyncio_hears_of_a_crash(make):
    async def main():
        await asyncio.wrap_future(make().submit(die))

    with pytest.raises(covey.WorkerDied):
        asyncio.run(main())


@on(["ThreadPoolExecutor"])
def test_asyncio_takes_a_default_executor(make):
    pool = make()

    async def main():
        asyncio.get_running_loop().set_default_executor(pool)
        return await asyncio.to_thread(echo, 7)

    assert (asyncio.run(main()), pool.stats().succeeded) == (7, 1)


@on(PROCESS_KINDS, FORK)
@pytest.mark.parametrize("side", [4, 600])
def test_numpy_arrays_arrive_equal_writable_and_aligned(make, side):
    np = pytest.importorskip("numpy")
    plain = np.arange(side * side, dtype=np.float64).reshape(side, side)
    frozen = plain.copy()
    frozen.flags.writeable = False
    arrays = [plain, frozen, plain.T, plain[::2, ::3], plain[:0], np.array(1.5), plain > 5]
    arrays += [plain.astype(kind) for kind in (">i4", "M8[s]", np.clongdouble, "i1,f8")]
    arrays += [plain[0].astype(object), np.frombuffer(plain.tobytes())]

    def flags(array):
        return array.flags.writeable, array.flags.aligned

    pool = make()
    for array, copy in zip(arrays, lazy_map(pool)(echo, arrays), strict=True):
        # Before Python 3.14, the standard pools deliver an array in the machine's byte order.
        np.testing.assert_array_equal(copy, pickle.loads(pickle.dumps(array)), strict=True)
        assert run(pool, flags, array) == flags(copy) == (True, True)
    assert run(pool, echo, plain.T).flags.f_contiguous
    assert run(pool, echo, np.ma.masked_less(plain, 3)).count() == plain.size - 3


@on(PROCESS_KINDS, ["fork", "spawn"])
def test_numpy_arrays_are_private_and_outlast_the_traffic(make):
    np = pytest.importorskip("numpy")
    pool, ones = make(1), np.ones(1 << 18)
    run(pool, lambda array: __import__("tasks").remember(array), ones)
    kept = run(pool, operator.iadd, ones, 1)
    for number in range(20):
        run(pool, echo, ones * number)
    assert run(pool, lambda: __import__("tasks").recall().sum()) == ones.size
    make.close()
    assert (ones.sum(), kept.sum()) == (ones.size, 2 * ones.size)


@on(ALL_KINDS, FORK)
def test_a_map_over_a_numpy_array(make):
    np = pytest.importorskip("numpy")
    assert list(make().map(np.sum, np.ones((3, 2)))) == [2, 2, 2]


@on(EXECUTORS, FORK)
def test_tqdm_maps_with_a_bar(make, capsys, monkeypatch):
    helpers = pytest.importorskip("tqdm.contrib.concurrent")
    made = []
    # On a loaded machine, a callback can look as if it had blocked.
    for limit in ("_STALL", "_PATIENCE"):
        monkeypatch.setattr(f"covey._core._call_queue.{limit}", PATIENCE)

    class Noted(make.cls):
        def __init__(self, *args, **kwargs):
            super().__init__(*args, **kwargs)
            made.append(self)

    lock, update = threading.Lock(), helpers.tqdm_auto.update

    def locked_update(bar, n=1):
        with lock:  # Without a GIL, tqdm's own count loses updates.
            return update(bar, n)

    monkeypatch.setattr(helpers.tqdm_auto, "update", locked_update)
    monkeypatch.setattr(f"concurrent.futures.{make.kind}", Noted)
    mapper = helpers.process_map if make.kind in PROCESS_KINDS else helpers.thread_map
    assert mapper(abs, range(-37, 0), max_workers=2) == list(range(37, 0, -1))
    # The bar counts in callbacks. A worker thread runs its last one as the bar closes.
    assert int(re.findall(r"(\d+)/37", capsys.readouterr().err)[-1]) >= 37 - 2 * (not make.method)
    assert made[0].stats().succeeded == 37


@on(ALL_KINDS, FORK)
def test_dask_schedules_on_a_pool(make):
    dask = pytest.importorskip("dask")
    total = dask.delayed(sum)([dask.delayed(math.factorial)(n) for n in range(20)])
    pool = make()
    if make.kind in EXECUTORS:
        answer = total.compute(scheduler=pool)
    else:
        answer = total.compute(scheduler="processes" if make.method else "threads", pool=pool)
    assert answer == sum(map(math.factorial, range(20)))
    assert pool.stats().succeeded > 0


@on(PROCESS_KINDS, FORK)
def test_scipy_takes_a_map_as_its_workers(make):
    optimize = pytest.importorskip("scipy.optimize")

    def solve(workers):
        options = {"updating": "deferred", "seed": 1, "maxiter": 20, "polish": False}
        found = optimize.differential_evolution(
            optimize.rosen, [(0, 2)] * 2, workers=workers, **options
        )
        return list(found.x), found.nfev

    pool = make()
    assert solve(pool.map) == solve(map)
    assert pool.stats().succeeded > 0


@pytest.fixture
def kernel(tmp_path, monkeypatch):
    """A client of a real IPython kernel, over sockets in the test's folder."""
    pytest.importorskip("ipykernel")
    from jupyter_client import KernelManager

    for variable in ("IPYTHONDIR", "JUPYTER_DATA_DIR"):
        monkeypatch.setenv(variable, str(tmp_path))
    manager = KernelManager(transport="ipc", ip=str(tmp_path / "k"))
    manager.start_kernel()
    client = manager.client()
    try:
        client.start_channels()
        client.wait_for_ready(2 * PATIENCE)
        yield client
    finally:
        client.stop_channels()
        manager.shutdown_kernel(now=True)


def cell(kernel, code, on_output=lambda: None):
    """Runs a cell, and gives what it prints or the name of its exception."""
    printed = []

    def note(message):
        if message["content"].get("name") == "stdout":
            printed.append(message["content"]["text"])
            on_output()

    reply = kernel.execute_interactive(
        code, output_hook=note, timeout=PATIENCE, stop_on_error=False
    )
    return reply["content"].get("ename") or "".join(printed).strip()


def test_the_example_notebook_runs(kernel):
    cells = json.loads((ROOT / "examples/python/notebook.ipynb").read_text())["cells"]
    outputs = [cell(kernel, "".join(each["source"])) for each in cells if "outputs" in each]
    assert outputs == ["", "178", "5\nTimeLimitExceeded", "", "False True", "[49, 1764]", ""]


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_a_notebook_defines_redefines_and_interrupts(kernel, method):
    def check(code, expected=""):
        assert cell(kernel, code) == expected

    check("import covey, multiprocessing, time\ndef scale(x): return 2 * x")
    check(f"pool = covey.ProcessPoolExecutor(2, multiprocessing.get_context({method!r}))")
    check("print(pool.submit(scale, 1).result())", "2")
    check("def scale(x): return factor * x\nfactor = 3")
    check("print(list(pool.map(scale, [1, 2])))", "[3, 6]")
    check("factor = 4\nprint(pool.submit(scale, 1).result())", "4")
    check("class Point:\n    def moved(self): return self")
    check("print(type(pool.submit(Point().moved).result()) is Point)", "True")

    waiting = "job = pool.submit(time.sleep, 90)\nprint(end='.', flush=True)\njob.result()"
    assert cell(kernel, waiting, kernel.parent.interrupt_kernel) == "KeyboardInterrupt"
    check("job.stop()\nprint(pool.submit(scale, 2).result())\npool.shutdown()", "8")
