"""A worker's copies of the large bytes that it is sent in snapshots, one for all its tasks.

python/ext/codec/large_bytes.h has the owner's side. Only the worker's main thread comes here.
"""

from typing import Any

from .. import _covey

# The oldest copies go beyond this many bytes, but the latest is kept whatever its size.
_MOST_KEPT = 256 << 20

_kept: dict[int, tuple[_covey.Snapshot, bytes]] = {}  # by the snapshot's serial


def receive(snapshot: _covey.Snapshot) -> bytes:
    if snapshot.serial not in _kept:
        excess = snapshot.size + sum(len(data) for _, data in _kept.values()) - _MOST_KEPT
        while _kept and excess > 0:
            excess -= len(_kept.pop(next(iter(_kept)))[1])
        view: Any = snapshot.private_view()  # before 3.12, a stub cannot say that it is a buffer
        _kept[snapshot.serial] = snapshot, bytes(view)
    return _kept[snapshot.serial][1]


def forget_released() -> None:
    for serial, (snapshot, _) in list(_kept.items()):
        if not snapshot.is_live():
            del _kept[serial]
