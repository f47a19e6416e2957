"""What the tests of checkpoints map, and over what. It imports little, as tasks.py does."""

import collections
import dataclasses
import datetime
import decimal
import enum
import os
import pathlib
import uuid

from tasks import Gate


class Job:
    """Gives its arguments back, and notes each call. It fails for those that were forbidden."""

    def __init__(self, folder):
        self.folder = pathlib.Path(folder)

    def __call__(self, item, *more):
        with open(self.folder / "calls", "a") as calls:
            calls.write(f"{item!r}\n")
        if item == "held":
            Gate(self.folder / "gate").hold()
        if type(item) is int and (self.folder / f"no-{item}").exists():
            raise ValueError(f"{item} is forbidden")
        return [item, *more]

    def forbid(self, item):
        (self.folder / f"no-{item}").touch()

    def allow(self, item):
        (self.folder / f"no-{item}").unlink()

    def calls(self):
        """Those since the last time, sorted."""
        notes = self.folder / "calls"
        lines = notes.read_text().splitlines() if notes.exists() else []
        notes.write_text("")
        return sorted(lines)


def noise(_):
    return os.urandom(16)


def blob(number):
    return bytes([number]) * 100_000


Span = collections.namedtuple("Span", "start stop")


class Colour(enum.Enum):
    RED = "red"


@dataclasses.dataclass
class Trial:
    rate: float
    tags: set


class Town:
    def __init__(self, name):
        self.name, self.neighbours = name, set()


def towns(names):
    """The first of some that are all each other's neighbours."""
    found = [Town(name) for name in names]
    for town in found:
        town.neighbours = set(found) - {town}
    return found[0]


def items_of_format_1():
    """The items of checkpoints/format-1.sqlite, and so never to be changed."""
    import numpy

    ring = [1]
    ring.append(ring)
    return [
        *(None, True, 1, 1, 1.0, -0.0, -(1 << 70), 1j, "", "naïve \udc80", b"\0", bytearray(b"\0")),
        *((), (1, "a"), [1, "a"], {"a": 1, "b": [2]}, {"a", "b", 3}, frozenset({(1, 2), (3,)})),
        *(range(3), ring, pathlib.Path("data/a.csv"), datetime.date(2001, 2, 3), len),
        *(
            decimal.Decimal("1.50"),
            uuid.UUID(int=7),
            Span(1, 2),
            Colour.RED,
            Trial(0.5, {"x", "y"}),
        ),
        *(towns("abc"), noise, numpy.float32(2), numpy.arange(6, dtype="<i4").reshape(2, 3)),
        *(numpy.bool_(True), {"b": [2], "a": 1}),
    ]


def tables_of_format_1(pandas):
    """More items of that file."""
    table = pandas.DataFrame(index=pandas.MultiIndex.from_arrays([[1, 2], [0.5, 1.5]]))
    table[0] = pandas.array(["a", None], "string")
    table[1] = pandas.Categorical([7, 7])
    table[2] = pandas.array([1, None], "Int8")
    table[3] = pandas.to_datetime([0, 1], utc=True).as_unit("ns")
    return [table, pandas.Series([0.5], name="x")]
