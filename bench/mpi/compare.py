"""Runs the MPI benchmark: every contender of a row in turn, several times over."""

import argparse
import json
import os
import statistics
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

HERE = Path(__file__).resolve().parent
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


def launch(program: str, trial: Trial, way: str) -> Figures:
    """A way is one word for the C program, or two for executors.py."""
    command = [str(HERE.parents[1] / "scripts/mpiexec"), "-n", str(trial.ranks)]
    if " " in way:
        switch = ["covey", "--mpi"] if way.startswith("covey") else ["mpi4py.futures"]
        script = [str(HERE / "executors.py"), *way.split(), str(trial.ranks)]
        command += [sys.executable, "-m", *switch, *script]
    else:
        command += [program, way]
    environment = {**os.environ, "COVEY_BTL": f"self,{trial.transport}"}
    figures: Figures = json.loads(subprocess.check_output(command, env=environment, timeout=120))
    return figures


def spread(values: list[float]) -> Figures:
    return {"median": statistics.median(values), "low": min(values), "high": max(values)}


def measure(program: str, trial: Trial, repeats: int) -> list[dict[str, object]]:
    rounds = [
        {who: launch(program, trial, way) for who, way in trial.ways.items()}
        for _ in range(repeats)
    ]
    return [
        {
            "row": f"MPI: {column.title}",
            "unit": column.unit,
            "higher_is_better": column.higher_is_better,
            "target": column.target,
            "results": {who: spread([column.read(r[who]) for r in rounds]) for who in trial.ways},
        }
        for column in trial.columns
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("program", help="the built bench_mpi")
    parser.add_argument("json", type=Path, help="where to write the figures, for report.py")
    parser.add_argument("--rows", nargs="+", choices=TRIALS, default=list(TRIALS))
    parser.add_argument("--repeats", type=int, default=5)
    options = parser.parse_args()
    trials = (TRIALS[name] for name in options.rows)
    rows = [row for trial in trials for row in measure(options.program, trial, options.repeats)]
    options.json.write_text(json.dumps(rows, indent=1))


if __name__ == "__main__":
    main()
