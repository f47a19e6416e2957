"""What a map's results depend on besides its items: code, bound arguments and globals."""

import builtins
import types
from collections.abc import Iterator
from typing import Any, TypeAlias

from .._serialize._inspection import Variable, attributes_of, module_name, origin_of, variables_of
from . import _definitions
from ._digests import Digester, NoDigest

# A digest in hexadecimal for each part. Its name is a phrase for messages.
Fingerprint: TypeAlias = dict[str, str]


class Survey:
    """Follows functions, classes and modules to all the program's code and globals that they reach.

    Its methods raise NoDigest if one of those cannot be compared.
    """

    def __init__(self) -> None:
        self._met: dict[int, Any] = {}  # by id()
        self._variables: set[tuple[int, str]] = set()
        self.unread: list[Any] = []

    def meet(self, definition: Any) -> None:
        if id(definition) not in self._met:
            # A closure may be one of millions, and hold much. Its code decides what it names.
            if issubclass(type(definition), types.ModuleType) or _definitions.name_of(definition):
                self._met[id(definition)] = definition
            self.unread.append(definition)

    def start(self, function: Any, worker_setup: Any) -> Fingerprint:
        setup = "the pool's initializer, with its arguments"
        return {
            "the function, with its bound arguments": Digester(self.meet).digest(function).hex(),
            setup: self._digest(setup, worker_setup),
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
                    digests.setdefault(name, set()).add(self._digest(name, content))
        # Namespaces that exec() was given may have one name.
        return {name: "".join(sorted(each)) for name, each in digests.items()}

    def _digest(self, name: str, value: Any) -> str:
        try:
            return Digester(self.meet, is_lenient=True).digest(value).hex()
        except NoDigest as error:
            raise NoDigest(f"{name} cannot be read: {error}") from error.__cause__

    def _parts_of(self, definition: Any) -> Iterator[tuple[str, Any]]:
        name = _definitions.name_of(definition)
        if name and (content := _definitions.content_of_named(definition)):
            yield f"the code of {name}", content
        for variable in _variables_of(definition):
            if variable.key in self._variables or variable.name.endswith("__"):
                continue
            self._variables.add(variable.key)
            is_bound = variable.name in variable.namespace or hasattr(builtins, variable.name)
            if is_bound and _definitions.is_programs(variable.module):
                yield f"the global {variable.module}.{variable.name}", _content_of(variable)


def _variables_of(definition: Any) -> list[Variable]:
    """Those that a function of the program names, or all those of a module that is held as data."""
    is_function = type(definition) is types.FunctionType
    if not (is_function or issubclass(type(definition), types.ModuleType)):
        return []
    namespace = definition.__globals__ if is_function else attributes_of(definition)
    if not _definitions.is_programs(namespace.get("__name__")):
        return []
    if is_function:
        return variables_of(definition, _definitions.is_programs)
    return [Variable(namespace, *each) for each in namespace.copy().items()]


def _content_of(variable: Variable) -> object:
    if variable.name not in variable.namespace:  # an edit may define a global of that name
        return "built-in", variable.name
    if issubclass(
        type(variable.value), types.ModuleType
    ):  # only the attributes that are named count
        return "module", module_name(attributes_of(variable.value).get("__name__"))
    origin = origin_of(variable)  # such as os.environ, or random's hidden generator
    return origin if origin and not _definitions.is_programs(origin[0]) else variable.value
