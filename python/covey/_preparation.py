"""Under spawn and forkserver: starting every worker from the state in which the pool started.

multiprocessing reads the folder, the arguments and the script's path anew for each process. By
then the program may have changed them, and after its last line Python has removed the path.
"""

import contextlib
import multiprocessing.spawn
import os
import sys
from collections.abc import Iterator, MutableMapping
from multiprocessing.process import BaseProcess
from typing import Any

from ._main_module import is_script_file
from ._pickling import Deferred

SCRIPT_KEYS = "init_main_from_name", "init_main_from_path"


def preparation_data(runs_script: bool) -> dict[str, Any]:
    """What multiprocessing would tell a new process, less a script that it is not to run."""
    data = multiprocessing.spawn.get_preparation_data("")
    path = data.get("init_main_from_path")
    if not runs_script or (path is not None and not is_script_file(path)):
        for key in SCRIPT_KEYS:
            data.pop(key, None)
    return data


class Preparation:
    """Made when a pool starts."""

    def __init__(self, start_method: str, runs_script: bool) -> None:
        self._data = preparation_data(runs_script)
        self._data["sys_argv"] = list(self._data["sys_argv"])
        # A fork server's children have the server's environment.
        self._environment = dict(os.environb) if start_method == "spawn" else None

    @contextlib.contextmanager
    def applied_to(self, process: BaseProcess) -> Iterator[None]:
        """multiprocessing has no parameter for this. Other threads' processes are not affected."""
        standard = multiprocessing.spawn.get_preparation_data

        def get_preparation_data(name: str) -> dict[str, Any]:
            return self._data_for(name) if name is process.name else standard(name)

        multiprocessing.spawn.get_preparation_data = get_preparation_data
        try:
            yield
        finally:
            multiprocessing.spawn.get_preparation_data = standard

    def _data_for(self, name: str) -> dict[str, Any]:
        data = {**self._data, "name": name}
        # A task may come from a folder that was added since.
        known = data["sys_path"]
        data["sys_path"] = known + [each for each in sys.path if each and each not in known]
        if not os.path.isdir(data["dir"]):
            del data["dir"]
        if self._environment is not None and self._environment != dict(os.environb):
            # Unpickling this sets the variables, before the script runs or covey can be imported.
            environment = Deferred(getattr, Deferred(__import__, "os"), "environb")
            data["environment"] = [
                Deferred(MutableMapping.clear, environment),
                Deferred(MutableMapping.update, environment, self._environment),
            ]
        return data
