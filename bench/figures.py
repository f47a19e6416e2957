"""Rewrites the manual's measured figures from the files that bench/run has left.

In docs/performance.md it replaces what lies between <!-- NAME --> and <!-- end -->. It also writes
that page's two pictures, and all of bench/results.md.
"""

import argparse
import json
import re
import sys
import textwrap
from pathlib import Path
from typing import Any, NamedTuple

import harness
import matplotlib
import report
from matplotlib.figure import Figure
from matplotlib.ticker import NullLocator

ROOT = Path(__file__).resolve().parents[1]
LEVEL = 1.1  # A smaller ratio counts as level: it is within the noise between runs.
COLOURS = {"better": "#0b7a75", "level": "#6b727b", "worse": "#c8551b"}

PARTS = {
    "python": "Python's pools",
    "jobs": "Real jobs on large data",
    "maps": "Maps",
    "checkpoints": "Checkpoints",
    "adopting": "Under joblib and asyncio",
    "ipc": "The queue and the dict",
    "streams": "Streams",
    "c": "C and C++",
    "loops": "Loops and recursion in C",
    "graph": "Graphs of tasks",
    "mpi": "MPI",
    "instructions": "Instructions as the pool grows",
}


class Pick(NamedTuple):
    """A row of the results that the manual shows."""

    label: str
    part: str
    key: str
    ours: str = "covey"
    peers: tuple[str, ...] = ()  # default: all
    position: int = 0  # among the rows that the key gave


PROCESSES, THREADS = "covey processes", "covey threads"
POOL = "covey.Pool"

PYTHON = {
    "Tiny tasks": [
        Pick("No-op tasks", "python", "noop"),
        Pick("Round trip of one task", "python", "trip"),
        Pick("Round trip, awaited in asyncio", "adopting", "await"),
        Pick("No-op tasks on threads", "python", "threads", THREADS),
        Pick("No-op tasks on three MPI ranks", "mpi", "python"),
    ],
    "Tasks of a millisecond or more": [
        Pick("Parsing Python files", "python", "parse"),
        Pick("NumPy linear algebra", "jobs", "algebra"),
        Pick("GridSearchCV under joblib, warm", "adopting", "search"),
        Pick("1 ms tasks with a checkpoint", "checkpoints", "checkpoint-1ms"),
    ],
    "Large data": [
        Pick("24 tasks read all of a 256 MiB array", "jobs", "whole-array"),
        Pick("64 tasks read 0.2% of it between them", "jobs", "array-map"),
        Pick("32 results of 32 MiB", "jobs", "results"),
        Pick("8 stages pass 64 MiB on", "jobs", "stages"),
        Pick("64 distinct arguments of 8 MiB", "jobs", "distinct"),
        Pick("Peak memory for those arguments", "jobs", "distinct", position=1),
    ],
    "Maps of tiny items": [
        Pick("Pool.map of NumPy scalars", "maps", "map-scalars", POOL),
        Pick("Pool.map of ints", "maps", "map-ints", POOL),
        Pick("Pool.map of dataclasses", "maps", "map-instances", POOL),
        Pick("executor.map of dataclasses", "maps", "stream-instances"),
        Pick("executor.map of sets with an enum", "maps", "stream-tagged"),
    ],
    "Values between processes": [
        Pick("Queue of small tuples", "ipc", "tuples", "covey.Queue"),
        Pick("Stream of small tuples", "streams", "tuples", "covey stream"),
    ],
    "Starting workers": [
        Pick("Start, first result, shut down", "python", "start"),
        Pick("Pool.map with maxtasksperchild=1", "maps", "map-recycling", POOL),
    ],
}

C = {
    "Tasks on processes": [
        Pick("No-op tasks", "c", "no-ops", PROCESSES),
        Pick("No-op items of a map", "c", "map", PROCESSES),
        Pick("Round trip of one task", "c", "round-trip", PROCESSES),
        Pick("zlib over 2,000 files", "c", "zlib", PROCESSES),
        Pick("No-op tasks on two MPI ranks", "mpi", "two", peers=("plain C loop",)),
    ],
    "Tasks on threads": [
        Pick("No-op tasks", "c", "no-ops", THREADS),
        Pick("No-op tasks from C++", "c", "cpp-threads", "covey.hpp threads"),
        Pick("Round trip of one task", "c", "round-trip", THREADS),
        Pick("Efficiency on 10 µs tasks", "c", "efficiency", THREADS),
    ],
    "Loops and recursion on threads": [
        Pick("Loop over 1,000 square roots", "loops", "short-loop"),
        Pick("Sum of a million square roots", "loops", "long-sum"),
        Pick("Loop whose first items are slow", "loops", "slow-start"),
        Pick("Quicksort with covey_join", "loops", "quicksort"),
        Pick("A million empty calls with covey_join", "loops", "calls"),
        Pick("The same with a future for each", "loops", "calls", "covey futures"),
    ],
    "Graphs of tasks": [
        Pick("Wavefront of 2 µs cells, threads", "loops", "wavefront", "covey futures"),
        Pick("Shortest efficient task, threads", "graph", "c", THREADS),
        Pick("Shortest efficient task, processes", "graph", "c", PROCESSES, position=1),
    ],
    "Large data on processes": [
        Pick("64 KiB there and back", "c", "64k", PROCESSES, ("shared memory",)),
        Pick("1 MiB there and back", "c", "1m", PROCESSES, ("shared memory",)),
        Pick("Scaling a 256 MiB image in a buffer", "c", "image", PROCESSES),
    ],
}

# Names that are clear only beside the other contenders of their row.
PEER_NAMES = {
    "plain covey": "covey with no checkpoint",
    "shared memory": "shared memory by hand",
    "plain C loop": "MPI calls by hand",
}


class Comparison(NamedTuple):
    ours: str
    peer: str
    theirs: str
    ratio: float

    @property
    def outcome(self) -> str:
        return "better" if self.ratio >= LEVEL else "worse" if self.ratio <= 1 / LEVEL else "level"

    @property
    def in_words(self) -> str:
        times = max(self.ratio, 1 / self.ratio)
        amount = f"{times:.0f}x" if times >= 9.95 else f"{times:.1f}x"
        return "level" if self.outcome == "level" else f"{amount} {self.outcome}"


# For each group, its labels, with None for a row that was not measured.
Groups = dict[str, dict[str, Comparison | None]]


def compare(pick: Pick, files: dict[str, Any]) -> Comparison | None:
    try:
        row = files[pick.part]["rows"][pick.key][pick.position]
        peer = report.best_peer(row, list(pick.peers))
        ratio = report.ratio(row, pick.ours, peer)
    except LookupError:
        return None
    if peer is None or ratio is None:
        return None
    unit = row["unit"].replace("per s", "items/s")
    ours, theirs = (f"{report.median_text(row, name)} {unit}" for name in (pick.ours, peer))
    return Comparison(ours, PEER_NAMES.get(peer, peer), theirs, ratio)


def table(groups: Groups) -> str:
    lines = []
    for group, rows in groups.items():
        lines.append([f"**{group}**", "", "", "", ""])
        for label, found in rows.items():
            cells = [found.ours, found.peer, found.theirs, found.in_words] if found else None
            lines.append([label, *(cells or ["", "", "", "not measured"])])
    head = {"Work": "---", "covey": "--:", "Best peer": "---", "Its figure": "--:"}
    return report.markdown(head | {"covey is": "---"}, lines)


def draw(groups: Groups, title: str, path: Path) -> None:
    """A bar for each row. The scale is logarithmic, so that gains and losses look alike."""
    lines = [line for group, rows in groups.items() for line in [(group, None), *rows.items()]]
    ratios = [1.0, *(found.ratio for _, found in lines if found)]
    figure = Figure(figsize=(9, 0.22 * len(lines) + 0.7), layout="constrained")
    figure.get_layout_engine().set(w_pad=0.15, h_pad=0.08)
    axes = figure.subplots()
    axes.set(xscale="log", ylim=(len(lines) - 0.4, -0.6))
    axes.xaxis.set_minor_locator(NullLocator())
    ticks = {0.01: "1/100", 0.1: "1/10", 1: "same", 10: "10x", 100: "100x"}
    axes.set_xticks(list(ticks), list(ticks.values()))
    axes.set_xlim(min(*ratios, 0.1) / 1.3, max(*ratios, 10) * 1.3)
    axes.set_yticks(range(len(lines)), [label for label, _ in lines])
    axes.tick_params(length=0)
    axes.spines[:].set_visible(False)
    axes.grid(axis="x", color="#e3e5e8")
    axes.set_axisbelow(True)
    axes.axvline(1, color="#444444", linewidth=0.8)
    for y, (label, found) in enumerate(lines):
        axes.get_yticklabels()[y].set_fontweight("bold" if label in groups else "normal")
        if found:
            colour = COLOURS[found.outcome]
            axes.barh(y, found.ratio - 1, left=1, height=0.7, color=colour)
            text = f"{found.in_words} {'with' if found.outcome == 'level' else 'than'} {found.peer}"
            axes.text(1.02, y, text, transform=axes.get_yaxis_transform(), va="center", c=colour)
    figure.suptitle(f"{title}: covey against the best peer in each row", fontweight="bold")
    figure.savefig(path, facecolor="white", metadata={"Date": None, "Creator": None})


def machines(files: dict[str, Any]) -> str:
    names = dict.fromkeys(file["machine"] for file in files.values())
    return textwrap.fill(f"Measured on {'; and on '.join(names)}.", 100)


def all_results(files: dict[str, Any]) -> str:
    sections = [
        "# All results",
        "`make figures` writes this page. [The benchmark](README.md) explains the rows, the "
        "columns\nand the missed targets.",
        machines(files),
    ]
    for part, file in files.items():
        rows = [row for rows in file["rows"].values() for row in rows]
        sections += [f"## {PARTS[part]}", f"`bench/run {part}`", report.table(rows)]
    return "\n\n".join(sections) + "\n"


def fill_in(page: str, name: str, text: str) -> str:
    block = f"<!-- {name} -->\n\n{text}\n\n<!-- end -->"
    page, count = re.subn(f"<!-- {name} -->.*?<!-- end -->", lambda _: block, page, flags=re.DOTALL)
    if count != 1:
        sys.exit(f"docs/performance.md must have one <!-- {name} --> and its <!-- end -->")
    return page


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", nargs="?", type=Path, default=harness.RESULTS)
    folder = parser.parse_args().folder
    paths = {part: folder / f"{part}.json" for part in PARTS}
    files = {part: json.loads(path.read_bytes()) for part, path in paths.items() if path.exists()}
    if not files:
        sys.exit(f"There are no results in {folder}: run `make bench` first.")

    # Text stays text, which keeps a picture small, and the same figures give the same file.
    matplotlib.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "covey"})
    matplotlib.rcParams.update({"font.size": 9.5, "font.sans-serif": ["DejaVu Sans", "Arial"]})
    path = ROOT / "docs/performance.md"
    page, missing = fill_in(path.read_text(), "machine", machines(files)), []
    for name, title, picks in ("python", "Python", PYTHON), ("c", "C and C++", C):
        groups = {
            group: {pick.label: compare(pick, files) for pick in rows}
            for group, rows in picks.items()
        }
        page = fill_in(page, name, table(groups))
        draw(groups, title, ROOT / f"docs/performance-{name}.svg")
        missing += [pick for rows in picks.values() for pick in rows if not compare(pick, files)]
    path.write_text(page)
    (ROOT / "bench/results.md").write_text(all_results(files))
    if missing:
        commands = dict.fromkeys(f"ROWS={pick.key} bench/run {pick.part}" for pick in missing)
        sys.exit("\n    ".join(["Some of the manual's rows are not measured. Run:", *commands]))


if __name__ == "__main__":
    main()
