"""The picklers of a pool: for its calls, and for what its workers send back."""

import contextlib
import functools
from collections.abc import Iterable
from types import ModuleType
from typing import Any

from .. import _covey
from . import _pickling
from ._definitions import PART_TYPES, Definitions, reduce_result
from ._exceptions import reduce_exception
from ._per_worker import PerWorker, SentRecipe, reduce_for_pool
from ._pickling import Dumps, LoadsOnlyOnce

_covey.own_reducers.update(dict.fromkeys(PART_TYPES))


class CallPickler(Definitions):
    """Pickles calls for the workers of one pool."""

    sees_all = False  # whether reduce_any() must get every instance
    is_local = True  # whether the pickle is loaded at once and on this machine

    def __init__(self) -> None:
        super().__init__()
        self.programs_dumps = _pickling.programs_dumps() if self.is_local else None
        self.recipes: dict[int, SentRecipe] = {}

    def dumps(self) -> _covey.Pickler:
        return _covey.Pickler(self.reduce_any, self.main_names, self.sees_all, self.programs_dumps)

    def dumps_repeatable(self) -> _covey.Pickler:
        """It fails for a value that could be unpickled only once."""
        return _covey.Pickler(self._reduce_repeatable, self.main_names, self.sees_all)

    def dumps_initializer(self, function: object, args: Iterable[Any]) -> tuple[bytes, bool]:
        """Also tells whether the pickle may not be reused."""
        is_single_use = False

        def reduce(each: Any) -> Any:
            nonlocal is_single_use
            is_single_use |= _pickling.hands_over(each)
            return self.reduce_any(each)

        return _pickling.dumps_with(reduce, (function, args)), is_single_use

    def reduce_instance(self, value: Any) -> Any:
        if type(value) is PerWorker:
            return reduce_for_pool(value, self.recipes, self.dumps_repeatable)
        if not self.is_local and _pickling.is_of_torch(value):
            return NotImplemented
        return _pickling.reduce_instance(value, by_reference=True)

    def reduce_any(self, value: Any) -> Any:
        is_code = callable(value) or type(value) in PART_TYPES or isinstance(value, ModuleType)
        reduced = self.reduce(value) if is_code else NotImplemented
        return self.reduce_instance(value) if reduced is NotImplemented else reduced

    def _reduce_repeatable(self, value: Any) -> Any:
        if _pickling.hands_over(value) and (self.is_local or not _pickling.is_of_torch(value)):
            raise LoadsOnlyOnce(f"a {type(value).__name__} can be unpickled only once")
        return self.reduce_any(value)


def _reduce_outcome(value: Any, is_local: bool) -> Any:
    reduced = reduce_result(value)
    if reduced is NotImplemented and (is_local or not _pickling.is_of_torch(value)):
        return _pickling.reduce_instance(value, by_reference=False)
    return reduced


def result_dumps(is_local: bool) -> Dumps:
    """For a worker. It `is_local` if its owner is on the same machine."""
    own = _covey.Pickler(functools.partial(_reduce_outcome, is_local=is_local))
    return (is_local and _pickling.programs_dumps()) or own


def dumps_exception(error: object, is_local: bool = False) -> bytes:
    """An attribute that will not pickle, such as an HTTPError's socket, arrives as None."""
    reduce = functools.partial(_reduce_outcome, is_local=is_local)
    try:
        return _pickling.dumps_with(reduce, error)
    except Exception:
        for dumps in _pickling.programs_dumps(), functools.partial(_dumps_what_will_pickle, reduce):
            with contextlib.suppress(Exception):
                if dumps:
                    return dumps(error)
        raise


def _dumps_what_will_pickle(reduce_outcome: _pickling.Reducer, error: object) -> bytes:
    def will_pickle(_name: str, value: object) -> bool:
        try:
            _pickling.dumps_with(reduce_outcome, value)
        except Exception:
            return isinstance(value, BaseException)  # that gets the same treatment
        return True

    def reduce(value: Any) -> Any:
        is_exception = isinstance(value, BaseException)
        return reduce_exception(value, will_pickle) if is_exception else reduce_outcome(value)

    return _pickling.dumps_with(reduce, error)
