"""Progress bars for the maps."""

from collections.abc import Iterable, Iterator, Sized
from typing import Any


def length_of(*iterables: Iterable[Any]) -> int | None:
    """That of the shortest one that has a length."""
    return min((len(each) for each in iterables if isinstance(each, Sized)), default=None)


def new_bar(total: int | None) -> Any:
    from tqdm.auto import tqdm

    return tqdm(total=total)


def counted(results: Iterable[Any], bar: Any) -> Iterator[Any]:
    with bar:
        for result in results:
            bar.update()
            yield result
