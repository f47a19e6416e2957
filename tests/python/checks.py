"""For the scripts that the tests in cluster/ run as jobs."""

import contextlib
import os
import re
import traceback

from tasks import Gate


def rank():
    """Of this process, or of the rank whose worker it is."""
    return int(os.environ.get("OMPI_COMM_WORLD_RANK") or os.environ["PMI_RANK"])


def meet(path, count, function, *args):
    "Holds its worker until so many have come."
    gate = Gate(path)
    gate.sign()
    gate.arrivals(count)
    return function(*args)


def on_each(pool, count, function=rank, *args):
    """The sorted results of one call in each of so many workers."""
    path = os.path.abspath(os.urandom(8).hex())
    calls = [(path, count, function, *args)] * count
    if hasattr(pool, "submit"):
        return sorted(each.result() for each in [pool.submit(meet, *call) for call in calls])
    return sorted(pool.starmap(meet, calls, 1))


@contextlib.contextmanager
def raises(kind, pattern=""):
    """The pattern is sought in all that would be printed."""
    try:
        yield
    except kind as error:
        story = "".join(traceback.format_exception(type(error), error, None))
        assert re.search(pattern, story, re.DOTALL), f"{pattern!r} is not in {story}"
    else:
        raise AssertionError(f"no {kind.__name__} was raised")
