"""Makes Markdown tables of benchmark results. A row is:

    {"row": "C: round trip", "unit": "µs", "higher_is_better": false, "target": 5,
     "results": {"libuv": {"median": 55, "low": 51, "high": 60, "cpu_per_wall": 0.4}}}

Contenders whose names start with "covey" are ours, and the rest are peers. One that gave no figure
has {"failed": "why"} as its result. The ratio is how many times better than the best peer ours is.
A target is one of:

    5                               the least ratio
    {"ratio": 5, "to": ["libuv"]}   the same, against the best of these peers
    {"ratio": 5, "of": ["covey"]}   the same, for only these contenders of ours
    {"at_least": 85}                a bound on our own median; also "at_most"
    "any text", or null             shown without a verdict
"""

import math
from typing import Any

Row = dict[str, Any]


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


def named_in_target(row: Row, field: str) -> list[str]:
    return list(row["target"].get(field, ())) if isinstance(row["target"], dict) else []


def best_peer(row: Row, among: list[str] | None = None) -> str | None:
    """By default, among the peers that the target names; among all, if that list is empty."""
    chosen = named_in_target(row, "to") if among is None else among
    peers = (name for name in ranked(row) if (name in chosen if chosen else not ours(name)))
    return next(peers, None)


def ratio(row: Row, contender: str, peer: str | None) -> float | None:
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
    if contender not in (named_in_target(row, "of") or [contender]):
        return ""
    if not isinstance(target, dict):
        target = {"ratio": target}
    median = row["results"][contender].get("median", math.nan)
    if "at_least" in target:
        text, met = f"≥ {number(target['at_least'])}", median >= target["at_least"]
    elif "at_most" in target:
        text, met = f"≤ {number(target['at_most'])}", median <= target["at_most"]
    elif (times := ratio(row, contender, best_peer(row))) is None:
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
    for name in (name for name in row["results"] if ours(name) and name != peer):
        times = ratio(row, name, peer)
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
    titled = [(row, f"{row['row']} ({row['unit']})") for row in rows]
    left, right = "---", "--:"
    summary = markdown(
        {
            "Work": left,
            "On": left,
            "Median": right,
            "Against": left,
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
