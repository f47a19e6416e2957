"""Which functions and classes of `__main__` a pool's workers have too."""

import ast
import functools
import sys
import types
from pathlib import Path


class InheritedNames:
    """Made when a pool starts its first worker."""

    def __init__(self, forks: bool) -> None:
        self._snapshot: dict[str, object] | None = None
        if forks:
            self._snapshot = {
                name: value
                for name, value in vars(sys.modules["__main__"]).copy().items()
                if issubclass(type(value), type | types.FunctionType)
            }

    def includes(self, name: str, value: object) -> bool:
        """Whether a worker finds, under `name`, what is `value` here."""
        if self._snapshot is not None:
            return self._snapshot.get(name) is value
        main = sys.modules["__main__"]
        path = getattr(main, "__file__", None)
        module_name = getattr(getattr(main, "__spec__", None), "name", None)
        if module_name is not None and module_name.rpartition(".")[2] == "__main__":
            return False  # multiprocessing does not run a package's __main__ again
        if path is None:
            return module_name is not None
        return Path(path).stem != "ipython" and name not in _defined_under_guard(path)


@functools.cache
def _defined_under_guard(path: str) -> frozenset[str]:
    """The names that a script defines only under `if __name__ == "__main__"`."""
    try:
        script = ast.parse(Path(path).read_bytes())
    except (OSError, SyntaxError, ValueError):
        return frozenset()  # it runs from an archive or from bytecode
    guarded: set[str] = set()
    unguarded: set[str] = set()
    for statement in script.body:
        if isinstance(statement, ast.If) and _is_guard(statement.test):
            guarded |= _definitions(statement.body)
            unguarded |= _definitions(statement.orelse)
        else:
            unguarded |= _definitions([statement])
    return frozenset(guarded - unguarded)


def _is_guard(test: ast.expr) -> bool:
    return ast.unparse(test) in ("__name__ == '__main__'", "'__main__' == __name__")


def _definitions(nodes: list[ast.stmt] | list[ast.AST]) -> set[str]:
    names = set()
    for node in nodes:
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
            names.add(node.name)
        elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
            names.add(node.id)
        else:
            names |= _definitions(list(ast.iter_child_nodes(node)))
    return names
