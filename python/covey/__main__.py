"""python -m covey: run a program with covey's pools in the place of the standard ones."""

from . import _own_imports

with _own_imports.Eagerly():
    from ._cli._command import main

if __name__ == "__main__":
    main()
