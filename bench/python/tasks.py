"""What the workers run."""

import ast
import os
import time
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

T = TypeVar("T")

SPIN_NS = 100_000


@dataclass
class Point:
    number: int
    weight: float
    label: str


def echo(value: T) -> T:
    return value


def echo_with(_model: object, value: T) -> T:
    return value


def spin(value: T) -> T:
    """Uses 100 µs of CPU time, however often it is preempted."""
    end = time.thread_time_ns() + SPIN_NS
    while time.thread_time_ns() < end:
        pass
    return value


def read_byte(descriptor: int) -> bytes:
    return os.read(descriptor, 1)


def parse(path: str) -> list[int]:
    """The lines on which a module's statements start."""
    return [node.lineno for node in ast.parse(Path(path).read_bytes()).body]
