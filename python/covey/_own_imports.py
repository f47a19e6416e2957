"""Keeping covey's own imports apart from the program's.

This runs before any of them, so it imports only what is built into the interpreter.
"""

import sys

# Under `python -m covey`: the working folder, which Python has put first in sys.path.
_working_folder: str | None = None


class Eagerly:
    """Suspends `-X lazy_imports=all`.

    covey's modules register handlers for forks and for the exit as they are imported, and their
    code runs inside import hooks and forked children, where a late import fails or deadlocks.
    """

    def __enter__(self) -> None:
        if sys.version_info >= (3, 15):
            self._mode = sys.get_lazy_imports()
            sys.set_lazy_imports("normal")

    def __exit__(self, *_: object) -> None:
        if sys.version_info >= (3, 15):
            sys.set_lazy_imports(self._mode)


def demote_working_folder() -> None:
    """Under `python -m covey`, a `json.py` there must not stand in for the module that covey needs.

    The folder stays in the path, last, because covey's dependencies may be installed in it.
    """
    global _working_folder
    if getattr(sys, "argv", [])[:1] == ["-m"] and not sys.flags.safe_path:  # Python looks for it
        module = sys.orig_argv[-len(sys.argv)]
        if (module.partition("m")[2] if module.startswith("-") else module) == "covey":
            _working_folder = sys.path.pop(0)
            sys.path.append(_working_folder)


def restore_working_folder() -> None:
    if _working_folder is not None:
        del sys.path[-1 - sys.path[::-1].index(_working_folder)]
        sys.path.insert(0, _working_folder)


def forget_shadowed(folder: str) -> None:
    """Lets a program import its modules in `folder`, where covey has loaded others of those names.

    What Python loads as it starts, up to the end of `site`, comes first for any program.
    """
    from importlib.machinery import PathFinder

    names = list(sys.modules)
    for name in names[names.index("site" if "site" in names else "__main__") + 1 :]:
        loaded = None if "." in name else getattr(sys.modules.get(name), "__spec__", None)
        if name == "covey" or not (loaded and loaded.has_location):
            continue
        own = PathFinder.find_spec(name, [folder])
        if own and own.has_location and own.origin != loaded.origin:
            for each in names:
                if each.partition(".")[0] == name:
                    del sys.modules[each]
