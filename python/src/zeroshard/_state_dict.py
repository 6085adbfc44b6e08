"""An optimizer's state_dict: PyTorch's, with masters and the loss scale besides."""

from typing import Any

from torch import Tensor
from torch.optim.optimizer import StateDict

from ._layout import Request
from ._link import Link
from ._proxy import Proxy
from ._state import State, check_state


def keys_of(saved: StateDict, request: Request) -> list[tuple[Tensor, Any]]:
    """Return each parameter, and what a state_dict calls it."""
    own = (param for params in request.groups for _, param in params)
    keys = (key for group in saved["param_groups"] for key in group["params"])
    return list(zip(own, keys, strict=True))


def complete(saved: StateDict, request: Request, link: Link) -> None:
    """Add what PyTorch's optimizers do not have."""
    state = saved["state"]
    for param, key in keys_of(saved, request):
        if (master := link.masters.get(id(param))) is not None:
            state[key] = state.get(key, {}) | {"master": Proxy.of(master)}
    if link.resources.dynamic and link.engine is not None:
        saved["loss_scale"] = link.engine.scale().state


def split(
    saved: StateDict, request: Request, states: list[list[str]]
) -> tuple[State, dict[Any, Any]]:
    """Check a state_dict's state, and return the engine's part and the rest.

    `states` has the kinds that each of its groups keeps.
    """
    own: State = {}
    groups, rest = saved["param_groups"], dict(saved["state"])
    if [len(group["params"]) for group in groups] != [*map(len, request.groups)]:
        return own, rest  # PyTorch refuses it.
    for params, group, kinds in zip(request.groups, groups, states, strict=True):
        for (name, param), key in zip(params, group["params"], strict=True):
            if state := dict(rest.pop(key, {})):
                check_state(name, param.shape, kinds, state)
                own[param] = {k: state.pop(k) for k in (*kinds, "master") if k in state}
                rest[key] = state
    return own, rest


def resume(link: Link, state: State, loss_scale: dict[str, Any] | None) -> None:
    """Give the engine what has been loaded. With nothing, it need not be made yet."""
    if link.engine is not None or state or loss_scale:
        engine = link.prepare()
        link.take_state(state, share=False)
        if loss_scale:
            engine.call("set_scale", **loss_scale)
