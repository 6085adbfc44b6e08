"""One parameter's optimizer state, as `torch.optim` has it in a state_dict."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NoReturn

import torch
from torch import Tensor

from ._engine import Cell
from ._library import Error


class Elsewhere(dict[Tensor, Any]):
    """An optimizer's `state`. Resetting it would reset nothing, and so is refused."""

    def __init__(self, exists: Callable[[], bool]) -> None:
        self._exists = exists

    def __bool__(self) -> bool:
        """torch.distributed.checkpoint takes a step of its own if this is false."""
        return self._exists()

    def __missing__(self, param: Tensor) -> Any:
        return self.setdefault(param, {})

    def refuse(self, *_: object) -> NoReturn:
        raise Error(
            "a zeroshard optimizer's state is in its engine: edit its state_dict(), and"
            ' load that. With "state" set to {}, it starts afresh'
        )

    clear = pop = __setitem__ = __delitem__ = refuse


def read_state(
    cell: Cell, kinds: Sequence[str], updates: int, master: bool
) -> dict[str, Tensor]:
    """Return copies. A 16-bit parameter may have its float32 `master` too."""
    if updates == 0:
        return {}
    state = {"step": torch.tensor(float(updates), device="cpu")}
    state |= zip(kinds, cell.read("state", len(kinds)), strict=True)
    if master and cell.dtype != torch.float32:
        (state["master"],) = cell.read("master")
    return state


def check_state(
    name: str, shape: torch.Size, kinds: Sequence[str], state: Mapping[str, Any]
) -> None:
    """Refuse state that is another parameter's, or another kind of optimizer's."""
    tensors = {k: v for k, v in state.items() if k != "step" and v is not None}
    given = sorted(tensors.keys() - {"master"})
    # PyTorch's SGD keeps its buffer when the momentum is set to 0.
    if given and kinds and given != sorted(kinds):
        raise ValueError(f"the state of {name!r} has {given}, and not {list(kinds)}")
    if not 0 <= (step := float(state.get("step", 0))) < 2**53:
        raise ValueError(f"the state of {name!r} is that of step {step}")
    for kind, values in tensors.items():
        if not isinstance(values, Tensor):
            raise ValueError(f"the {kind} of {name!r} is not a tensor")
        if values.shape != shape:
            raise ValueError(
                f"the {kind} of {name!r} has the shape {list(values.shape)},"
                f" and the parameter {list(shape)}"
            )


def write_state(cell: Cell, kinds: Sequence[str], state: Mapping[str, Any]) -> None:
    """Replace the state. The weights stay as they are, whatever `master` says."""
    values = [state[kind] for kind in kinds if state.get(kind) is not None]
    # PyTorch's SGD counts no steps.
    updates = int(state.get("step", 1)) if state and len(values) == len(kinds) else 0
    cell.write("state", *(values if updates else []), updates=updates)
    if "master" in state and cell.dtype != torch.float32:
        cell.write("master", state["master"].clone())
