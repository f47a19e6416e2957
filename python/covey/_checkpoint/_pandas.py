"""The content of pandas' frames, series and indices. pandas is never imported for it.

Their pickles show how the columns lie in memory and what has been cached, so equal frames would
get different keys.
"""

import sys
from typing import Any


def parts_of(value: Any) -> tuple[Any, ...] | None:
    """None for any other value, and for a subclass, which may hold more."""
    pandas: Any = sys.modules.get("pandas")
    kind = type(value)
    if pandas is None or not str(kind.__module__).startswith("pandas"):
        return None
    if kind is pandas.DataFrame:
        columns = [_elements_of(pandas, column) for _, column in value.items()]
        return "frame", value.columns, value.index, columns, value.attrs
    if kind is pandas.Series:
        return "series", value.name, value.index, _elements_of(pandas, value), value.attrs
    if kind is pandas.MultiIndex:
        return "levels", *map(value.get_level_values, range(value.nlevels))
    if issubclass(kind, pandas.Index):
        return "index", value.name, getattr(value, "freq", None), _elements_of(pandas, value)
    return None


def _elements_of(pandas: Any, column: Any) -> Any:
    dtype = column.dtype
    if isinstance(dtype, sys.modules["numpy"].dtype):
        return column.to_numpy()
    array = column.array
    if not type(array).__module__.startswith("pandas"):  # another library's, such as geometries
        return array
    if isinstance(dtype, pandas.CategoricalDtype):
        return array.categories, array.ordered, array.codes
    if isinstance(dtype, pandas.DatetimeTZDtype | pandas.PeriodDtype):
        return str(dtype), array.asi8
    is_missing = sys.modules["numpy"].asarray(array.isna())
    return str(dtype), is_missing, array[~is_missing].tolist()
