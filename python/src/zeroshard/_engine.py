"""The Go engine's methods, in terms of tensors."""

import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, Literal

import torch
from torch import Tensor

from ._host import on_host, tensor_at, trim_heap
from ._library import Handle

Plane = Literal["weights", "master", "grad", "state"]

# Gradients are handed over once there are so many bytes of them. A call between two of
# backward's operators finds every cache cold, and wakes the Go runtime.
_BUCKET = 32 << 20


def type_name(tensor: Tensor) -> str:
    return str(tensor.dtype).removeprefix("torch.")


class Engine(Handle):
    """An engine, which knows its parameters by their position."""

    def __init__(self, handle: int, capped: bool, *needs: Handle) -> None:
        super().__init__(handle)
        self._capped, self._needs = capped, needs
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
        """Yield the address of some weights, or 0 if the budget has no room."""
        with self._lock:
            try:
                yield super().call("acquire", param=index)
            finally:
                super().call("release")

    def loss_scale(self) -> float:
        return float(self.call("status")["LossScale"])

    def updates(self) -> list[int]:
        return list(self.call("status")["Updates"])


class Cell:
    """One parameter's place in an engine. It does not keep the parameter alive."""

    def __init__(
        self, engine: Engine, index: int, param: Tensor, device: torch.device
    ) -> None:
        self.engine, self.index = engine, index
        self.shape, self.dtype, self.device = param.shape, param.dtype, device

    def add(self, grad: Tensor) -> None:
        assert grad.shape == self.shape
        self.engine.add(self.index, on_host(grad))

    def read(self, what: Plane, count: int = 1) -> list[Tensor]:
        """Return copies in the host's memory. All but weights are float32."""
        dtype = self.dtype if what == "weights" else torch.float32
        pin = self.device.type == "cuda"
        values = [
            torch.empty(self.shape, dtype=dtype, device="cpu", pin_memory=pin)
            for _ in range(count)
        ]
        self._move("read", what, values)
        return values

    def write(self, what: Plane, *values: Tensor, updates: int = 0) -> None:
        dtype = self.dtype if what == "weights" else torch.float32
        assert all(tensor.shape == self.shape for tensor in values)
        self._move("write", what, [on_host(v).to(dtype) for v in values], updates)

    def _move(
        self, way: str, what: Plane, values: Sequence[Tensor], updates: int = 0
    ) -> None:
        addresses = [tensor.data_ptr() for tensor in values]
        self.engine.call(
            way, param=self.index, what=what, addresses=addresses, updates=updates
        )

    @contextmanager
    def lease(self) -> Iterator[Tensor]:
        """Lend the engine's own weights or, if the budget has no room, a copy."""
        with self.engine.lease(self.index) as address:
            if address:
                yield tensor_at(address, self.shape.numel(), self.dtype).view(
                    self.shape
                )
            else:
                yield self.read("weights")[0]
