"""Streams from the workers of other ranks."""

GENERATORS = """
import asyncio, itertools, numpy

def numbers(count, dies=False):
    yield from range(count)
    if dies:
        os.kill(os.getpid(), 9)

def arrays():
    for number in itertools.count():
        yield numpy.full(40_000, number)

def stuck():
    yield os.getpid()
    gate.hold()

async def total(stream):
    return sum([number async for number in stream])
"""


def test_values_crashes_and_closes_on_every_rank(job):
    main = """
        with covey.ProcessPoolExecutor(retries=1) as pool:
            streams = [pool.stream(numbers, 3000, True) for _ in range(3)]
            for stream in streams:
                values = []
                try:
                    values.extend(stream)
                except covey.WorkerDied:
                    print(values == list(range(3000)))
            print(asyncio.run(total(pool.stream(numbers, 3000))))
            with pool.stream(arrays) as endless, pool.stream(stuck) as silent:
                print(sum(array[-1] for array in itertools.islice(endless, 100)), next(silent) > 0)
        """
    assert job(main, GENERATORS).output() == ["True"] * 3 + ["4498500", "4950 True"]
