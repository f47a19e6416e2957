"""What the workers run in the real jobs."""

import os
import time
from importlib import import_module
from typing import Any


def warm_up(library: str) -> int:
    """Takes long enough for each worker to get one."""
    import_module(library)
    import_module("numpy.random")
    time.sleep(0.02)
    return os.getpid()


def sum_row_of(array: Any, row: int) -> float:
    return float(array[row].sum())


def sum_row(item: tuple[Any, int]) -> float:
    return sum_row_of(*item)


def sum_all(item: tuple[Any, int]) -> float:
    array, index = item
    return float(array.sum()) + index


def sum_column(item: tuple[Any, int]) -> float:
    frame, column = item
    return float(frame[column].sum())


def look_up(item: tuple[dict[str, int], int]) -> float:
    counts, index = item
    return counts[f"word {index}"]


def solve(seed: int) -> float:
    numpy = import_module("numpy")
    matrix = numpy.random.default_rng(seed).random((300, 300))
    square = matrix @ matrix.T + numpy.eye(300)
    return float(numpy.linalg.inv(square).trace() + numpy.linalg.eigvalsh(square)[-1])


def fill_32_mib(value: int) -> Any:
    return import_module("numpy").full(4 << 20, float(value))


def fill_64_mib(value: int) -> Any:
    return import_module("numpy").full(8 << 20, float(value))


def add_one(array: Any) -> Any:
    return array + 1


def last_of(array: Any) -> float:
    return float(array[-1])


def byte_at(item: tuple[bytes, int]) -> float:
    data, index = item
    return data[index]


def sum_named_column(item: tuple[Any, int]) -> float:
    frame, column = item
    return float(frame[f"column_{column % 8}"].sum())
