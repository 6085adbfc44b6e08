"""What an engine is told of its parameters. If any of it changes, they need another."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from ._engine import type_name
from ._library import Error


@dataclass(slots=True)
class Entry:
    """One parameter."""

    param: Tensor = field(compare=False)
    key: int  # its id
    name: str
    shape: torch.Size
    dtype: torch.dtype
    sharded: bool
    group: int | None  # None if it is frozen
    state: tuple[str, ...]  # the kinds that PyTorch's optimizer would keep

    @classmethod
    def of(
        cls,
        name: str,
        param: Tensor,
        sharded: bool,
        group: int | None = None,
        state: tuple[str, ...] = (),
    ) -> "Entry":
        return cls(
            param, id(param), name, param.shape, param.dtype, sharded, group, state
        )

    def spec(self) -> dict[str, Any]:
        dtype = type_name(self.param)
        return {
            "name": self.name,
            "shape": self.shape,
            "dtype": dtype,
            "group": self.group,
        }


@dataclass(frozen=True)
class Request:
    """What an optimizer asks of its engine at present."""

    settings: dict[str, Any]  # as the engine takes them
    groups: list[list[tuple[str, Tensor]]]  # the parameters, with their names
    states: list[list[str]]  # the kinds that each group keeps
    state: dict[Tensor, dict[str, Any]]  # the optimizer's


def with_unique_names(entries: Iterable[Entry]) -> list[Entry]:
    """Number any name that repeats, as those of two modules' parameters may."""
    named: dict[str, Entry] = {}
    for entry in entries:
        if entry.name in named:
            entry.name += f" ({len(named)})"
        named[entry.name] = entry
    return list(named.values())


def for_engine(entries: list[Entry]) -> list[Entry]:
    """Return those that an engine trains or shards or, since it needs one, the least.

    It has no use for the rest but in a checkpoint, for which `ModelState` lends them.
    """
    if any(entry.param.is_meta and not entry.sharded for entry in entries):
        raise Error("a parameter is on the meta device: give shard() its weights")
    needed = [entry for entry in entries if entry.sharded or entry.group is not None]
    return needed or sorted(entries, key=lambda entry: entry.shape.numel())[:1]


def refuse_repeats(request: Request) -> None:
    seen = set()
    for name, param in (named for group in request.groups for named in group):
        if id(param) in seen:
            raise Error(
                f"parameter {name!r} is in its group twice, and PyTorch would update it"
                " twice in each step: list it once"
            )
        seen.add(id(param))
