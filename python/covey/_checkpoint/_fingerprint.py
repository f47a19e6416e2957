"""What a map's results depend on besides its items: code, bound arguments and globals."""

import types
from collections.abc import Iterator
from typing import Any, TypeAlias

from .._serialize._inspection import origin_of, variables_of
from . import _definitions
from ._digests import Digester, NoDigest

# A digest in hexadecimal for each part. Its name is a phrase for messages.
Fingerprint: TypeAlias = dict[str, str]


class Survey:
    """Follows functions and classes to all the code and globals of the program that they reach."""

    def __init__(self) -> None:
        self._met: dict[int, Any] = {}  # by id()
        self._variables: set[tuple[int, str]] = set()
        self.unread: list[Any] = []

    def meet(self, definition: Any) -> None:
        if id(definition) not in self._met:
            # A closure may be one of millions, and hold much. Its code decides what it names.
            if _definitions.name_of(definition):
                self._met[id(definition)] = definition
            self.unread.append(definition)

    def start(self, function: Any, worker_setup: Any) -> Fingerprint:
        """Raises NoDigest if the function holds something that cannot be compared."""
        return {
            "the function, with its bound arguments": Digester(self.meet).digest(function).hex(),
            "the pool's initializer, with its arguments": self._digest(worker_setup),
            **self.read_on(),
        }

    def read_on(self) -> Fingerprint:
        """The parts that those lead to which have been met since the last call."""
        digests: dict[str, set[str]] = {}
        read: dict[int, Any] = {}
        while self.unread:
            definition = self.unread.pop()
            if id(definition) not in read:
                read[id(definition)] = definition
                for name, content in self._parts_of(definition):
                    digests.setdefault(name, set()).add(self._digest(content))
        # Namespaces that exec() was given may have one name.
        return {name: "".join(sorted(each)) for name, each in digests.items()}

    def _digest(self, value: Any) -> str:
        try:
            return Digester(self.meet, is_lenient=True).digest(value).hex()
        except NoDigest:
            return ""

    def _parts_of(self, definition: Any) -> Iterator[tuple[str, Any]]:
        name = _definitions.name_of(definition)
        if name and (content := _definitions.content_of_named(definition)):
            yield f"the code of {name}", content
        if type(definition) is not types.FunctionType or not _definitions.is_programs(
            definition.__globals__.get("__name__")
        ):
            return
        for variable in variables_of(definition, _definitions.is_programs):
            if variable.key in self._variables or variable.name not in variable.namespace:
                continue
            self._variables.add(variable.key)
            if _definitions.is_programs(variable.module) and not variable.name.endswith("__"):
                origin = origin_of(variable)  # such as os.environ, or random's hidden generator
                is_librarys = origin and not _definitions.is_programs(origin[0])
                value = origin if is_librarys else variable.value
                yield f"the global {variable.module}.{variable.name}", value
