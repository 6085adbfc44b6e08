"""What an optimizer's engines run on: its processes, its memory and its disk."""

import os
import tempfile
import warnings
from typing import Any, Literal, TypedDict

from torch import Tensor
from torch.distributed import ProcessGroup

from ._engine import Engine
from ._group import group_of
from ._host import in_file
from ._library import Handle, call, number


class Options(TypedDict, total=False):
    """The keywords that every optimizer takes. See `Optimizer`."""

    max_grad_norm: float | None
    memory: int | str | None
    offload_dir: str | os.PathLike[str] | None
    stage: Literal[1, 2]
    loss_scale: float | Literal["dynamic"]
    process_group: ProcessGroup | None
    foreach: bool | None
    fused: bool | None
    capturable: Literal[False]
    differentiable: Literal[False]


class Resources:
    """The part of an optimizer's options that cannot change."""

    def __init__(self, options: Options) -> None:
        if unknown := sorted(options.keys() - Options.__annotations__.keys()):
            raise TypeError(f"zeroshard's optimizers take no argument {unknown[0]!r}")
        self._stage = options.get("stage", 2)
        if self._stage not in (1, 2):
            raise ValueError("stage must be 1 or 2; for 3, call zeroshard.shard")
        scale = options.get("loss_scale", 1.0)
        self.dynamic = scale == "dynamic"
        if not self.dynamic and (
            isinstance(scale, str) or not 0 < scale < float("inf")
        ):
            raise ValueError(f"loss_scale is {scale!r}, not positive or 'dynamic'")
        self.scaled = scale != 1
        self._scale = 0 if self.dynamic else float(scale)
        memory = options.get("memory")
        self._capped = memory is not None
        self._folder = os.fspath(options.get("offload_dir") or tempfile.gettempdir())
        size = str(memory) if self._capped else None
        pool = call("pool", memory=size, dir=self._folder)
        self.pool = Handle(pool["Handle"])
        if pool["InRAM"]:
            warnings.warn(
                f"{self._folder} is in RAM, so what is offloaded there saves no memory:"
                " choose an offload_dir on a disk",
                stacklevel=4,
            )
        self.group = group_of(options.get("process_group"))

    def start(self, sharded: bool, before: Engine | None, **args: Any) -> Engine:
        """Make an engine, which goes on with the loss scale of the one before."""
        handle = call(
            "start",
            group=self.group.handle,
            pool=self.pool.handle,
            stage=3 if sharded else self._stage,
            lossScale=number(self._scale),
            dynamic=self.dynamic,
            **args,
        )
        engine = Engine(handle, self._capped, self.group, self.pool)
        if before is not None:
            engine.call("set_scale", **before.scale().state)
        return engine

    def spare(self, values: Tensor) -> Tensor:
        """Keep one of many copies. Under a cap they may not all fit in memory."""
        return in_file(values, self._folder) if self._capped else values
