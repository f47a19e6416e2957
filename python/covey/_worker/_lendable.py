"""A value that a pool's threads need, and that may refer to the executor.

An initializer is often a method of the object that holds the executor. If the threads held it, the
executor would never be collected, and its workers would never leave. So the executor holds it. The
work that a collected executor has left may still need a new worker, so the value then comes back.
"""

import functools
import operator
import time
import weakref
from typing import Generic, TypeVar

T = TypeVar("T")


class _Loan(Generic[T]):
    # A finalizer that ran Python code could swallow a Ctrl-C.
    __del__ = property(operator.attrgetter("_give_back"))

    def __init__(self, home: list[T]) -> None:
        self.value = home[0]
        self._give_back = functools.partial(home.append, self.value)


class Lendable(Generic[T]):
    def __init__(self, value: T) -> None:
        self._home = [value]  # empty while the value is lent
        self._loan: weakref.ref[_Loan[T]] | None = None

    def lend(self) -> object:
        """Gives the only reference to the value, until what it gives is collected."""
        loan = _Loan(self._home)
        self._loan = weakref.ref(loan)
        self._home.clear()
        return loan

    def get(self) -> T:
        while not (at_home := self._home.copy()):
            if self._loan and (loan := self._loan()):
                return loan.value
            time.sleep(0.001)  # the collector has cleared the reference, and not yet finalized
        return at_home[0]
