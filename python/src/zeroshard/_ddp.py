"""DistributedDataParallel, taught to leave zeroshard's parameters to zeroshard.

Lightning, Accelerate and transformers all wrap a model in it, before or after they make
the optimizer. It goes on sharing buffers, and averaging any other parameters.
"""

import functools
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import distributed, nn
from torch._compile import _disable_dynamo
from torch.nn.parallel import DistributedDataParallel

from ._gradients import owners
from ._library import Error
from ._proxy import Proxy
from ._wrappers import Forward, forwards

_STAND_IN = "_zeroshard_stand_in"

# The ids of the parameters that each wrapper's reducer lacks.
_left_out = weakref.WeakKeyDictionary[nn.Module, set[int]]()


@functools.cache
def teach_ddp() -> None:
    """Extend the class itself, since no hook reaches the wrappers that others make."""
    cls: Any = DistributedDataParallel
    make, pre_forward = cls.__init__, cls._pre_forward

    @functools.wraps(make)
    def make_around(ddp: Any, module: nn.Module, *args: Any, **kwargs: Any) -> None:
        # It would gather sharded weights to broadcast them, and allocate their buckets.
        sharded = {id(p) for p in module.parameters() if isinstance(p, Proxy)}
        with _hidden(module, sharded) as ignored:
            make(ddp, module, *args, **kwargs)
        ddp.parameters_to_ignore -= ignored
        _left_out[ddp] = sharded

    @_disable_dynamo
    def before_forward(ddp: Any, *args: Any, **kwargs: Any) -> Any:
        if torch.is_grad_enabled():
            _share_out(ddp)
        return pre_forward(ddp, *args, **kwargs)

    cls.__init__, cls._pre_forward = make_around, before_forward
    # On several CPU processes, transformers resumes any optimizer onto "cpu:0", a
    # device that torch.load does not know. The number only orders its attempts.
    torch.serialization.register_package(
        97, lambda _: None, lambda data, place: data if place == "cpu:0" else None
    )


@contextmanager
def _hidden(module: Any, keys: set[int]) -> Iterator[set[str]]:
    """Hide some parameters from a reducer that is made now, and yield their names.

    It needs at least one, so it gets a stand-in that never has a gradient.
    """
    if not keys:
        yield set()
        return
    named = [*module.named_parameters(remove_duplicate=False)]
    names = {name for name, param in named if id(param) in keys}
    names |= {f".{name}" for name in names}  # how it spells the outermost module's
    theirs = getattr(module, "_ddp_params_and_buffers_to_ignore", [])
    module._ddp_params_and_buffers_to_ignore = [*theirs, *names]
    if not any(p.requires_grad for _, p in named if id(p) not in keys):
        module._parameters[_STAND_IN] = nn.Parameter(
            torch.zeros(1, device=named[0][1].device)
        )
    try:
        yield names - set(theirs)
    finally:
        module._ddp_params_and_buffers_to_ignore = theirs
        module._parameters.pop(_STAND_IN, None)


def _share_out(ddp: Any) -> None:
    """Settle who averages each of a wrapper's parameters, and tell our optimizers."""
    named, ignored = ddp.module.named_parameters(), ddp.parameters_to_ignore
    keys = dict.fromkeys(
        id(p) for n, p in named if id(p) in owners and n not in ignored
    )
    for owner in {owners[key] for key in keys}:
        _refuse_what_differs(ddp, owner.resources.group.ranks)
    if ours := set(keys):
        forwards[ddp] = Forward(keys, ddp.require_backward_grad_sync)
    else:
        forwards.pop(ddp, None)
    if ours == _left_out.get(ddp, set()):
        return
    with _hidden(ddp.module, ours) as ignored:
        ddp.parameters_to_ignore |= ignored
        params, sparse = ddp._build_params_for_reducer()
        names = ddp._build_debug_param_to_name_mapping(params)
        ddp.parameters_to_ignore -= ignored
    static, ddp.static_graph = ddp.static_graph, False
    ddp._remove_autograd_hooks()
    ddp._ddp_init_helper(params, sparse, names, static)
    if static:
        ddp._set_static_graph()
    _left_out[ddp] = ours


def _refuse_what_differs(ddp: Any, ranks: list[int]) -> None:
    if (wrapped := distributed.get_process_group_ranks(ddp.process_group)) != ranks:
        raise Error(
            f"DistributedDataParallel has the ranks {wrapped}, and the optimizer"
            f" {ranks}: give both the same process_group"
        )
    if ddp._comm_hooks:
        raise Error(
            "zeroshard averages gradients itself, so DistributedDataParallel's"
            " communication hook would never run: leave it out"
        )
    if ddp._join_config.enable:
        raise Error(
            "join() cannot take a zeroshard optimizer's steps for a rank that has no"
            " more data: leave it out, and give every rank as many batches"
        )
