"""Two places where PyTorch takes a proxy's storage, and asks the proxy nothing."""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from ._library import Error
from ._proxy import DATA, Proxy, real


def _set_data(tensor: Tensor, values: Tensor) -> None:
    if isinstance(tensor, Proxy) and isinstance(values, Tensor):
        tensor.set_data(values)
    else:
        DATA.__set__(tensor, real(values))


def _unless_sharded(save: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(save)
    def checked(module: torch.nn.Module, *args: Any, **kwargs: Any) -> Any:
        if any(isinstance(param, Proxy) for param in module.parameters()):
            raise Error(
                "TorchScript cannot save sharded weights:"
                " script or trace copy.deepcopy(model), whose weights are plain"
            )
        return save(module, *args, **kwargs)

    return checked


def patch() -> None:
    Tensor.data = property(DATA.__get__, _set_data)  # type: ignore[assignment]
    for kind in (torch.jit.ScriptModule, torch.jit._script.RecursiveScriptModule):
        for name, save in list(vars(kind).items()):
            if name.startswith(("save", "_save_for_", "_save_to_buffer")):
                setattr(kind, name, _unless_sharded(save))
