"""python -m covey: run a program with covey's pools in the place of the standard ones."""

from ._command import main

if __name__ == "__main__":
    main()
