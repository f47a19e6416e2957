"""How polars' frames and series travel. polars is never imported for it.

Their own pickle writes all the data anew for each task. Here a large column goes as the buffers
that it has, which can be snapshots, and the receiver's column uses those where they lie.
"""

import importlib
import sys
from typing import Any

from .. import _covey

_LEAST_CHUNK = 64 << 10  # bytes, on average; for less, polars' own pickle is as fast
_VIEW_SIZE = 16  # what a string takes besides its text, which estimated_size() leaves out

# By name, since not every release has each. Categories and objects live outside their buffers.
_PLAIN_TYPES = frozenset(
    {"Boolean", "String", "Binary"}
    | {f"{kind}{bits}" for kind in ("Int", "UInt", "Float") for bits in (8, 16, 32, 64)}
)
_LOGICAL_TYPES = frozenset({"Date", "Datetime", "Duration", "Time", "Decimal"})


def is_table(kind: type) -> bool:
    polars = sys.modules.get("polars")
    return kind in (getattr(polars, "DataFrame", None), getattr(polars, "Series", None))


def reduce_table(table: Any) -> Any:
    if table.estimated_size() < _LEAST_CHUNK:
        return NotImplemented
    if type(table) is sys.modules["polars"].Series:
        return _reduce_series(table)
    columns = table.get_columns()
    if not any(map(_is_worth_exporting, columns)):
        return NotImplemented
    return type(table), ({column.name: column for column in columns},)


def _can_export(name: str, dtype: Any) -> bool:
    if "\0" in name:  # Arrow's names are C strings, and polars would panic.
        return False
    kind = dtype.base_type().__name__
    # polars 1 refuses to export logical types, and cannot import its own slices of nested ones.
    if kind in _PLAIN_TYPES or sys.modules["polars"].__version__.startswith(("0.", "1.")):
        return kind in _PLAIN_TYPES
    if kind == "Struct":
        return all(_can_export(field.name, field.dtype) for field in dtype.fields)
    return _can_export("", dtype.inner) if kind in ("List", "Array") else kind in _LOGICAL_TYPES


def _is_worth_exporting(series: Any) -> bool:
    return (
        hasattr(series, "__arrow_c_stream__")
        and _can_export(series.name, series.dtype)
        and series.estimated_size() >= _LEAST_CHUNK * series.n_chunks()
    )


def _reduce_series(series: Any) -> Any:
    if not _is_worth_exporting(series):
        return NotImplemented
    try:
        schema, chunks, size = _covey.arrow_export(series.__arrow_c_stream__())
    except RuntimeError:  # polars has refused, or has used a format that is not known here
        return NotImplemented
    # A few rows of a column of strings or lists may still have the buffers of all the others.
    if size > 2 * (series.estimated_size() + _VIEW_SIZE * len(series)):
        return NotImplemented
    flags = series.flags
    return _series, (series.name, schema, chunks, flags["SORTED_ASC"], flags["SORTED_DESC"])


class _Chunk:
    def __init__(self, schema: object, array: object) -> None:
        self._parts = schema, array

    def __arrow_c_array__(self, requested_schema: object = None) -> tuple[object, object]:
        return _covey.arrow_import(*self._parts)


def _series(name: str, schema: object, chunks: list[object], ascends: bool, descends: bool) -> Any:
    polars = importlib.import_module("polars")
    series, *others = (polars.Series(_Chunk(schema, chunk)).alias(name) for chunk in chunks)
    for other in others:
        series.append(other)
    return series.set_sorted(descending=descends) if ascends or descends else series
