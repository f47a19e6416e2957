"""The standard library under covey's names. A test that passes on both shows no difference."""

from concurrent.futures import (
    Executor,
    Future,
    ProcessPoolExecutor,
    ThreadPoolExecutor,
    as_completed,
    wait,
)
from multiprocessing.pool import Pool, ThreadPool

__all__ = [
    "Executor",
    "Future",
    "Pool",
    "ProcessPoolExecutor",
    "ThreadPool",
    "ThreadPoolExecutor",
    "as_completed",
    "wait",
]
