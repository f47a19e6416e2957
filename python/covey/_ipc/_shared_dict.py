"""A dict between processes, in shared memory."""

import pickle
import sys
from collections.abc import ItemsView, Iterable, Iterator, Mapping, MutableMapping, ValuesView
from typing import Any, TypeVar, overload

from .._covey import RawDict, decode, encode
from ._ipc_handle import IpcHandle
from ._keys import decode_key, encode_key

K = TypeVar("K")
V = TypeVar("V")
D = TypeVar("D")

_MISSING: Any = object()


def _dumps(value: object) -> bytes:
    # Not ForkingPickler: what its reducers make can be loaded only once.
    return pickle.dumps(value, pickle.HIGHEST_PROTOCOL)


class SharedDict(IpcHandle[RawDict], MutableMapping[K, V]):
    """A dict that processes share with no server between them, and that survives a killed peer.

    It takes the arguments of `dict`. Values are stored as copies, so a change to one that was read
    stays private until it is assigned again. Each call on one key is atomic, and iteration goes
    over a snapshot, in the order in which the keys were added.

    A key is a str, bytes, int, float, None, Path, date or UUID, or a tuple or frozenset of these.
    It comes back as the plainest value that equals it: `True` and `1.0` as `1`.
    """

    __module__ = "covey"

    def __init__(self, items: Mapping[K, V] | Iterable[tuple[K, V]] = (), /, **named: V) -> None:
        self._hold(RawDict(0))
        self.update(items, **named)

    def __getitem__(self, key: K) -> V:
        data = self._raw.get(encode_key(key))
        if data is None:
            raise KeyError(key)
        value: V = decode(data)
        return value

    def __setitem__(self, key: K, value: V) -> None:
        self._raw.edit(encode_key(key), encode(value, _dumps))

    def __delitem__(self, key: K) -> None:
        if not self._raw.edit(encode_key(key), None):
            raise KeyError(key)

    def __contains__(self, key: object) -> bool:
        return self._raw.has(encode_key(key))

    def __len__(self) -> int:
        return self._raw.size()

    def __iter__(self) -> Iterator[K]:
        return (decode_key(key) for key, _ in self._raw.snapshot(sys.maxsize, True))

    def __reversed__(self) -> Iterator[K]:
        return reversed(list(self))

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.copy()!r})"

    def copy(self) -> dict[K, V]:
        """A plain dict with every entry as it is at one instant."""
        entries = self._raw.snapshot(sys.maxsize, False)
        return {decode_key(key): decode(data) for key, data in entries}

    def items(self) -> ItemsView[K, V]:
        """A view of the entries. Each loop over it sees them as they are at one instant."""
        return _Items(self)

    def values(self) -> ValuesView[V]:
        """A view of the values. Each loop over it sees them as they are at one instant."""
        return _Values(self)

    @overload
    def pop(self, key: K, /) -> V: ...
    @overload
    def pop(self, key: K, /, default: D) -> V | D: ...
    def pop(self, key: K, /, default: Any = _MISSING) -> Any:
        """Remove a key and return its value. Of several callers, only one gets it."""
        name = encode_key(key)
        while (data := self._raw.get(name)) is not None:
            value = decode(data)
            if self._raw.edit(name, None, data):
                return value
        if default is _MISSING:
            raise KeyError(key)
        return default

    def popitem(self) -> tuple[K, V]:
        """Remove and return the entry that was added last. Only one caller gets it."""
        while newest := self._raw.snapshot(1, False):
            name, data = newest[0]
            item = decode_key(name), decode(data)
            if self._raw.edit(name, None, data):
                return item
        raise KeyError("popitem(): dictionary is empty")

    def setdefault(self, key: K, default: Any = None, /) -> V:
        """Give a key a value unless it has one, and return its value. Only one caller sets it."""
        name = encode_key(key)
        value: V = default
        while (data := self._raw.get(name)) is None:
            if self._raw.edit(name, encode(default, _dumps), None):
                return value
        value = decode(data)
        return value

    def compare_and_set(self, key: K, expected: V, value: V) -> bool:
        """Set a key only if it has a value equal to `expected`, and return whether it did."""
        name = encode_key(key)
        while (data := self._raw.get(name)) is not None and decode(data) == expected:
            if self._raw.edit(name, encode(value, _dumps), data):
                return True
        return False

    def clear(self) -> None:
        """Remove, one by one, the keys that are there now."""
        for name, _ in self._raw.snapshot(sys.maxsize, True):
            self._raw.edit(name, None)


# The standard views look each key up again, and so fail on one that a peer has removed meanwhile.


class _Items(ItemsView[K, V]):
    _mapping: SharedDict[K, V]

    def __iter__(self) -> Iterator[tuple[K, V]]:
        return iter(self._mapping.copy().items())


class _Values(ValuesView[V]):
    _mapping: SharedDict[Any, V]

    def __iter__(self) -> Iterator[V]:
        return iter(self._mapping.copy().values())

    def __contains__(self, value: object) -> bool:
        return value in self._mapping.copy().values()
