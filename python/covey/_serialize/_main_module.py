"""Which of the owner's definitions a pool's workers have too.

They have all of a module, unless it is `__main__`, was half imported at the fork, or has been
reloaded since they started.
"""

import ast
import functools
import inspect
import multiprocessing.process
import os
import sys
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType
from typing import Any

from . import _imports
from ._inspection import Namespace, attributes_of, is_definition, parse

_DEFINITION = ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef
_globals_of = vars(ModuleType)["__dict__"].__get__  # as attributes_of(), but quick for thousands


class InheritedNames:
    """Made when a pool starts its first worker."""

    def __init__(self, forks: bool, runs_script: bool = True) -> None:
        main = attributes_of(sys.modules["__main__"])
        path, module = main.get("__file__"), getattr(main.get("__spec__"), "name", None)
        runs_script = runs_script and not forks and _is_run_again(module, path)
        self._script = path if runs_script else None
        self._specs: dict[str, object] = {}
        self.reloaded: set[str] = set()
        self.partial: dict[str, Namespace] = {"__main__": {}}  # by module: what workers have of it
        for name in ["__main__", *_imports.under_way()] if forks else ["__main__"] * runs_script:
            self.add(attributes_of(sys.modules.get(name)).copy(), name)

    def add(self, variables: Namespace, module: str = "__main__") -> None:
        """It keeps only the names of data, which the program may want to free."""
        self.partial.setdefault(module, {}).update(
            {name: value if is_definition(value) else None for name, value in variables.items()}
        )

    def includes(self, module: str, name: str, definition: Any = None) -> bool:
        """Whether a worker has that variable, and in it the definition if one is given."""
        had = self.partial.get(module)
        if had is None or module in self.reloaded:
            return module not in self.reloaded
        if name not in had or (definition is not None and had[name] is not definition):
            return False
        return module != "__main__" or _script_binds(self._script, name, definition)

    def find_doubtful_modules(self) -> set[str]:
        """Those of which workers may lack something, and those that have imported from one."""
        loaded = sys.modules.copy().items()
        modules = {name: _globals_of(m) for name, m in loaded if issubclass(type(m), ModuleType)}
        for name, namespace in modules.items():
            spec = namespace.get("__spec__")  # a reload replaces it
            if spec is not None and self._specs.setdefault(name, spec) is not spec:
                self.reloaded.add(name)
        self.reloaded -= {"__main__", "__mp_main__", *sys.stdlib_module_names}
        doubtful, new = set(self.partial), set(self.reloaded)
        while new:
            doubtful |= new
            new = {n for n in modules.keys() - doubtful if new & set(_sources_of(modules[n]))}
        return doubtful


def _sources_of(namespace: Namespace) -> Iterator[object]:
    for value in list(namespace.values()):
        if issubclass(type(value), ModuleType):
            yield attributes_of(value).get("__name__")
        elif is_definition(value):
            yield str(getattr(value, "__module__", None))


def _is_run_again(module_name: str | None, path: str | None) -> bool:
    if module_name is not None:
        return module_name.rpartition(".")[2] != "__main__"
    return path is not None and Path(path).stem != "ipython" and is_script_file(path)


def is_script_file(path: str) -> bool:
    """One that came from a pipe, or has been deleted, cannot run again. A frozen one needs none."""
    folder = multiprocessing.process.ORIGINAL_DIR or ""  # type: ignore[attr-defined]
    return getattr(sys, "frozen", False) or os.path.isfile(os.path.join(folder, path))


def _script_binds(path: str | None, name: str, value: Any) -> bool:
    """Whether the script binds the name outside its guard, and to the definition, if given."""
    outside, inside = _read_script(path)
    if name not in outside:
        return name not in inside
    if value is None:
        return True
    members = vars(value).values() if isinstance(value, type) else [value]
    codes = [getattr(inspect.unwrap(each), "__code__", None) for each in members if callable(each)]
    lines = [c.co_firstlineno for c in codes if c and c.co_qualname.partition(".")[0] == name]
    if not lines:
        return name not in inside
    return any(lines[0] in each for each in outside[name])


@functools.cache
def _read_script(path: str | None) -> tuple[dict[str, list[range]], set[str]]:
    """The lines that bind each name when a worker runs it, and the names bound otherwise."""
    tree = parse(path) or ast.Module([], [])
    outside: dict[str, list[range]] = {}
    inside = {name for n in ast.walk(tree) if isinstance(n, ast.Global) for name in n.names}
    for statement in tree.body:
        run_by_workers = [statement]
        if isinstance(statement, ast.If) and _is_guard(statement.test):
            inside.update(name for name, _ in _bindings(statement.body))
            run_by_workers = statement.orelse
        for name, node in _bindings(run_by_workers):
            first = min(part.lineno for part in [node, *getattr(node, "decorator_list", ())])
            earlier = [] if node is statement else outside.get(name, [])  # it may be conditional
            outside[name] = [*earlier, range(first, node.end_lineno + 1)]
    return outside, inside


def _is_guard(test: ast.expr) -> bool:
    return ast.unparse(test) in ("__name__ == '__main__'", "'__main__' == __name__")


def _bindings(nodes: list[ast.stmt] | list[ast.AST]) -> Iterator[tuple[str, Any]]:
    for node in nodes:
        if isinstance(node, _DEFINITION):
            yield node.name, node
        elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
            yield node.id, node
        elif isinstance(node, ast.alias):
            yield node.asname or node.name.partition(".")[0], node
        else:
            yield from _bindings(list(ast.iter_child_nodes(node)))
