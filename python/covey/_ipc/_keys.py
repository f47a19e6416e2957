"""A SharedDict's keys as bytes: the same bytes, in any process, exactly for keys that are equal.

Pickle cannot do this: its output depends on which parts of a key are one object, and on types that
equality ignores.
"""

import functools
import numbers
from collections.abc import Callable, Iterable, Iterator
from typing import Any

_LENGTH = 8


@functools.cache
def _spelled_out() -> dict[bytes, tuple[tuple[type, ...], Callable[[str], Any]]]:
    """Types whose `str` is one for equal values. Most programs never need these imports."""
    import datetime
    import pathlib
    import uuid

    return {
        b"D": ((datetime.date,), datetime.date.fromisoformat),
        b"P": ((pathlib.PosixPath, pathlib.PurePosixPath), pathlib.Path),
        b"U": ((uuid.UUID,), uuid.UUID),
    }


def _join(parts: Iterable[bytes]) -> bytes:
    return b"".join([len(part).to_bytes(_LENGTH) + part for part in parts])


def _split(data: bytes) -> Iterator[Any]:
    end = 0
    while end < len(data):
        start = end + _LENGTH
        end = start + int.from_bytes(data[end:start])
        yield decode_key(data[start:end])


def encode_key(key: object) -> bytes:
    if isinstance(key, str):
        return b"s" + key.encode("utf-8", "surrogatepass")
    if isinstance(key, int):
        return b"i%x" % key
    if isinstance(key, bytes):
        return b"b" + key
    if isinstance(key, tuple):
        return b"t" + _join(map(encode_key, key))
    if isinstance(key, float):
        return encode_key(int(key)) if key.is_integer() else b"f" + key.hex().encode()
    if key is None:
        return b"n"
    if isinstance(key, frozenset):
        return b"z" + _join(sorted(map(encode_key, key)))
    if isinstance(key, numbers.Integral):
        return encode_key(int(key))
    for tag, (types, _) in _spelled_out().items():
        if type(key) in types:
            return tag + encode_key(str(key))
    raise TypeError(
        f"a SharedDict cannot have a key of type {type(key).__name__!r}: use a str, bytes, int,"
        " float, None, Path, date or UUID, or a tuple or frozenset of these"
    )


_DECODERS: dict[bytes, Callable[[bytes], Any]] = {
    b"s": lambda data: data.decode("utf-8", "surrogatepass"),
    b"i": lambda data: int(data, 16),
    b"b": bytes,
    b"t": lambda data: tuple(_split(data)),
    b"f": lambda data: float.fromhex(data.decode()),
    b"n": lambda data: None,
    b"z": lambda data: frozenset(_split(data)),
}


def decode_key(data: bytes) -> Any:
    tag, rest = data[:1], data[1:]
    if tag in _DECODERS:
        return _DECODERS[tag](rest)
    return _spelled_out()[tag][1](decode_key(rest))
