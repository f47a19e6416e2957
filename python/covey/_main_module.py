"""Which functions and classes of `__main__` a pool's workers have too.

The same question arises for a module that was still being imported when they were forked.
"""

import ast
import functools
import multiprocessing.process
import os
import sys
import types
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from . import _imports
from ._inspection import attributes_of, functions_in

_DEFINITION = ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef


class InheritedNames:
    """Made when a pool starts its first worker."""

    def __init__(self, forks: bool, runs_script: bool = True) -> None:
        main = sys.modules["__main__"]
        self._snapshot: dict[str, object] | None = None
        self._path: str | None = getattr(main, "__file__", None)
        module_name = getattr(getattr(main, "__spec__", None), "name", None)
        self.unfinished: dict[str, dict[str, object]] = {}  # by module: what it had at the fork
        if forks:
            self._snapshot = _callables_of("__main__")
            self.unfinished = {name: _callables_of(name) for name in _imports.under_way()}
        elif not runs_script or not _is_run_again(module_name, self._path):
            self._snapshot = {}

    def add(self, definitions: dict[str, object]) -> None:
        """For workers that do not run the script, and have been sent these instead."""
        if self._snapshot is not None:
            self._snapshot.update(definitions)

    def includes(self, name: str, value: object) -> bool:
        """Whether a worker finds, under `name`, what is `value` here."""
        if self._snapshot is not None:
            return self._snapshot.get(name) is value
        script = _read_script(self._path) if self._path else None
        if script is None:
            return True  # it runs from an archive or from bytecode
        if name in script.only_guarded:
            return False
        code = _code_of(value)
        if name not in script.definitions or code is None:
            return name not in script.guarded or code is not None
        if code.co_filename.startswith("<"):
            return False
        if os.path.basename(code.co_filename) != os.path.basename(self._path or ""):
            return True
        return any(code.co_firstlineno in lines for lines in script.definitions[name])


def _callables_of(module: str) -> dict[str, object]:
    attributes = attributes_of(sys.modules.get(module)).copy()
    return {name: value for name, value in attributes.items() if callable(value)}


def _is_run_again(module_name: str | None, path: str | None) -> bool:
    if module_name is not None:
        return module_name.rpartition(".")[2] != "__main__"
    return path is not None and Path(path).stem != "ipython" and is_script_file(path)


def is_script_file(path: str) -> bool:
    """One that came from a pipe, or has been deleted, cannot run again. A frozen one needs none."""
    folder = multiprocessing.process.ORIGINAL_DIR or ""  # type: ignore[attr-defined]
    return getattr(sys, "frozen", False) or os.path.isfile(os.path.join(folder, path))


def _code_of(value: object) -> types.CodeType | None:
    """Some code from the body of its definition."""
    if not isinstance(value, type):
        name = getattr(value, "__qualname__", None)
        codes = (function.__code__ for function in functions_in(value))
        return next((code for code in codes if code.co_qualname == name), None)
    for member in vars(value).values():
        for code in (function.__code__ for function in functions_in(member, depth=1)):
            is_generated = code.co_filename.startswith("<")
            if code.co_qualname.startswith(value.__qualname__ + ".") and not is_generated:
                return code
    return None


class _Script(NamedTuple):
    guarded: set[str]  # the names that it binds under `if __name__ == "__main__"`
    only_guarded: set[str]
    definitions: dict[str, list[range]]  # the lines of each that a worker may be left with


@functools.cache
def _read_script(path: str) -> _Script | None:
    try:
        tree = ast.parse(Path(path).read_bytes())
    except (OSError, SyntaxError, ValueError):
        return None
    guarded: set[str] = set()
    unguarded: set[str] = set()
    definitions: dict[str, list[range]] = {}
    for statement in tree.body:
        run_by_workers = [statement]
        if isinstance(statement, ast.If) and _is_guard(statement.test):
            guarded.update(name for name, _ in _bindings(statement.body))
            run_by_workers = statement.orelse
        for name, node in _bindings(run_by_workers):
            unguarded.add(name)
            if isinstance(node, _DEFINITION):
                first = min(part.lineno for part in [node, *node.decorator_list])
                earlier = [] if node is statement else definitions.get(name, [])
                definitions[name] = [*earlier, range(first, (node.end_lineno or first) + 1)]
    return _Script(guarded, guarded - unguarded, definitions)


def _is_guard(test: ast.expr) -> bool:
    return ast.unparse(test) in ("__name__ == '__main__'", "'__main__' == __name__")


def _bindings(nodes: list[ast.stmt] | list[ast.AST]) -> Iterator[tuple[str, ast.AST]]:
    for node in nodes:
        if isinstance(node, _DEFINITION):
            yield node.name, node
        elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
            yield node.id, node
        else:
            yield from _bindings(list(ast.iter_child_nodes(node)))
