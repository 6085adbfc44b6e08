"""The ranks that an engine is sharded among."""

import atexit
import contextlib
import ctypes
import functools
import itertools
import json
import os
import sys
from collections.abc import Callable, Sequence
from typing import Any, NoReturn, TypeVar

import torch
from torch import Tensor, distributed

from ._host import on_host
from ._library import Error, Handle, call, free
from ._wire import LET_GO, SUMMONS, Wire, hang_up

Value = TypeVar("Value")

_exit_statuses: list[object] = []  # the last that sys.exit was given, if any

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
    """One rank's end of the connections between a process group's engines.

    A rank may read the engine's values by itself. So the others serve it whatever their
    scripts are doing, keep an engine until all have let go, and wait for it at exit.
    """

    def __init__(self, processes: "distributed.ProcessGroup | None") -> None:
        self.rank, self.ranks, callback = 0, [0], None
        if processes is not None:
            self.rank = processes.rank()
            self.ranks = distributed.get_process_group_ranks(processes)
        self.size = len(self.ranks)
        self._numbers = itertools.count()  # of engines, which all ranks make in turn
        self._engines: dict[int, tuple[int, Handle]] = {}  # each with its pool
        self._gone: dict[int, itertools.count[int]] = {}  # the ranks that have let go
        if processes is not None and self.size > 1:
            self._wire = Wire(processes, self._hear)
            callback = ctypes.cast(self._wire.callback, ctypes.c_void_p).value
            _watch_exits()
            atexit.register(self._leave, os.getpid())
        handle = call("join", rank=self.rank, size=self.size, callback=callback)
        super().__init__(handle)

    def _hear(self, note: int, number: int) -> None:
        if note == SUMMONS:
            self.call("attend", exchange=number)
        elif note == LET_GO:
            self._count_out(number)

    def when_all_let_go(self, engine: int, pool: Handle) -> Callable[[], None]:
        """Return what lets go of a new engine, which is freed once all ranks have."""
        number = next(self._numbers)
        self._engines[number] = engine, pool
        return functools.partial(self._let_go, number)

    def _let_go(self, number: int) -> None:
        if self.size > 1:
            self._wire.tell(LET_GO, number)
        self._count_out(number)

    def _count_out(self, number: int) -> None:
        # It takes no lock, since the collector may call it within itself.
        if next(self._gone.setdefault(number, itertools.count(1))) == self.size:
            del self._gone[number]
            engine, _pool = self._engines.pop(number)
            free(engine)

    def synchronise(self, tensors: Sequence[Tensor], size: int) -> None:
        """Give some tensors the values of rank 0's first, which has so many bytes."""
        if self.size == 1:
            return
        values = on_host(tensors[0]) if tensors else _bytes(size)
        self._broadcast(values.view(-1).view(torch.uint8))
        for tensor in tensors:
            if tensor.data_ptr() != values.data_ptr():
                tensor.data.copy_(values)

    def agree_on(self, value: Value) -> Value:
        """Return rank 0's value, which JSON must be able to hold."""
        if self.size == 1:
            return value
        text = bytearray(json.dumps(value).encode())
        (size,) = self.call("sum", values=[len(text) * (self.rank == 0)])
        text = text if self.rank == 0 else bytearray(size)
        self._broadcast(torch.frombuffer(text, dtype=torch.uint8))
        return json.loads(text)  # type: ignore[no-any-return]

    def _broadcast(self, values: Tensor) -> None:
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
        if os.getpid() != owner:
            return
        try:
            if not hasattr(sys, "last_value") and not any(_exit_statuses):
                self._wire.linger(_hang_up_on_the_script)
                with contextlib.suppress(Error):
                    self.call("finish")
        finally:
            self._wire.leave()
            self.call("free")


@functools.cache
def _watch_exits() -> None:
    """Note a failure that ends in sys.exit, as each does in a process that is spawned.

    Python does not tell what runs at exit how the script has ended.
    """
    end = sys.exit

    @functools.wraps(end)
    def noting(status: Any = None, /) -> NoReturn:
        _exit_statuses[:] = [status]
        end(status)

    sys.exit = noting


def _bytes(size: int) -> Tensor:
    return torch.empty(size, dtype=torch.uint8, device="cpu")


def _hang_up_on_the_script() -> None:
    """Fail others' waits for a script that has ended, as its exit would have done."""
    groups: Any = distributed.distributed_c10d._world.pg_map
    for group in list(groups):
        if "gloo" in distributed.get_backend_config(group):
            hang_up(group._get_backend(torch.device("cpu")))
