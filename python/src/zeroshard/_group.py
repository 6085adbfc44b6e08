"""The engine's ranks, and their exchanges over torch.distributed."""

import atexit
import ctypes
import json
import os
import queue
import threading
import warnings
from typing import Any

import torch
from torch import distributed
from torch.distributed import ProcessGroup

from ._host import tensor_at
from ._library import Handle, call, raise_after_call

_Callback = ctypes.CFUNCTYPE(None, ctypes.c_char_p, ctypes.c_void_p, ctypes.c_size_t)
_TAGS = range(1 << 20, 1 << 30)  # above those that a script would pick
_PATIENCE = 60  # seconds

# Optimizers on the same processes share a Group, or each rank could wait in another.
_groups: dict[ProcessGroup | None, "Group"] = {}


def group_of(processes: ProcessGroup | None) -> "Group":
    """Return the ranks of a process group, or by default all. It is collective."""
    key = processes
    if processes is None and distributed.is_available():
        if (
            int(os.environ.get("WORLD_SIZE", 1)) > 1
            and not distributed.is_initialized()
        ):
            distributed.init_process_group()
        key = distributed.group.WORLD
    if key not in _groups:
        if processes is None and key is not None and key.size() > 1:
            processes = distributed.new_group(backend="gloo")
        _groups[key] = Group(processes)
    return _groups[key]


class Group(Handle):
    """One rank's end of a process group that can send the host's memory."""

    def __init__(self, processes: ProcessGroup | None) -> None:
        self.processes = processes
        self.rank = processes.rank() if processes else 0
        self.size = processes.size() if processes else 1
        self._started: dict[int, list[Any]] = {}
        self._callback = _Callback(self._obey)
        address = ctypes.cast(self._callback, ctypes.c_void_p).value
        super().__init__(call("join", rank=self.rank, size=self.size, callback=address))
        atexit.register(call, "free", self.handle)  # or Go might call a dying Python

    def broadcast(self, values: torch.Tensor) -> None:
        """Give every rank rank 0's values, which are in the host's memory."""
        distributed.broadcast(values, group=self.processes, group_src=0)

    def _obey(self, text: bytes, answer: int, room: int) -> None:
        cause = ""
        try:
            order = json.loads(text)
            if order["Send"] is None:
                _wait(self._started.pop(order["Number"]))
            else:
                self._started[order["Number"]] = self._start(order)
        except BaseException as error:
            cause = f"torch.distributed: {error!r}"
            if not isinstance(error, Exception):
                raise_after_call(error)
        words = cause.encode()[: room - 1] + b"\0"
        ctypes.memmove(answer, words, len(words))

    def _start(self, order: dict[str, Any]) -> list[Any]:
        processes: Any = self.processes
        tag = _TAGS[order["Number"] % len(_TAGS)]
        return [
            move([tensor_at(span["Address"], span["Bytes"], torch.uint8)], rank, tag)
            for move, way in [(processes.recv, "Recv"), (processes.send, "Send")]
            for rank, span in enumerate(order[way])
            if span["Bytes"] > 0
        ]


def _wait(transfers: list[Any]) -> None:
    """Wait by way of another thread, since gloo's own wait is deaf to Ctrl-C."""
    outcome: queue.SimpleQueue[Exception | None] = queue.SimpleQueue()

    def watch() -> None:
        try:
            for transfer in transfers:
                transfer.wait()
            outcome.put(None)
        except Exception as error:
            outcome.put(error)

    threading.Thread(target=watch, daemon=True).start()
    try:
        failure = outcome.get(timeout=_PATIENCE)
    except queue.Empty:
        warnings.warn(
            f"zeroshard has waited {_PATIENCE} s for another rank. Every rank must make"
            " the same calls: state_dict(), a use of .grad and a sharded model's"
            " forward cannot be left to rank 0",
            stacklevel=1,
        )
        failure = outcome.get()
    if failure is not None:
        raise failure
