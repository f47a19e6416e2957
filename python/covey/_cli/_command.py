"""The command line of python -m covey."""

import argparse
import os
from collections.abc import Callable
from typing import Any

from .. import _covey
from .._api._executor import ThreadPoolExecutor
from .._core import _summary
from . import _program, _substitution


def _task_option(name: str, convert: Callable[[str], Any]) -> Callable[[str], Any]:
    """Checks a flag as a pool would, before the program has done anything."""

    def parse(text: str) -> Any:
        try:
            _substitution.check_option(name, value := convert(text))
        except (ValueError, OverflowError) as error:
            raise argparse.ArgumentTypeError(str(error)) from None
        return value

    return parse


def _count(text: str) -> int:
    if not text.isdecimal() or not 1 <= int(text) <= _covey.MOST_WORKERS:
        raise argparse.ArgumentTypeError(f"{text!r} is no number from 1 to {_covey.MOST_WORKERS}")
    return int(text)


def _new_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="python -m covey",
        usage="%(prog)s [options] (script | -m module | -c code | -) [argument ...]",
        description="Run a Python program with covey's process pools in the place of those of "
        "concurrent.futures and multiprocessing.",
        allow_abbrev=False,
    )
    kinds = parser.add_mutually_exclusive_group()
    for flag, run, text in (
        ("-m", _program.run_module, "run a module, as python -m does"),
        ("-c", _program.run_code, "run a string of code, as python -c does"),
    ):
        kinds.add_argument(flag, dest="run", action="store_const", const=run, help=text)
    parser.add_argument("program", nargs=argparse.REMAINDER, help=argparse.SUPPRESS)
    parser.add_argument(
        "--threads", action="store_true", help="replace ThreadPoolExecutor and ThreadPool too"
    )
    parser.add_argument("--trace", metavar="FILE", help="write a timeline of tasks, for Perfetto")
    parser.add_argument(
        "--summary", action="store_true", help="at the end, print what the pools did to stderr"
    )
    cluster = parser.add_argument_group("under mpiexec or srun")
    cluster.add_argument(
        "--mpi",
        action="store_true",
        help="run the program on rank 0, and the workers of its process pools on all ranks",
    )
    cluster.add_argument(
        "--workers-per-rank",
        metavar="N",
        type=_count,
        help="the default is one worker for each CPU",
    )
    tasks = parser.add_argument_group("for each task of a process pool")
    tasks.add_argument(
        "--time-limit",
        metavar="SECONDS",
        type=_task_option("time_limit", float),
        help="kill it after this time",
    )
    tasks.add_argument(
        "--memory-limit",
        metavar="SIZE",
        type=_task_option("memory_limit", str),
        help="kill it when its worker grows past this many bytes, or 500M, or 2G",
    )
    tasks.add_argument(
        "--retries",
        metavar="N",
        type=_task_option("retries", int),
        help="run it again so many times if its worker dies",
    )
    return parser


def main() -> None:
    parser = _new_parser()
    flags = parser.parse_args()
    arguments = flags.program[1:] if flags.program[:1] == ["--"] else flags.program
    if not arguments:
        parser.error("there is no program to run")
    if flags.workers_per_rank and not flags.mpi:
        parser.error("argument --workers-per-rank: it needs --mpi")
    if flags.trace is not None:
        os.environ["COVEY_TRACE"] = os.path.abspath(flags.trace)
        try:
            # A process keeps the file from its first pool on, so that no child starts it anew.
            ThreadPoolExecutor(1)
        except OSError as error:
            parser.error(f"argument --trace: {error}")
    defaults = {name: getattr(flags, name) for name in ("time_limit", "memory_limit", "retries")}
    options = {name: value for name, value in defaults.items() if value is not None}
    summary = _summary.begin() if flags.summary and not flags.mpi else None
    _substitution.install(_substitution.Settings(flags.threads, options, summary))
    run: Callable[[list[str]], None] = flags.run or _program.run_path
    if not flags.mpi:
        return run(arguments)
    from ..mpi._command import on_rank_0

    with on_rank_0(flags.workers_per_rank):
        if flags.summary:  # its file is this machine's alone, so no worker is told of it
            _summary.record_in(_summary.begin())
        return run(arguments)
