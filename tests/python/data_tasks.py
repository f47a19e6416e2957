"""What workers run in the tests of large data, and how those tests see memory."""

import contextlib
import os

from tasks import state

MIB = 1 << 20


def snapshot_bytes():
    """The memory of this process's store of snapshots."""
    for name in os.listdir("/proc/self/fd"):
        with contextlib.suppress(OSError):
            if "covey-snapshots" in os.readlink(f"/proc/self/fd/{name}"):
                return os.stat(f"/proc/self/fd/{name}").st_blocks * 512
    return 0


def is_in_snapshot(array):
    address = array.__array_interface__["data"][0]
    with open("/proc/self/maps") as maps:
        ranges = [line.split()[0].split("-") for line in maps if "covey-snapshots" in line]
    return any(int(start, 16) <= address < int(end, 16) for start, end in ranges)


def read_then_overwrite(array, *_):
    """Gives the sum that it found, and whether the array was a view of a snapshot."""
    found = float(array.sum())
    array[...] = -1
    return found, is_in_snapshot(array)


def overwrite_first(first, second):
    first[...] = -1
    return float(second.sum())


def describe(array, overwrite=False):
    """All that a task can see of an array's layout, and its bytes."""
    flags = array.flags
    found = type(array), array.dtype, array.shape, flags.c_contiguous, flags.f_contiguous
    contents = array.tolist() if array.dtype.hasobject else array.tobytes()
    if overwrite and flags.writeable and not array.dtype.hasobject:
        array[...] = array.flat[-1] if array.size else 0
    return (*found, flags.aligned, contents), flags.writeable


def keep(value):
    state["kept"] = value


def kept():
    return state["kept"]


def sum_of_kept():
    return float(state["kept"].sum())


def assign(array, index, value):
    array[index] = value


class Holder:
    def __init__(self, array):
        self.array = array

    def read(self, *_):
        return read_then_overwrite(self.array)


class Model:
    """Counts how often each process has unpickled one, and refers to itself as models do."""

    def __init__(self, weights):
        self.weights = weights
        self.itself = self

    def __setstate__(self, attributes):
        vars(self).update(attributes)
        state["loads"] = state.get("loads", 0) + 1

    def __del__(self):
        state["freed"] = state.get("freed", 0) + 1


def use_model(model, *_):
    return os.getpid(), float(model.weights.sum()), state["loads"]


def fill_in_inner_pool(array, method):
    import multiprocessing

    import covey

    with covey.ProcessPoolExecutor(1, multiprocessing.get_context(method)) as pool:
        pool.submit(assign, array[1:], 0, 7).result()


def native_threads():
    import numpy  # noqa: F401
    import threadpoolctl

    (count,) = {each["num_threads"] for each in threadpoolctl.threadpool_info()}
    return count
