"""What a program passes as `checkpoint=`. The rest of this folder is imported when one is used."""

import os
import pathlib
from typing import TypeAlias

FilePath: TypeAlias = str | bytes | os.PathLike[str] | os.PathLike[bytes]


class Checkpoint:
    """The file in which a map keeps its results, so that it can go on where it stopped.

    Without a `version`, a map refuses results that other code, globals or bound arguments have
    made. With one, such as "2" or a tuple of parameters, it compares only that.
    """

    __module__ = "covey"

    path: str
    """The file's absolute path."""
    version: object
    """What a map compares in the place of its code, or None."""

    def __init__(self, path: FilePath, *, version: object = None) -> None:
        if not isinstance(path, str | bytes | os.PathLike):
            raise TypeError(f"a checkpoint needs the path of a file, not {path!r}")
        name = os.fsdecode(path)
        if os.path.basename(name) in ("", ".", "..") or "\0" in name:
            raise ValueError(f"a checkpoint needs the path of a file, not {name!r}")
        self.path = str(pathlib.Path(os.path.expanduser(name)).absolute())
        self.version = version

    def __repr__(self) -> str:
        return f"covey.Checkpoint({self.path!r}, version={self.version!r})"


CheckpointOption: TypeAlias = Checkpoint | FilePath | None


def checkpoint_of(option: CheckpointOption) -> Checkpoint | None:
    return option if option is None or isinstance(option, Checkpoint) else Checkpoint(option)
