"""The digest of a value's content, which is the same in any process and under any hash seed.

A pickle will not do: its bytes depend on the order of sets, and on which equal parts are one
object. Here a number or string is written out, and any other value stands for the SHA-256 of its
parts. Stored keys are made this way, so a change to any byte here needs a new format.
"""

import copyreg
import enum
import functools
import hashlib
import itertools
import multiprocessing.managers
import pathlib
import pickle
import struct
import sys
import threading
import types
import weakref
from collections.abc import Callable
from typing import Any, TypeAlias

from .. import _covey
from .._serialize import _arrays, _pickling
from .._serialize._inspection import attributes_of, module_name
from .._serialize._per_worker import PerWorker
from .._serialize._shares import Shared
from . import _definitions, _pandas

_DOUBLE = struct.Struct(">cd")
_LOCKS = type(threading.Lock()), type(threading.RLock())
_PREVIEW_DEPTH = 3
_MOST_CLASSES = 256  # whose digests are kept
_PICKLE_PROTOCOL = 4  # the last under which objects give bytes, and not views of their memory


def _encode_text(text: str) -> bytes:
    data = text.encode("utf-8", "surrogatepass")
    return b"s%d:%b" % (len(data), data)


_ATOMS: dict[type, Callable[[Any], bytes]] = {
    type(None): lambda _: b"N",
    bool: lambda value: b"T" if value else b"F",
    int: b"i%x;".__mod__,
    float: functools.partial(_DOUBLE.pack, b"f"),
    str: _encode_text,
}

# The object of a share never changes, so it is read once. Its definitions go with the encoding.
_shares: weakref.WeakKeyDictionary[Shared, tuple[bytes, list[Any]]] = weakref.WeakKeyDictionary()

# Classes that cannot be imported, each with its digest, by id(). Many items may have the same.
Classes: TypeAlias = dict[int, tuple[type, bytes]]


class NoDigest(Exception):
    """The value's content cannot be told."""


def digest_of_arguments(
    arguments: tuple[Any, ...], meet: Callable[[Any], object], classes: Classes
) -> bytes:
    """As Digester(meet).digest(arguments), but quick for numbers and strings."""
    try:
        parts = b"".join([_ATOMS[type(each)](each) for each in arguments])
    except KeyError:
        pass
    else:
        return hashlib.sha256(b"tuple:" + parts).digest()
    return Digester(meet, classes=classes).digest(arguments)


class Digester:
    """Reads one value. `meet` is given each function, class and module in it, to check its code.

    If it `is_lenient`, what cannot be pickled counts by its type. Otherwise that raises NoDigest.
    """

    def __init__(
        self,
        meet: Callable[[Any], object],
        is_lenient: bool = False,
        classes: Classes | None = None,
    ) -> None:
        self._meet = meet
        self._is_lenient = is_lenient
        self._classes = {} if classes is None else classes
        self._gaps = 0  # objects that have counted by their type

        # All by id(). The objects are kept, so that no id is used twice.
        self._objects: list[Any] = []
        self._encodings: dict[int, bytes | None] = {}  # None while its parts are being read
        self._labels: dict[int, int] = {}  # of those to which one of their parts refers back
        self._in_cycles: set[int] = set()  # those whose encoding depends on a label
        self._label_uses = 0

    def digest(self, value: Any) -> bytes:
        try:
            encoding = self._encode(value)
        except RecursionError:
            raise NoDigest("it is nested too deeply") from None
        return hashlib.sha256(encoding).digest() if type(value) in _ATOMS else encoding[1:]

    def _encode(self, value: Any) -> bytes:
        if encode_atom := _ATOMS.get(type(value)):
            return encode_atom(value)
        identity = id(value)
        if identity in self._encodings:
            encoding = self._encodings[identity]
            self._label_uses += encoding is None or identity in self._in_cycles
            return encoding or b"^%d;" % self._labels.setdefault(identity, len(self._labels))
        if type(value) is Shared:
            return self._encode_share(value)
        self._objects.append(value)
        self._encodings[identity] = None
        label_uses = self._label_uses
        tag, content = self._describe(value)
        sha256 = hashlib.sha256(tag + b":")
        sha256.update(content)
        encoding = b"#" + sha256.digest()
        if identity in self._labels:
            encoding = b"#" + hashlib.sha256(b"%d=%b" % (self._labels[identity], encoding)).digest()
        if self._label_uses != label_uses:
            self._in_cycles.add(identity)
        self._encodings[identity] = encoding
        return encoding

    def _encode_share(self, handle: Shared) -> bytes:
        if (known := _shares.get(handle)) is None:
            definitions: list[Any] = []
            _, (value,) = handle.__reduce__()
            known = _shares[handle] = Digester(definitions.append)._encode(value), definitions
        for definition in known[1]:
            self._meet(definition)
        return known[0]

    def _join(self, *parts: Any) -> bytes:
        return b"".join(map(self._encode, parts))

    def _describe(self, value: Any) -> tuple[bytes, Any]:
        """Gives the kind of value that it is, and the bytes of its content."""
        kind = type(value)
        if kind is tuple or kind is list:
            return kind.__name__.encode(), b"".join(map(self._encode, value))
        if kind is dict or kind is types.MappingProxyType:
            return kind.__name__.encode(), self._join_pairs(value.items())
        if kind is bytes or kind is bytearray:
            return kind.__name__.encode(), value
        if kind is PerWorker:
            return b"per_worker", self._join(*value._recipe)
        if issubclass(kind, set | frozenset):
            return b"set", self._join(kind, attributes_of(value)) + self._join_members(value)
        if issubclass(kind, types.ModuleType):
            return self._describe_module(value)
        if name := _definitions.name_of(value):
            self._meet(value)
            return b"name", self._join(name)
        if issubclass(kind, type) and not self._is_lenient:
            return b"class", self._digest_of_class(value)
        if kind is types.FunctionType:
            self._meet(value)
        if (parts := _definitions.parts_of(value)) is not None:
            return b"definition", self._join(*parts)
        if _is_plain_array(value):
            return self._describe_array(value)
        if _is_dense_tensor(value):
            return self._describe_tensor(value)
        if (parts := _pandas.parts_of(value)) is not None:
            return b"pandas", self._join(*parts)
        return self._describe_object(value)

    def _describe_module(self, module: types.ModuleType) -> tuple[bytes, Any]:
        """Files that were loaded by their paths may all have one name, so their content counts."""
        name = str(attributes_of(module).get("__name__"))
        if sys.modules.get(name) is not module and _definitions.is_programs(name):
            return b"module", self._join(name, _definitions.members_of(module))
        self._meet(module)
        return b"module", self._join(module_name(name))

    def _digest_of_class(self, kind: type) -> bytes:
        if (known := self._classes.get(id(kind))) is None:
            if len(self._classes) == _MOST_CLASSES:
                self._classes.clear()
            digest = Digester(self._meet, is_lenient=True).digest(kind)
            known = self._classes[id(kind)] = kind, digest
        return known[1]

    def _join_pairs(self, pairs: Any) -> bytes:
        """In their order, on which a result may depend, as with the columns of a table."""
        return self._join(*itertools.chain.from_iterable(pairs))

    def _preview(self, value: Any) -> bytes:
        return (self if type(value) in _ATOMS else _Previewer(_PREVIEW_DEPTH))._encode(value)

    def _join_members(self, members: Any) -> bytes:
        """Labels are numbered as they come, so a set is read in the order of its previews."""
        label_uses = self._label_uses
        previews = sorted(
            [(self._preview(each), each) for each in members], key=lambda pair: pair[0]
        )
        encodings = sorted([self._encode(each) for _, each in previews])
        if self._label_uses != label_uses and len(dict(previews)) < len(previews):
            raise NoDigest("it has a set whose members look alike, and lead to a cycle")
        return b"".join(encodings)

    def _describe_array(self, array: Any) -> tuple[bytes, Any]:
        """Neither the layout counts, nor padding, which holds whatever was in memory."""
        numpy = sys.modules["numpy"]
        kind: Any = type(array)
        attributes = {} if issubclass(kind, numpy.memmap) else attributes_of(array)
        if kind in (numpy.ndarray, numpy.memmap):
            kind = "array"
        elif kind is array.dtype.type:  # NumPy's versions give these different names
            kind = "scalar"
        head = self._join(kind, attributes, str(array.dtype), array.shape)
        array = numpy.asarray(array)
        if array.dtype.names is not None:
            return b"array", head + self._join(*[array[name] for name in array.dtype.names])
        if array.dtype.hasobject or array.dtype.kind not in "biufcmMSUV":
            return b"array", head + self._join(array.tolist())
        if array.dtype.char in "gG":
            array = array.astype(str)
        data = numpy.ascontiguousarray(array).reshape(-1).view("u1") if array.nbytes else b""
        return b"array", head + hashlib.sha256(data).digest()

    def _describe_tensor(self, tensor: Any) -> tuple[bytes, Any]:
        """Its pickle has an address, and all of the storage of which it may be one row."""
        elements = tensor.detach().cpu().resolve_conj().resolve_neg().flatten()
        dense = elements.new_empty(elements.shape).copy_(elements)
        data = dense.view(sys.modules["torch"].uint8).numpy()
        head = type(tensor), str(tensor.dtype), tuple(tensor.shape), tensor.requires_grad
        return b"tensor", self._join(*head, attributes_of(tensor), data)

    def _describe_object(self, value: Any) -> tuple[bytes, Any]:
        kind = type(value)
        if issubclass(kind, pathlib.PurePath) and kind.__module__.startswith("pathlib"):
            return b"path", self._join(kind.__name__, str(value))
        if issubclass(kind, enum.Enum):
            return b"enum", self._join(kind, value._value_)
        if kind is memoryview:
            return b"view", self._join(value.format, value.shape, value.tobytes())
        try:
            reduced = _reduce(value)
        except (RecursionError, MemoryError):  # these say nothing about the value
            raise
        except Exception as error:
            if not (self._is_lenient or kind in _LOCKS):
                raise NoDigest(f"its {kind.__qualname__} cannot be compared: {error}") from error
            self._gaps += 1
            return b"opaque", self._join(kind)
        if isinstance(reduced, str):
            wrapped = attributes_of(value).get("__wrapped__")
            return b"global", self._join(kind, getattr(value, "__module__", None), reduced, wrapped)
        gaps = self._gaps
        maker, arguments, state, items, pairs = (*reduced, None, None, None)[:5]
        content = self._join(kind, maker, arguments, state, list(items or ()))
        content += self._join_pairs(pairs or ())
        # A library's object around a file or a socket, such as a progress bar, is new in each run.
        if self._is_lenient and self._gaps != gaps and _definitions.is_installed(kind.__module__):
            return b"opaque", self._join(kind)
        return b"object", content


class _Previewer(Digester):
    """Reads only so many levels of a value, and so needs no labels."""

    def __init__(self, depth: int) -> None:
        super().__init__(id, is_lenient=True)
        self._depth = depth

    def _preview(self, value: Any) -> bytes:
        return b""

    def _encode(self, value: Any) -> bytes:
        if encode_atom := _ATOMS.get(type(value)):
            return encode_atom(value)
        if self._depth == 0 or type(value) is Shared:
            return b"?"
        self._depth -= 1
        tag, content = self._describe(value)
        self._depth += 1
        return b"#" + hashlib.sha256(b"%b:%b" % (tag, content)).digest()


def _is_plain_array(value: Any) -> bool:
    """Whether it is one of NumPy's scalars, or an array that adds nothing to their pickle."""
    if not (numpy := sys.modules.get("numpy")):
        return False
    if _arrays.is_array(kind := type(value)):
        return _arrays.pickles_as_base(kind, numpy.ndarray)
    return issubclass(kind, numpy.generic)


def _is_dense_tensor(value: Any) -> bool:
    torch: Any = sys.modules.get("torch")
    return (
        issubclass(type(value), getattr(torch, "Tensor", ()))
        and value.layout == torch.strided
        and not (value.is_quantized or value.is_meta or value.is_nested)
    )


def _reduce(value: Any) -> Any:
    """What pickle would rebuild it from."""
    kind = type(value)
    is_coveys = str(kind.__module__).partition(".")[0] == "covey" and not isinstance(
        value, Exception
    )
    is_handed_over = kind in _covey.forking_reducers and not _pickling.is_of_torch(value)
    if (
        is_coveys
        or (is_handed_over and not callable(value))
        or isinstance(value, multiprocessing.managers.BaseProxy)
    ):
        raise pickle.PicklingError("it refers to something that lasts only as long as this run")
    reducer = copyreg.dispatch_table.get(kind)
    return reducer(value) if reducer else value.__reduce_ex__(_PICKLE_PROTOCOL)
