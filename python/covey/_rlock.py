"""A lock that a signal handler's exception, such as Ctrl-C's, cannot leave held."""

import _thread


class RLock(_thread.RLock):  # type: ignore[misc]
    """Python 3.14 runs handlers after a built-in __enter__(), before `with` guards the block.

    It does not after one written in Python. __exit__() must stay built in, since handlers do run
    at the start of a Python function.
    """

    __slots__ = ()

    def __enter__(self) -> bool:  # type: ignore[override]
        (is_held,) = map(self.acquire, (True,))  # no handler runs after this call, as it is map's
        return is_held
