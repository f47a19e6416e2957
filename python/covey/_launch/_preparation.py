"""Under spawn and forkserver: what a new worker is told of the program.

The first worker in a slot gets the folder, the arguments and the environment of that moment, as in
the standard library, and each replacement gets the same. The script is the one that ran when the
pool started, since Python removes its path after the last line.
"""

import importlib
import multiprocessing.spawn
import os
import sys
import threading
from collections.abc import MutableMapping
from multiprocessing.process import BaseProcess
from typing import Any, NamedTuple

from .._serialize._main_module import is_script_file
from .._serialize._pickling import Deferred
from .._worker._native_threads import Limit

SCRIPT_KEYS = "init_main_from_name", "init_main_from_path"


def preparation_data(runs_script: bool) -> dict[str, Any]:
    """What multiprocessing would tell a new process, less a script that it is not to run."""
    data = multiprocessing.spawn.get_preparation_data("")
    path = data.get("init_main_from_path")
    if not runs_script or (path is not None and not is_script_file(path)):
        for key in SCRIPT_KEYS:
            data.pop(key, None)
    return data


class _State(NamedTuple):
    folder: str  # empty if it had been removed
    arguments: list[str]
    environment: dict[bytes, bytes]
    thread_limits: dict[str, str]  # variables, for libraries that the script uses as it is imported


class Preparation:
    """Made when a pool starts."""

    def __init__(self, start_method: str, runs_script: bool, native_threads: Limit | None) -> None:
        self._data = preparation_data(runs_script)
        self._is_spawn = start_method == "spawn"
        self._native_threads = native_threads
        self._by_slot: dict[int, _State] = {}

    def start(self, process: BaseProcess, slot: int) -> None:
        """multiprocessing has no parameter for this. Other threads' processes are not affected."""
        standard, thread = multiprocessing.spawn.get_preparation_data, threading.get_ident()

        def get_preparation_data(name: str) -> dict[str, Any]:
            if name is process.name:
                return self._data_for(name, slot)
            # A fork server that starts now asks too, in order to run the script.
            return self._data if threading.get_ident() == thread else standard(name)

        try:
            multiprocessing.spawn.get_preparation_data = get_preparation_data
            process.start()
        finally:
            multiprocessing.spawn.get_preparation_data = standard

    def _data_for(self, name: str, slot: int) -> dict[str, Any]:
        state = self._by_slot.setdefault(slot, self._present_state())
        data = {**self._data, "name": name, "dir": state.folder, "sys_argv": state.arguments}
        # A task may come from a folder that was added since.
        known = data["sys_path"]
        data["sys_path"] = known + [each for each in sys.path if each and each not in known]
        if not os.path.isdir(state.folder):
            del data["dir"]
        # Unpickling these sets the variables, before the script runs or covey can be imported.
        # A fork server's children have the server's environment.
        if self._is_spawn and state.environment != dict(os.environb):
            data["environment"] = [
                Deferred(MutableMapping.clear, _of_os("environb")),
                Deferred(MutableMapping.update, _of_os("environb"), state.environment),
            ]
        data["thread_limits"] = Deferred(
            MutableMapping.update, _of_os("environ"), state.thread_limits
        )
        return data

    def _present_state(self) -> _State:
        try:
            folder = os.getcwd()
        except FileNotFoundError:
            folder = ""
        thread_limits = self._native_threads.variables() if self._native_threads else {}
        return _State(folder, list(sys.argv), dict(os.environb), thread_limits)


def _of_os(name: str) -> Deferred:
    return Deferred(getattr, Deferred(importlib.import_module, "os"), name)
