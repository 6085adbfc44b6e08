"""The face that an engine shows to PyTorch."""

import gc
import math
import warnings
import weakref
from collections import defaultdict
from collections.abc import Callable
from typing import Any, ClassVar, overload

import torch
from torch import Tensor, distributed
from torch._compile import _disable_dynamo
from torch.nn.parameter import is_lazy
from torch.optim.optimizer import ParamsT, StateDict

from ._ddp import teach_ddp
from ._engine import TYPES
from ._gradients import owners
from ._layout import Request
from ._library import call, number
from ._link import Link
from ._modules import synchronise_around
from ._resources import Options, Resources
from ._scale import Scaled
from ._state import State
from ._state_dict import complete, keys_of, resume, split

_LACKING = "capturable", "differentiable"


class Optimizer(torch.optim.Optimizer):
    """What zeroshard's optimizers have in common.

    Each takes its PyTorch namesake's arguments, and these keywords:

        max_grad_norm: clips as `clip_grad_norm_` would before each step.
        memory: caps the engine's memory, as bytes or as text such as "512MiB".
        offload_dir: takes what exceeds that. The default is the temporary folder.
        stage: 2 sends gradients to other ranks in each backward, and 1 only in a step.
        loss_scale: a number or "dynamic", for `scale`.
        process_group: the ranks to shard among, if not all. It must support the CPU.
        foreach, fused: are ignored.

    A step is skipped if the gradient is not finite.
    """

    max_grad_norm: float | None
    """It may be changed between steps."""
    grad_norm: float | None
    """The last step's norm over all parameters and ranks, before clipping."""
    skipped: bool
    """Whether the last step was skipped."""

    _namesake: ClassVar[Callable[..., torch.optim.Optimizer]]
    _counts: ClassVar[tuple[str, ...]] = ()  # what its namesake's state has besides

    def __init__(
        self, params: ParamsT, defaults: dict[str, Any], options: Options
    ) -> None:
        # What PyTorch refuses is refused in its words.
        self._namesake([torch.empty(0)], **defaults, foreach=options.get("foreach"))
        defaults |= {key: True for key in _LACKING if options.get(key)}
        self._open(options)
        super().__init__(params, defaults)
        self._adopt(self.param_groups)

    def _open(self, options: Options) -> None:
        self._options, self.max_grad_norm = options, options.get("max_grad_norm")
        self.grad_norm, self.skipped = None, False
        self._adopting = False  # The constructor adopts its groups all at once.
        me = weakref.proxy(self)
        self._link = Link(Resources(options), lambda: me._request())

    def _adopt(self, groups: list[dict[str, Any]]) -> None:
        """Take some groups' gradients, and start all ranks from rank 0's model."""
        link, self._adopting = self._link, True
        params = [p for group in groups for p in group["params"] if not is_lazy(p)]
        if distributed.is_available() and distributed.is_initialized():
            teach_ddp()
        if link.resources.group.size > 1:
            if any(id(param) in owners for param in params):
                gc.collect()  # Ranks must agree on whether their optimizer is alive.
            link.synchronise(params)
            synchronise_around([id(param) for param in params], link.resources.group)
        for param in params:
            link.gradients.watch(param)

    def _rule(self, group: dict[str, Any]) -> dict[str, Any]:
        """Describe a parameter group's rule to the engine."""
        raise NotImplementedError

    def _settings(
        self, groups: list[dict[str, Any]]
    ) -> tuple[dict[str, Any], list[list[str]]]:
        """Return groups' settings for the engine, and the kinds of state they keep."""
        for group in groups:
            if lacking := [option for option in _LACKING if group.get(option)]:
                raise ValueError(
                    f"zeroshard's optimizers have no {lacking[0]}: leave it False"
                )
        bound = math.inf if self.max_grad_norm is None else self.max_grad_norm
        try:
            rules = [self._rule(group) for group in groups]
        except KeyError as key:
            kind = type(self).__name__
            raise ValueError(f"a parameter group lacks {kind}'s {key}") from None
        settings = {"rules": rules, "maxNorm": number(bound)}
        states = call("check", **settings)
        return settings, [[*self._counts, *kinds] for kinds in states]

    def _request(self) -> Request:
        groups: list[list[tuple[str, Tensor]]] = []
        for group in self.param_groups:
            first, params = sum(map(len, groups)), group["params"]
            names = group.get("param_names") or map(
                str, range(first, first + len(params))
            )
            groups.append(list(zip(names, params, strict=True)))
        settings, states = self._settings(self.param_groups)
        return Request(settings, groups, states, self.state)

    def add_param_group(self, param_group: dict[str, Any]) -> None:
        """Add parameters, at any time."""
        super().add_param_group(param_group)
        try:
            added = self._request().groups[-1]
            for name, param in added:
                if param.dtype not in TYPES:
                    raise ValueError(
                        f"parameter {name!r} is {param.dtype},"
                        " but must be float32, bfloat16 or float16"
                    )
        except ValueError:
            self.param_groups.pop()
            raise
        if self._adopting:
            self._adopt(self.param_groups[-1:])

    @overload
    def step(self, closure: None = None) -> None: ...
    @overload
    def step(self, closure: Callable[[], float]) -> float: ...
    @_disable_dynamo  # torch.compile has nothing to gain in it.
    def step(self, closure: Callable[[], float] | None = None) -> float | None:
        """Average, unscale and clip the gradient, and update."""
        with torch.enable_grad():
            loss = closure() if closure else None
        link = self._link
        with torch.no_grad():
            engine = link.gradients.before_step()
            with link.lend(self.state, updating=True):
                result = engine.call("step", **self._settings(self.param_groups)[0])
            link.gradients.after_step(result["Given"])
        self.grad_norm, self.skipped = float(result["GradNorm"]), result["Skipped"]
        updated = [] if self.skipped else [link.entries[i] for i in result["Given"]]
        for entry in updated:
            link.states.show(self.state, entry, link.cells[entry.key])
        # Autograd must notice that the weights it saved are stale.
        torch.autograd.graph.increment_version([entry.param for entry in updated])
        if self.skipped and not self._link.resources.dynamic:
            culprit = result["NonFinite"]
            warnings.warn(
                f"a step was skipped: parameter {culprit!r} has no finite gradient",
                stacklevel=5,
            )
        return loss

    @_disable_dynamo
    def zero_grad(self, set_to_none: bool = True) -> None:
        """Clear the gradient. So do `model.zero_grad()` and `p.grad = None`."""
        super().zero_grad(set_to_none)
        self._link.gradients.clearing.note_script()
        self._link.gradients.settle()

    def compute_grad_norm(self) -> float:
        """Return the norm of the gradient so far, before clipping. It is collective."""
        return float(self._link.gradients.gather().call("grad_norm"))

    def scale(self, loss: Tensor) -> Tensor:
        """Return the loss times `loss_scale`, for backward. `.grad` is without it."""
        if not self._link.resources.scaled:
            return loss
        return Scaled.of(loss, self._link.prepare().scale().state["Scale"], owners)

    def memory_stats(self) -> dict[str, int]:
        """Return the bytes that this rank holds, has held at most, and has moved."""
        stats = self._link.resources.pool.call("stats")
        host, disk = stats["Host"], stats["Disk"]
        return {
            "host_bytes": host["Held"],
            "peak_host_bytes": host["Peak"],
            "disk_bytes": disk["Held"],
            "peak_disk_bytes": disk["Peak"],
            "disk_written_bytes": disk["In"],
            "disk_read_bytes": disk["Out"],
        }

    def state_dict(self) -> StateDict:
        """Return the state in PyTorch's own form, whose tensors are the live ones.

        `zeroshard.save` is quicker than pickling it, and keeps within `memory`.
        """

        def completed(_: object, saved: StateDict) -> None:
            complete(saved, self._request(), self._link)

        # It goes before a script's own hooks, so that they see all of it.
        with self.register_state_dict_post_hook(completed, prepend=True):
            return super().state_dict()

    def load_state_dict(self, state_dict: StateDict) -> None:
        """Copy the state of this kind of optimizer, or of its PyTorch namesake."""
        own: State = {}
        loss_scale = None

        def withhold(_: object, saved: StateDict) -> StateDict:
            """Keep the engine's part from PyTorch, which would cast it."""
            nonlocal own, loss_scale
            states = self._settings(saved["param_groups"])[1]
            own, rest = split(saved, self._request(), states)
            loss_scale = saved.get("loss_scale")
            return saved | {"state": rest}

        def take(_: object) -> None:
            for param, state in own.items():
                self.state[param] |= state
            resume(self._link, self.state, loss_scale)

        with (
            self.register_load_state_dict_pre_hook(withhold),
            self.register_load_state_dict_post_hook(take, prepend=True),
        ):
            super().load_state_dict(state_dict)

    def __getstate__(self) -> dict[str, Any]:
        saved = self.state_dict()
        keys, state = keys_of(saved, self._request()), saved["state"]
        return super().__getstate__() | {
            "state": defaultdict(dict, {p: state[k] for p, k in keys if k in state}),
            "options": self._options | {"max_grad_norm": self.max_grad_norm},
            "loss_scale": saved.get("loss_scale"),
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Take what was pickled. PyTorch's load_state_dict comes here too."""
        options, loss_scale = state.pop("options", None), state.pop("loss_scale", None)
        super().__setstate__(state)
        if options is not None:
            self._open(options)
            self._adopt(self.param_groups)
            resume(self._link, self.state, loss_scale)


def inside(optimizer: object, use: str) -> Optimizer:
    """Return the zeroshard optimizer in a wrapper, such as Accelerate's."""
    inner = getattr(optimizer, "__dict__", {}).values()
    for candidate in inner:
        if isinstance(candidate, torch.optim.Optimizer):
            return inside(candidate, use)
    if not isinstance(optimizer, Optimizer):
        raise TypeError(f"{use} needs a zeroshard optimizer, not {type(optimizer)}")
    return optimizer
