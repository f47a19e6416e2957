"""Runs the MPI benchmark: every contender of a row in turn, several times over."""

import json
import os
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

import harness
import report

HERE = Path(__file__).resolve().parent
ENOUGH = 6  # Seconds after which a contender gives no more samples.
Figures = dict[str, float]


class Column(NamedTuple):
    title: str
    unit: str
    higher_is_better: bool
    read: Callable[[Figures], float]
    target: object = None


class Trial(NamedTuple):
    ranks: int
    transport: str
    ways: dict[str, str]
    columns: list[Column]


def no_ops(ranks: int, transport: str, setting: str) -> Trial:
    ways = {"covey": "no-ops", "plain C loop": "plain", "mpi4py.futures": "mpi4py no-ops"}
    target = {"ratio": 0.5, "to": ["plain C loop"]}
    rate = Column(f"no-op tasks, {setting}", "tasks/s", True, lambda f: f["rate"], target)
    return Trial(ranks, transport, ways, [rate, cost(f"no-op task, {setting}")])


def cost(of: str) -> Column:
    return Column(f"rank 0's CPU time for a {of}", "µs", False, lambda f: f["cpu_us"])


def alone(way: str, transport: str, *columns: Column) -> Trial:
    return Trial(3, transport, {"covey": way}, list(columns))


def python_no_ops(work: str, transport: str, title: str) -> Trial:
    ways = {"covey": f"covey {work}", "mpi4py.futures": f"mpi4py {work}"}
    rate = Column(f"Python, {title}", "tasks/s", True, lambda f: f["rate"], 30)
    return Trial(3, transport, ways, [rate, *python_costs(title)])


def python_costs(title: str) -> list[Column]:
    return [
        Column(f"Python, {title}: rank 0's CPU time for each", "µs", False, lambda f: f["cpu_us"]),
        Column(
            f"Python, {title}: so rank 0 can feed, with 100 ms tasks",
            "workers",
            True,
            lambda f: 1e5 / f["cpu_us"],
        ),
    ]


def python_array(transport: str, setting: str) -> Trial:
    ways = {
        "covey": "covey array",
        "mpi4py.futures": "mpi4py array",
        "mpi4py.futures, use_pkl5": "mpi4py-pkl5 array",
    }
    title = f"Python, a 64 MiB array for 64 tasks, {setting}"
    return Trial(3, transport, ways, [Column(title, "s", False, lambda f: 64 / f["rate"], 10)])


TRIALS = {
    "two": no_ops(2, "vader", "2 ranks"),
    "three": no_ops(3, "vader", "3 ranks"),
    "tcp": no_ops(3, "tcp", "3 ranks on TCP"),
    "sleeps": alone(
        "sleeps",
        "tcp",
        Column("1 ms sleeps on 32 workers, on TCP", "tasks/s", True, lambda f: f["rate"]),
        cost("1 ms sleep, on TCP"),
    ),
    "round-trip": alone(
        "round-trip",
        "tcp",
        Column("round trip, on TCP", "µs", False, lambda f: 1e6 / f["rate"]),
        cost("task sent alone, on TCP"),
    ),
    "idle": alone("idle", "vader", Column("an idle rank's CPU", "%", False, lambda f: f["load"])),
    "python": python_no_ops("no-ops", "vader", "no-op tasks on shared memory"),
    "python-tcp": python_no_ops("no-ops", "tcp", "no-op tasks on TCP"),
    "python-map": python_no_ops("map", "tcp", "no-op items of a map on TCP"),
    "python-sleeps": alone(
        "covey sleeps",
        "tcp",
        Column("Python, 1 ms sleeps on 32 workers, on TCP", "tasks/s", True, lambda f: f["rate"]),
        *python_costs("1 ms sleeps on TCP"),
    ),
    "python-array": python_array("vader", "on shared memory"),
    "python-array-tcp": python_array("tcp", "on TCP"),
}


def launch(trial: Trial, contender: str) -> Figures:
    """A way is one word for the C program, or two for executors.py."""
    way = trial.ways[contender]
    command = [str(HERE.parents[1] / "scripts/mpiexec"), "-n", str(trial.ranks)]
    if " " in way:
        switch = ["covey", "--mpi"] if way.startswith("covey") else ["mpi4py.futures"]
        script = [str(HERE / "executors.py"), *way.split(), str(trial.ranks)]
        command += [sys.executable, "-m", *switch, *script]
    else:
        command += [harness.program("mpi"), way]
    environment = {**os.environ, "COVEY_BTL": f"self,{trial.transport}"}
    figures: Figures = json.loads(harness.output_of(*command, env=environment))
    return figures


def measure(trial: Trial, rounds: int | None) -> list[report.Row]:
    samples = harness.take_turns(trial.ways, partial(launch, trial), rounds or 5, ENOUGH)
    return [
        harness.row(title, unit, higher_is_better, target, harness.summarize(samples, read))
        for title, unit, higher_is_better, read, target in trial.columns
    ]


if __name__ == "__main__":
    harness.main(__doc__, {"mpi": {key: partial(measure, trial) for key, trial in TRIALS.items()}})
