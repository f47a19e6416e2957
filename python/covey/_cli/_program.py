"""Running a program in this interpreter, in the state that Python itself would give it.

runpy's public functions run it in a temporary module, which is gone before the threads, exit
handlers and pools that outlast its last line.
"""

import builtins
import contextlib
import importlib.machinery
import importlib.util
import io
import os
import pkgutil
import runpy
import sys
import types
from collections.abc import Iterator
from typing import Any

from .. import _own_imports


def _reset_main(argv: list[str], first_path: str | None) -> dict[str, Any]:
    """Empties `__main__`. `first_path` replaces the folder that `python -m` has put in sys.path."""
    sys.argv[:] = argv
    _own_imports.restore_working_folder()
    if not sys.flags.safe_path:
        sys.path[0] = sys.path[0] if first_path is None else first_path
        _own_imports.forget_shadowed(sys.path[0])
    namespace = vars(sys.modules["__main__"])
    had_annotations = "__annotations__" in namespace
    namespace.clear()
    namespace.update(vars(types.ModuleType("__main__")))
    namespace["__loader__"] = importlib.machinery.BuiltinImporter
    if had_annotations:
        namespace["__annotations__"] = {}
    namespace["__builtins__"] = builtins
    return namespace


@contextlib.contextmanager
def _own_traceback() -> Iterator[None]:
    """Leaves an uncaught exception to the interpreter, which knows what status it calls for."""
    try:
        yield
    except SystemExit:
        raise
    except BaseException as error:
        traceback = error.__traceback__
        while traceback and traceback.tb_frame.f_globals is globals():
            traceback = traceback.tb_next
        programs_hook = sys.excepthook

        def hook(kind: type[BaseException], value: BaseException, _: object) -> None:
            sys.excepthook, sys.last_traceback = programs_hook, traceback
            programs_hook(kind, value.with_traceback(traceback), traceback)

        sys.excepthook = hook
        raise


def _run_as_main(module: str, alter_argv: bool) -> None:
    """The interpreter makes this very call, for -m and for a folder."""
    with _own_traceback():
        runpy._run_module_as_main(module, alter_argv)  # type: ignore[attr-defined]


def _execute(source: bytes | str, name: str, namespace: dict[str, Any]) -> None:
    with _own_traceback():
        exec(compile(source, name, "exec", dont_inherit=True), namespace)


def run_module(arguments: list[str]) -> None:
    _reset_main(["-m", *arguments[1:]], None)
    _run_as_main(arguments[0], True)


def run_code(arguments: list[str]) -> None:
    _execute(arguments[0], "<string>", _reset_main(["-c", *arguments[1:]], ""))


def run_path(arguments: list[str]) -> None:
    """A script, a compiled one, a folder or an archive with a `__main__.py`, or `-` for stdin."""
    path = os.path.join(os.getcwd(), arguments[0] if arguments[0] != "." else "").removesuffix("/")
    if arguments[0] == "-":
        namespace = _reset_main(arguments, "")
        namespace.update(__file__="<stdin>", __cached__=None)
        _execute(sys.stdin.buffer.read(), "<stdin>", namespace)
    elif pkgutil.get_importer(path) is None:
        _run_script(path, _reset_main(arguments, os.path.dirname(os.path.realpath(path))))
    else:
        _reset_main(arguments, path)
        if sys.flags.safe_path:
            sys.path.insert(0, path)
            _own_imports.forget_shadowed(path)
        _run_as_main("__main__", False)


def _run_script(path: str, namespace: dict[str, Any]) -> None:
    try:
        with io.open_code(path) as file:
            source = file.read()
    except OSError as error:
        cause = f"[Errno {error.errno}] {error.strerror}"
        print(f"{sys.orig_argv[0]}: can't open file {path!r}: {cause}", file=sys.stderr)
        sys.exit(2)
    namespace.update(__file__=path, __cached__=None)
    if source.startswith(importlib.util.MAGIC_NUMBER):
        namespace["__loader__"] = loader = importlib.machinery.SourcelessFileLoader(
            "__main__", path
        )
        with _own_traceback():
            exec(loader.get_code("__main__") or "", namespace)
    else:
        namespace["__loader__"] = importlib.machinery.SourceFileLoader("__main__", path)
        _execute(source, path, namespace)
