"""Prints benchmark results as Markdown tables, and draws the headline chart.

Each file holds a JSON list of rows:

    {"row": "C: round trip", "unit": "µs", "higher_is_better": false, "target": 5,
     "results": {"libuv": {"median": 55, "low": 51, "high": 60, "cpu_per_wall": 0.4}}}

Contenders whose names start with "covey" are ours, and the rest are peers. One that gave no figure
has {"failed": "why"} as its result. The ratio is how many times better than the best peer ours is.
A target is one of:

    5                               the least ratio
    {"ratio": 5, "to": ["libuv"]}   the same, against the best of these peers
    {"at_least": 85}                a bound on our own median; also "at_most"
    "any text", or null             shown without a verdict
"""

import argparse
import json
import math
from pathlib import Path
from typing import Any

Row = dict[str, Any]

HEADLINES = [
    ["Job: 256 MiB array in a map, 64 tasks", "Job: NumPy linear algebra"],
    ["Python: no-op tasks", "Python: round trip"],
    ["C: no-op tasks", "C: round trip"],
]


def ours(contender: str) -> bool:
    return contender.startswith("covey")


def number(value: float) -> str:
    """Three significant digits, with k and M for large values."""
    value = float(f"{value:.3g}")
    for size, suffix in ((1e6, "M"), (1e4, "k")):
        if abs(value) >= size:
            return f"{value / (1e3 if suffix == 'k' else size):g}{suffix}"
    return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:g}"


def ranked(row: Row) -> list[str]:
    """The contenders that gave a figure, best first."""
    results = row["results"]
    names = [name for name in results if "median" in results[name]]
    return sorted(names, key=lambda name: results[name]["median"], reverse=row["higher_is_better"])


def best_peer(row: Row) -> str | None:
    chosen = row["target"].get("to") if isinstance(row["target"], dict) else None
    peers = (name for name in ranked(row) if (name in chosen if chosen else not ours(name)))
    return next(peers, None)


def ratio(row: Row, contender: str) -> float | None:
    peer = best_peer(row)
    if peer is None or "median" not in row["results"][contender]:
        return None
    mine, theirs = (row["results"][name]["median"] for name in (contender, peer))
    if min(mine, theirs) <= 0:
        return None
    return float(mine / theirs if row["higher_is_better"] else theirs / mine)


def verdict(row: Row, contender: str) -> str:
    target = row["target"]
    if target is None or isinstance(target, str):
        return target or ""
    if not isinstance(target, dict):
        target = {"ratio": target}
    median = row["results"][contender].get("median", math.nan)
    if "at_least" in target:
        text, met = f"≥ {number(target['at_least'])}", median >= target["at_least"]
    elif "at_most" in target:
        text, met = f"≤ {number(target['at_most'])}", median <= target["at_most"]
    elif (times := ratio(row, contender)) is None:
        return f"{target['ratio']:g}x"
    else:
        text, met = f"{target['ratio']:g}x", times >= target["ratio"]
    return f"{text}: {'met' if met else '**missed**'}"


def median_text(row: Row, contender: str) -> str:
    result = row["results"][contender]
    return str(result["failed"]) if "failed" in result else number(result["median"])


def summary_lines(row: Row, title: str) -> list[list[str]]:
    """One line for each contender of ours; the first also has the best peer."""
    peer = best_peer(row)
    best = f"{peer} {median_text(row, peer)}" if peer else ""
    found: list[list[str]] = []
    for name in filter(ours, row["results"]):
        times = ratio(row, name)
        shown = "" if times is None else f"{times:.0f}x" if times >= 10 else f"{times:.2f}x"
        found.append([title, name, median_text(row, name), best, shown, verdict(row, name)])
        title = best = ""
    return found or [[title, "", "", best, "", ""]]


def detail(row: Row, contender: str) -> str:
    """What the summary leaves out: the spread of those that it shows, and the others' medians."""
    result = row["results"][contender]
    parts = []
    if not ours(contender) and contender != best_peer(row):
        parts.append(median_text(row, contender))
    elif result.get("low") != result.get("high"):
        parts.append(f"{number(result['low'])} to {number(result['high'])}")
    if result.get("cpu_per_wall") is not None:
        parts.append(f"[{result['cpu_per_wall']:.1f}]")
    return " ".join([contender, *parts]) if parts else ""


def detail_line(row: Row, title: str) -> list[str]:
    everyone = dict.fromkeys([*ranked(row), *row["results"]])
    shown = [name for name in everyone if ours(name) or name == best_peer(row)]
    others = [name for name in everyone if name not in shown]
    cells = (filter(None, (detail(row, name) for name in names)) for names in (shown, others))
    return [title, *map("; ".join, cells)]


def markdown(head: dict[str, str], body: list[list[str]]) -> str:
    """`head` gives each column's title and alignment."""
    return "\n".join(f"| {' | '.join(line)} |" for line in [head, head.values(), *body])


def table(rows: list[Row]) -> str:
    """The medians and verdicts, and below them, folded, all the other figures."""
    kinds = {row["row"].partition(": ")[0] for row in rows if ": " in row["row"]}
    prefix = f"{kinds.pop()}: " if len(kinds) == 1 else ""
    titled = [(row, f"{row['row'].removeprefix(prefix)} ({row['unit']})") for row in rows]
    left, right = "---", "--:"
    summary = markdown(
        {
            "Work": left,
            "On": left,
            "Median": right,
            "Best peer": left,
            "Ratio": right,
            "Target": left,
        },
        [line for row, title in titled for line in summary_lines(row, title)],
    )
    details = markdown(
        {"Work": left, "Lowest to highest sample": left, "Medians of the other peers": left},
        [line for row, title in titled if any((line := detail_line(row, title))[1:])],
    )
    label = "Spread, other peers, and [CPU time over wall time]"
    return f"{summary}\n\n<details><summary>{label}</summary>\n\n{details}\n\n</details>"


def draw_panel(axes: Any, row: Row) -> None:
    names = ranked(row)
    medians = [row["results"][name]["median"] for name in names]
    bars = axes.barh(names, medians, color=["#0b7a75" if ours(n) else "#b4b9bf" for n in names])
    axes.bar_label(bars, [number(median) for median in medians], padding=4)
    better = "higher" if row["higher_is_better"] else "lower"
    axes.set_title(f"{row['row']} ({row['unit']}, {better} is better)", loc="left", size=10.5)
    axes.set(xticks=[], xlim=(0, 1.15 * max(medians)))
    axes.invert_yaxis()
    axes.tick_params(length=0)
    axes.spines[["top", "right", "bottom"]].set_visible(False)
    for label in axes.get_yticklabels():
        label.set_fontweight("bold" if ours(label.get_text()) else "normal")


def draw_chart(rows: list[Row], path: Path) -> None:
    import matplotlib
    from matplotlib.figure import Figure

    by_name = {row["row"]: row for row in rows}
    grid = [names for names in HEADLINES if all(name in by_name for name in names)]
    if not grid:
        raise SystemExit(f"The chart needs the rows {' or '.join(map(str, HEADLINES))}")
    heights = [len(ranked(by_name[names[0]])) + 1 for names in grid]
    figure = Figure(figsize=(10, 0.32 * sum(heights) + 0.3), layout="constrained")
    panels = figure.subplots(len(grid), 2, squeeze=False, height_ratios=heights)
    for line, names in zip(panels, grid, strict=True):
        for axes, name in zip(line, names, strict=True):
            draw_panel(axes, by_name[name])
    # The same figures give the same file.
    with matplotlib.rc_context({"svg.hashsalt": "covey"}):
        figure.savefig(path, facecolor="white", metadata={"Date": None})


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("files", nargs="+", type=Path, metavar="FILE")
    parser.add_argument("--chart", type=Path, metavar="FILE.svg", help="draw the chart too")
    options = parser.parse_args()
    rows = [row for path in options.files for row in json.loads(path.read_bytes())]
    print(table(rows))
    if options.chart:
        draw_chart(rows, options.chart)


if __name__ == "__main__":
    main()
