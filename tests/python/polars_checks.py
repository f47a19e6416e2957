"""The checks of polars frames. They run in a script, since polars' threads last for good."""

import datetime
import decimal
import pickle
from unittest import mock

import numpy as np
import polars
from data_tasks import is_in_snapshot, keep, snapshot_bytes
from tasks import echo, eventually

ROWS = 40_000


def columns_of_every_type():
    numbers = polars.Series(np.arange(ROWS))
    holey = numbers.clone().scatter(range(0, ROWS, 7), None)
    text = holey.cast(polars.String)
    in_zone = polars.Datetime("us", "Europe/Paris")
    kinds = polars.Int16, polars.UInt32, polars.Float32, polars.Date, polars.Time, in_zone
    return {
        "": numbers,
        "sorted": numbers.sort(descending=True),
        "chunks": polars.concat([holey[:20_001], holey[20_001:]], rechunk=False),
        "short": text,
        "long": text + " is a number that does not fit in a view",
        "binary": text.cast(polars.Binary),
        "flag": holey % 3 == 0,
        "duration": polars.Series([datetime.timedelta(seconds=1)] * ROWS),
        "decimal": polars.Series([decimal.Decimal("1.25"), None] * (ROWS // 2)),
        "list": polars.Series([[1, 2, None], None, [], [3]] * (ROWS // 4)),
        "array": polars.Series(np.arange(3 * ROWS).reshape(ROWS, 3)),
        "struct": polars.DataFrame({"a": holey, "b": text}).to_struct(),
        "name\0with a zero": numbers,
        "field": polars.DataFrame({"a\0b": numbers}).to_struct(),
        "category": (holey % 5).cast(polars.String).cast(polars.Categorical),
        "enum": polars.Series(["a", "b"] * (ROWS // 2), dtype=polars.Enum(["b", "a"])),
        "null": polars.Series([None] * ROWS),
        **{str(kind): (holey % 30_000).cast(kind) for kind in kinds},
    }


def check_round_trips(pool):
    frame = polars.DataFrame(columns_of_every_type())
    for sent in frame, frame, frame[13:], frame[20_003:-5], frame[77:9000], frame[:0]:
        expected, found = pickle.loads(pickle.dumps(sent)), pool.submit(echo, sent).result()
        assert (found.schema, found.flags) == (expected.schema, expected.flags)
        assert found.equals(expected)
    assert pool.submit(echo, frame["long"]).result().equals(frame["long"], check_names=True)


def check_what_polars_cannot_export():
    from covey._serialize import _polars

    columns = columns_of_every_type()

    def exported():
        return {
            name for name in columns if _polars.reduce_table(columns[name]) is not NotImplemented
        }

    fail_on_polars_1 = {"Date", "Time", "duration", "decimal", "array"}
    assert {"", "long", *fail_on_polars_1} <= exported() or polars.__version__.startswith("1.")
    with mock.patch.object(polars, "__version__", "1.31.0"):
        assert exported() & {"", "long", *fail_on_polars_1} == {"", "long"}
    with mock.patch.object(polars.Series, "__arrow_c_stream__", side_effect=RuntimeError):
        assert exported() == set()


def sum_then_overwrite(frame):
    found = frame["ones"].sum(), is_in_snapshot(frame["ones"].to_numpy())
    frame[0, "ones"] = -1
    return found


def check_snapshots(pool):
    memory = np.ones(ROWS)
    frame = polars.DataFrame({"ones": memory})
    for _ in range(2):
        eventually(lambda: pool.submit(sum_then_overwrite, frame).result() == (ROWS, True))
    memory[5] = 3  # which the frame shows, if it has made no copy
    assert pool.submit(sum_then_overwrite, frame).result()[0] == frame["ones"].sum()
    frame[6, "ones"] = 9
    assert pool.submit(sum_then_overwrite, frame).result()[0] == frame["ones"].sum()
    for kept in frame, None:
        pool.submit(keep, kept).result()
    eventually(lambda: snapshot_bytes() == 0)
