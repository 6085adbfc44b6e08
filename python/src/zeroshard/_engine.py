"""The Go engine's methods, in terms of tensors."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ._group import Group
from ._host import on_host, tensor_at, trim_heap
from ._library import Handle

TYPES = torch.float32, torch.bfloat16, torch.float16

# Gradients are handed over once there are so many bytes of them. A call between two of
# backward's operators finds every cache cold, and wakes the Go runtime.
_BUCKET = 32 << 20


def type_name(tensor: Tensor) -> str:
    return str(tensor.dtype).removeprefix("torch.")


class Scale(NamedTuple):
    state: dict[str, Any]  # the loss scale for the next backward, and its counters
    carried: float  # by the gradient, which may be from before the state changed


class Engine(Handle):
    """An engine, which knows its parameters by their position."""

    def __init__(self, handle: int, capped: bool, group: Group, pool: Handle) -> None:
        super().__init__(handle, group.when_all_let_go(handle, pool))
        self._capped = capped
        self._lock = threading.RLock()
        self._bucket: list[tuple[int, Tensor]] = []
        self._added = 0  # bytes

    def call(self, method: str, /, **args: object) -> Any:
        with self._lock:
            self.flush()
            return super().call(method, **args)

    def add(self, index: int, values: Tensor) -> None:
        with self._lock:
            self._bucket.append((index, values))
            self._added += values.nbytes
            if self._added >= _BUCKET:
                self._added = 0
                self.flush()
                if self._capped:
                    trim_heap()

    def flush(self) -> None:
        """Hand over the gradients that wait. Until then they must not change."""
        with self._lock:
            bucket, self._bucket = self._bucket, []
            if bucket:
                grads = [
                    {"param": index, "address": v.data_ptr(), "dtype": type_name(v)}
                    for index, v in bucket
                ]
                super().call("add", grads=grads)

    @contextmanager
    def lease(self, index: int) -> Iterator[int]:
        """Yield the address of some weights, or 0 if they must be copied instead."""
        with self._lock:
            try:
                yield super().call("acquire", param=index)
            finally:
                super().call("release")

    def scale(self) -> Scale:
        scale = self.call("scale")
        return Scale(scale["State"], float(scale["Carried"]))


class Cell:
    """One parameter's place in an engine. It does not keep the parameter alive.

    Its planes are "weights", "master", "grad", "step" and the kinds of its `state`.
    """

    def __init__(
        self,
        engine: Engine,
        index: int,
        param: Tensor,
        device: torch.device,
        state: tuple[str, ...],
        spare: Callable[[Tensor], Tensor],
    ) -> None:
        self.engine, self.index, self.state, self.spare = engine, index, state, spare
        self.shape, self.dtype, self.device = param.shape, param.dtype, device

    def form(self, plane: str) -> tuple[torch.Size, torch.dtype, torch.device]:
        """Return the shape, type and device that a script sees a plane in."""
        if plane == "step":
            return torch.Size(), torch.float32, torch.device("cpu")
        seen = self.dtype if plane in ("weights", "grad") else torch.float32
        return self.shape, seen, self.device

    def add(self, grad: Tensor) -> None:
        assert grad.shape == self.shape
        self.engine.add(self.index, on_host(grad))

    def read(self, plane: str) -> Tensor:
        """Return a copy in the host's memory. All but weights are float32."""
        if plane == "step":
            (count,) = self.engine.call("updates", params=[self.index])
            return torch.tensor(count, dtype=torch.float32, device="cpu")
        dtype = self.dtype if plane == "weights" else torch.float32
        pin = self.device.type == "cuda"
        values = torch.empty(self.shape, dtype=dtype, device="cpu", pin_memory=pin)
        self._move("read", plane, values.data_ptr())
        return values

    def write(self, plane: str, values: Tensor) -> None:
        if plane == "step":
            self._move("write", plane, 0, updates=int(values))
            return
        assert values.shape == self.shape
        values = on_host(values).to(self.dtype if plane == "weights" else torch.float32)
        self._move("write", plane, values.data_ptr())

    def reset_state(self) -> None:
        self.engine.call("write", param=self.index, what="state", updates=0)

    def _move(self, way: str, plane: str, address: int, **more: int) -> None:
        addresses = [address]
        if plane not in ("weights", "master", "grad"):
            addresses = [address * (k == plane) for k in self.state if k != "step"]
            plane = "state"
        self.engine.call(way, param=self.index, what=plane, addresses=addresses, **more)

    @contextmanager
    def lease(self) -> Iterator[Tensor]:
        """Lend the engine's own weights or, if the budget has no room, a copy."""
        with self.engine.lease(self.index) as address:
            if address:
                yield tensor_at(address, self.shape.numel(), self.dtype).view(
                    self.shape
                )
            else:
                yield self.read("weights")
