"""The engine's exchanges between ranks, over connections of torch.distributed's."""

import contextlib
import ctypes
import json
import queue
import threading
import warnings
from collections.abc import Callable, Iterator
from datetime import timedelta
from typing import Any

import torch
from torch import Tensor, distributed

from ._host import tensor_at
from ._library import Error, raise_after_call

_Callback = ctypes.CFUNCTYPE(None, ctypes.c_char_p, ctypes.c_void_p, ctypes.c_size_t)
_BROADCAST, _UNANSWERED, _NOTES, _EXCHANGES = 0, 1, 2, range(3, 1 << 30)  # gloo's tags
_PATIENCE, _GRACE = 60.0, 5.0  # seconds
_FOREVER = timedelta(days=3650)
_ALIKE = (
    "Making an optimizer, a backward, a step and a change to weights need every rank."
    " For a gradient on one rank alone, use torch.autograd.grad"
)

# What a rank may tell the others at any time, with a number.
SUMMONS, LET_GO = range(2)


def hang_up(gloo: Any) -> None:
    """Close a gloo group's connections, as it does itself when a wait expires."""
    for rank in set(range(gloo.size())) - {gloo.rank()}:
        with contextlib.suppress(RuntimeError):
            nothing = gloo.recv([torch.empty(1, device="cpu")], rank, _UNANSWERED)
            nothing.wait(timedelta(milliseconds=1))


def _complain() -> None:
    waited = f"zeroshard has waited {_PATIENCE:g} s for another rank"
    warnings.warn(f"{waited}. {_ALIKE}", stacklevel=1)


class Wire:
    """Connections that are ours alone, whatever the script does with its own."""

    def __init__(
        self, processes: "distributed.ProcessGroup", hear: Callable[[int, int], None]
    ) -> None:
        """`hear` is called with each note from another rank, on a thread of ours."""
        self._rank, self._size = processes.rank(), processes.size()
        store = distributed.PrefixStore("zeroshard", processes.get_group_store())  # type: ignore[attr-defined]
        self._gloo: Any = distributed.ProcessGroupGloo(
            store, self._rank, self._size, distributed.default_pg_timeout
        )
        self._others = [rank for rank in range(self._size) if rank != self._rank]
        self._started: dict[int, list[Any]] = {}
        self._awaited: queue.SimpleQueue[list[Any] | None] = queue.SimpleQueue()
        self._outcomes: queue.SimpleQueue[Exception | None] = queue.SimpleQueue()
        self._notes: queue.SimpleQueue[tuple[int, int] | None] = queue.SimpleQueue()
        self._watcher, self._teller, self._listener = threads = [
            threading.Thread(target=work, daemon=True)
            for work in (self._watch, self._tell_all, lambda: self._listen(hear))
        ]
        for thread in threads:
            thread.start()
        self.callback = _Callback(self._obey)
        self._timeout = distributed.default_pg_timeout
        self._tire: Callable[[], None] | None = None

    def linger(self, tire: Callable[[], None]) -> None:
        """From now on wait however long it takes, and call `tire` every few seconds."""
        self._timeout, self._tire = _FOREVER, tire

    def tell(self, note: int, number: int) -> None:
        """Send all other ranks a note. It does not wait, so a finalizer may call it."""
        self._notes.put((note, number))

    def _tell_all(self) -> None:
        with contextlib.suppress(RuntimeError):  # The next exchange reports it.
            for note in iter(self._notes.get, None):
                words = [torch.tensor(note, device="cpu")]
                self._wait(
                    [self._gloo.send(words, rank, _NOTES) for rank in self._others]
                )

    def _listen(self, hear: Callable[[int, int], None]) -> None:
        words = torch.empty(2, dtype=torch.int64, device="cpu")
        with contextlib.suppress(RuntimeError):
            while self._gloo.recv_anysource([words], _NOTES).wait(_FOREVER):
                hear(*words.tolist())

    def broadcast(self, values: Tensor) -> None:
        move = self._gloo.recv if self._rank else self._gloo.send
        peers = [0] if self._rank else self._others
        with self._all_or_none():
            self._wait([move([values], rank, _BROADCAST) for rank in peers])

    def leave(self) -> None:
        """Fail every transfer, here and on the other ranks."""
        hang_up(self._gloo)
        self._awaited.put(None)
        self._notes.put(None)
        self._watcher.join()
        self._teller.join()
        self._listener.join(0.05)  # gloo may leave it asleep, and then never wakes it.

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
                if order["Summon"]:
                    self.tell(SUMMONS, order["Number"])
                elif order["Send"] is None:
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
                transfer.wait(self._timeout)
            return
        self._awaited.put(transfers)
        patience, tire = (_GRACE, self._tire) if self._tire else (_PATIENCE, _complain)
        while True:
            with contextlib.suppress(queue.Empty):
                if (failure := self._outcomes.get(timeout=patience)) is not None:
                    raise failure
                return
            tire()

    def _watch(self) -> None:
        for transfers in iter(self._awaited.get, None):
            try:
                self._wait(transfers)
                self._outcomes.put(None)
            except RuntimeError as failure:
                self._outcomes.put(failure)
