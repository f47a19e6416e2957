"""await pool.run(), and async with. A gate that only the loop can open shows that the loop runs."""

import asyncio
import concurrent.futures
import gc
import os
import threading
import weakref

import pytest
from support import EXECUTORS, FORK, on, story
from tasks import PATIENCE, Box, alive, arguments, die_if_negative, echo, invert

import covey

PROCESSES = ["ProcessPoolExecutor"]


def run(coroutine):
    return asyncio.run(asyncio.wait_for(coroutine, PATIENCE))


async def until(condition):
    while not (value := condition()):
        await asyncio.sleep(0.002)
    return value


def start(coroutine):
    return asyncio.create_task(coroutine)


async def turns(count=20):
    for _ in range(count):
        await asyncio.sleep(0)


@on(EXECUTORS)
def test_run_gives_the_result_or_raises(make):
    async def main():
        async with make() as pool:
            assert await pool.run(arguments, 1, fn=2, self=3) == ((1,), {"fn": 2, "self": 3})
            assert await asyncio.gather(*(pool.run(echo, n) for n in range(500))) == [*range(500)]
            with pytest.raises(ZeroDivisionError) as caught:
                await pool.run(invert, 0)
            assert "in invert" in story(caught.value)
        with pytest.raises(RuntimeError, match="after shutdown"):
            await pool.run(echo, 1)

    run(main())


@on(EXECUTORS, FORK)
def test_quick_tasks_let_other_coroutines_run(make):
    async def main():
        pool, loop, seen = make(), asyncio.get_running_loop(), []
        for number in range(200):
            loop.call_soon(seen.append, number)
            assert await pool.run(echo, number) == seen[-1]

    run(main())


@on(PROCESSES)
def test_cancelling_stops_the_task_and_no_other(make, gate):
    async def main():
        pool = make()
        other = start(pool.run(gate.hold, "other"))
        await until(gate.pids)
        doomed, queued = start(pool.run(gate.hold)), start(pool.run(gate.sign))
        await until(lambda: len(gate.pids()) == 2)
        queued.cancel()
        doomed.cancel()
        await until(lambda: not alive(gate.pids()[1]))
        gate.open()
        assert (await other, await pool.run(echo, 1)) == ("other", 1)
        assert doomed.cancelled() and queued.cancelled()
        assert len(gate.pids()) == 2

    run(main())


@on(["ThreadPoolExecutor"])
def test_a_running_thread_is_left_to_finish(make, gate):
    async def main():
        pool = make(1)
        running, queued = start(pool.run(gate.hold)), start(pool.run(gate.sign))
        await until(gate.pids)
        running.cancel()
        queued.cancel()
        await asyncio.wait([running, queued])
        return pool

    pool = run(main())
    gate.open()
    pool.shutdown()
    assert (pool.stats().succeeded, pool.stats().cancelled) == (1, 1)


@on(PROCESSES, FORK)
def test_a_view_runs_with_its_options(make, gate):
    async def main():
        view = make().with_options(time_limit=0.05)
        with pytest.raises(covey.TimeLimitExceeded):
            await view.run(gate.hold)
        with pytest.raises(TypeError, match="a view has no workers"):
            async with view:
                pass

    run(main())


@on(EXECUTORS, FORK)
def test_a_full_pool_makes_coroutines_wait_in_order(make, gate):
    async def main():
        pool, order = make(1, max_pending=1), []
        pool.submit(gate.hold)

        async def one(number):
            order.append(await pool.run(echo, number))

        tasks = [start(one(number)) for number in range(50)]
        await turns()
        assert pool.stats().submitted == 1
        for task in tasks[:3] + tasks[20:30]:
            task.cancel()
        await turns()
        gate.open()
        await asyncio.wait(tasks)
        assert sorted(order) == [*range(3, 20), *range(30, 50)]
        assert pool.stats().submitted == 1 + len(order)
        assert pool.submit(echo, "room is left").result(PATIENCE) == "room is left"

    run(main())


@on(EXECUTORS, FORK)
def test_a_subclass_submits_in_its_own_way_and_in_order(make, gate):
    submitted = []

    class Choosy(make.cls):
        def submit(self, function, number):
            if number == 3:
                raise KeyError(number)
            submitted.append(number)
            return super().submit(function, number)

    async def main():
        pool = make(1, cls=Choosy, max_pending=1)
        tasks = [start(pool.run(gate.hold, number)) for number in range(8)]
        await turns()
        assert submitted == [0]
        gate.open()
        results = await asyncio.gather(*tasks, return_exceptions=True)
        assert isinstance(results.pop(3), KeyError)
        assert results == submitted == [0, 1, 2, 4, 5, 6, 7]

    run(main())


@on(EXECUTORS, FORK)
def test_loops_and_threads_share_a_small_pool(make):
    pool = make(max_pending=2)

    async def many():
        return await asyncio.gather(*(pool.run(echo, n) for n in range(200)))

    with concurrent.futures.ThreadPoolExecutor(3) as threads:
        futures = [threads.submit(run, many()) for _ in range(2)]
        futures.append(threads.submit(lambda: list(pool.map(echo, range(200)))))
        assert [future.result(PATIENCE) for future in futures] == [[*range(200)]] * 3


@on(EXECUTORS, FORK)
def test_a_shutdown_ends_the_wait_for_room_and_the_queue(make, gate):
    async def main():
        pool = make(1, max_pending=2)
        running, queued, *waiting = [start(pool.run(gate.hold, 1)) for _ in range(4)]
        await until(gate.pids)
        pool.shutdown(wait=False, cancel_futures=True)
        await asyncio.wait([queued, *waiting])
        assert queued.cancelled()
        assert [type(task.exception()) for task in waiting] == [RuntimeError] * 2
        gate.open()
        assert await running == 1

    run(main())


@on(EXECUTORS, FORK)
def test_async_with_waits_for_the_work_while_the_loop_runs(make, gate):
    async def main():
        async with make() as pool:
            future = pool.submit(gate.hold, 1)
            asyncio.get_running_loop().call_later(0.05, gate.open)
        assert future.result(0) == 1

    run(main())


@on(PROCESSES, FORK)
@pytest.mark.parametrize("is_inside", [True, False])
def test_cancelling_async_with_ends_the_workers(make, gate, is_inside):
    async def use():
        async with make() as pool:
            pool.submit(gate.hold)
            if is_inside:
                await asyncio.Event().wait()

    async def main():
        task = start(use())
        (pid,) = await until(gate.pids)
        task.cancel()
        await asyncio.wait([task])
        assert task.cancelled() and not alive(pid)

    run(main())


@on(PROCESSES)
def test_a_crash_in_a_server_costs_one_request(make):
    async def serve(pool, reader, writer):
        try:
            answer = await pool.run(die_if_negative, int(await reader.readline()))
        except covey.WorkerDied as error:
            answer = f"signal {error.signal}"
        writer.write(f"{answer}\n".encode())
        writer.close()

    async def ask(address, number):
        reader, writer = await asyncio.open_connection(*address)
        writer.write(b"%d\n" % number)
        answer = await reader.readline()
        writer.close()
        return answer.decode().strip()

    async def main():
        async with make(max_pending=4) as pool:
            server = await asyncio.start_server(lambda *ends: serve(pool, *ends), "127.0.0.1", 0)
            address = server.sockets[0].getsockname()
            answers = await asyncio.gather(*(ask(address, n) for n in [*range(9), -1, *range(9)]))
            server.close()
        assert answers == [*"012345678", "signal 11", *"012345678"]

    run(main())


@on(EXECUTORS, FORK)
def test_nothing_is_kept_after_the_await(make):
    async def main():
        async with make(max_pending=1) as pool:
            boxes = await asyncio.gather(*(pool.run(Box, n) for n in range(5)))
            return [weakref.ref(each) for each in [*boxes, asyncio.get_running_loop()]], pool

    references, _pool = run(main())
    for thread in threading.enumerate():
        if thread.name in ("covey-room", "covey-shutdown"):
            thread.join(PATIENCE)
    gc.collect()
    assert [reference() for reference in references] == [None] * 6


def test_an_executor_of_the_programs_own_has_run():
    class Inline(covey.Executor):
        def submit(self, function, *args):
            future = covey.Future()
            threading.Timer(0.01, lambda: future.set_result(function(*args))).start()
            return future

    async def main():
        async with Inline() as pool:
            return await pool.run(os.getpid)

    assert run(main()) == os.getpid()
