"""No-op tasks through mpi4py.futures, a future each. Run it with `python -m mpi4py.futures`."""

import json
import time

from mpi4py.futures import MPIPoolExecutor

TASKS = 5000


def echo(number: int) -> int:
    return number


def run(pool: MPIPoolExecutor, count: int) -> None:
    futures = [pool.submit(echo, number) for number in range(count)]
    if [future.result() for future in futures] != list(range(count)):
        raise SystemExit("a result is wrong")


def main() -> None:
    with MPIPoolExecutor() as pool:
        run(pool, TASKS // 10)
        start, cpu_before = time.perf_counter(), time.process_time()
        run(pool, TASKS)
        wall, cpu = time.perf_counter() - start, time.process_time() - cpu_before
    print(json.dumps({"rate": TASKS / wall, "cpu_us": cpu / TASKS * 1e6}))


if __name__ == "__main__":
    main()
