"""Coroutines that wait for room in a bounded pool, at several priorities."""

import asyncio

import pytest
from support import EXECUTORS, FORK, on
from tasks import PATIENCE, Gate


@on(EXECUTORS, FORK)
@pytest.mark.parametrize(("lower", "higher"), [("normal", "high"), ("low", "normal")])
def test_an_await_never_waits_for_room_behind_a_lower_one(make, gate, tmp_path, lower, higher):
    pool, brief = make(2, max_pending=1), Gate(tmp_path / "brief")

    async def start_two(priority, function):
        """The second has to wait for room."""
        view = pool.with_options(priority=priority)
        tasks = [asyncio.ensure_future(view.run(function, number)) for number in range(2)]
        await asyncio.sleep(0)
        return asyncio.gather(*tasks)

    async def main():
        backlog, urgent = await start_two(lower, gate.hold), await start_two(higher, brief.hold)
        brief.open()
        assert await asyncio.wait_for(urgent, PATIENCE) == [0, 1]
        gate.open()
        assert await backlog == [0, 1]

    asyncio.run(main())
