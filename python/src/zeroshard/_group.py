"""The engine's ranks, and their exchanges over torch.distributed."""

import atexit
import contextlib
import ctypes
import json
import os
import queue
import threading
import warnings
from collections.abc import Iterator
from datetime import timedelta
from typing import Any

import torch
from torch import Tensor, distributed

from ._host import tensor_at
from ._library import Error, Handle, call, raise_after_call

_Callback = ctypes.CFUNCTYPE(None, ctypes.c_char_p, ctypes.c_void_p, ctypes.c_size_t)
_BROADCAST, _UNANSWERED, _EXCHANGES = 0, 1, range(2, 1 << 30)  # gloo's tags
_PATIENCE = 60.0  # seconds
_ALIKE = (
    "Every rank must make the same calls: state_dict(), a use of .grad and a sharded"
    " model's forward cannot be left to rank 0"
)

# Optimizers on the same processes share a Group, or each rank could wait in another.
_groups: dict["distributed.ProcessGroup | None", "Group"] = {}


def group_of(processes: "distributed.ProcessGroup | None") -> "Group":
    """Return the ranks of a process group, or by default all. It is collective."""
    if processes is None and distributed.is_available():
        launched = int(os.environ.get("WORLD_SIZE", 1)) > 1
        if launched and not distributed.is_initialized():
            distributed.init_process_group()
        processes = distributed.group.WORLD
    if processes not in _groups:
        _groups[processes] = Group(processes)
    return _groups[processes]


class Group(Handle):
    """One rank's end of the connections between a process group's engines."""

    def __init__(self, processes: "distributed.ProcessGroup | None") -> None:
        self.rank, self.size, callback = 0, 1, None
        if processes is not None and processes.size() > 1:
            self.rank, self.size = processes.rank(), processes.size()
            self._wire = _Wire(processes)
            callback = ctypes.cast(self._wire.callback, ctypes.c_void_p).value
            atexit.register(self._leave, os.getpid())
        handle = call("join", rank=self.rank, size=self.size, callback=callback)
        super().__init__(handle)

    def barrier(self) -> None:
        """Wait for all ranks, and meanwhile give them any weights that they ask for."""
        self.call("sum", values=[])

    def broadcast(self, values: Tensor) -> None:
        """Give every rank rank 0's bytes, which are in the host's memory."""
        own = [len(values) * (rank == self.rank) for rank in range(self.size)]
        sizes = self.call("sum", values=own)
        if len(set(sizes)) > 1:  # gloo would end the process.
            raise Error(
                f"the ranks' models differ: a tensor has {sizes} bytes, by rank"
            )
        if len(values) > 0:
            self._wire.broadcast(values)

    def _leave(self, owner: int) -> None:
        """Stop the waits of other threads: one that outlived Python would abort it."""
        if os.getpid() == owner:
            self._wire.leave()
            self.call("free")


class _Wire:
    """Connections that are ours alone, whatever the script does with its own."""

    def __init__(self, processes: "distributed.ProcessGroup") -> None:
        self._rank, self._size = processes.rank(), processes.size()
        store = distributed.PrefixStore("zeroshard", processes.get_group_store())  # type: ignore[attr-defined]
        self._gloo: Any = distributed.ProcessGroupGloo(
            store, self._rank, self._size, distributed.default_pg_timeout
        )
        self._others = [rank for rank in range(self._size) if rank != self._rank]
        self._started: dict[int, list[Any]] = {}
        self._awaited: queue.SimpleQueue[list[Any] | None] = queue.SimpleQueue()
        self._outcomes: queue.SimpleQueue[Exception | None] = queue.SimpleQueue()
        self._watcher = threading.Thread(target=self._watch, daemon=True)
        self._watcher.start()
        self.callback = _Callback(self._obey)

    def broadcast(self, values: Tensor) -> None:
        move = self._gloo.recv if self._rank else self._gloo.send
        peers = [0] if self._rank else self._others
        with self._all_or_none():
            self._wait([move([values], rank, _BROADCAST) for rank in peers])

    def leave(self) -> None:
        """Fail every transfer, here and on the other ranks."""
        for rank in self._others:
            # gloo has no call for this, but closes its connections when a wait expires.
            with contextlib.suppress(RuntimeError):
                nothing = self._gloo.recv(
                    [torch.empty(1, device="cpu")], rank, _UNANSWERED
                )
                nothing.wait(timedelta(milliseconds=1))
        self._awaited.put(None)
        self._watcher.join()

    @contextlib.contextmanager
    def _all_or_none(self) -> Iterator[None]:
        """Leave if transfers are cut short, since the ranks are then out of step."""
        if not self._watcher.is_alive():
            raise Error("an earlier exchange between ranks failed, or was interrupted")
        try:
            yield
        except BaseException as error:
            self.leave()
            if not isinstance(error, RuntimeError):
                raise
            raise Error(
                f"another rank has failed, ended or fallen silent. {_ALIKE}: {error}"
            ) from None

    def _obey(self, text: bytes, answer: int, room: int) -> None:
        cause = ""
        try:
            order = json.loads(text)
            if order["Unanswered"]:  # It came on the way in, where no `try` reaches.
                raise KeyboardInterrupt
            with self._all_or_none():
                if order["Send"] is None:
                    self._wait(self._started.pop(order["Number"]))
                else:
                    self._started[order["Number"]] = self._start(order)
        except Error as error:
            cause = str(error)
        except BaseException as interruption:
            cause = f"an exchange between ranks was cut short by {interruption!r}"
            raise_after_call(interruption)
            self.leave()
        words = cause.encode()[: room - 1] + b"\0"
        ctypes.memmove(answer, words, len(words))

    def _start(self, order: dict[str, Any]) -> list[Any]:
        tag = _EXCHANGES[order["Number"] % len(_EXCHANGES)]
        return [
            move([tensor_at(span["Address"], span["Bytes"], torch.uint8)], rank, tag)
            for move, way in [(self._gloo.recv, "Recv"), (self._gloo.send, "Send")]
            for rank, span in enumerate(order[way])
            if span["Bytes"] > 0
        ]

    def _wait(self, transfers: list[Any]) -> None:
        """The main thread leaves it to another: gloo's own wait is deaf to Ctrl-C."""
        if threading.current_thread() is not threading.main_thread():
            for transfer in transfers:
                transfer.wait()
            return
        self._awaited.put(transfers)
        while True:
            with contextlib.suppress(queue.Empty):
                if (failure := self._outcomes.get(timeout=_PATIENCE)) is not None:
                    raise failure
                return
            waited = f"zeroshard has waited {_PATIENCE:g} s for another rank"
            warnings.warn(f"{waited}. {_ALIKE}", stacklevel=1)

    def _watch(self) -> None:
        for transfers in iter(self._awaited.get, None):
            try:
                self._wait(transfers)
                self._outcomes.put(None)
            except RuntimeError as failure:
                self._outcomes.put(failure)
