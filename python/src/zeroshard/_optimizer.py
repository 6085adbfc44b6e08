"""The face that an engine shows to PyTorch."""

import math
import warnings
import weakref
from collections.abc import Callable
from typing import Any, overload

import torch
from torch import Tensor
from torch.optim.optimizer import ParamsT, StateDict

from ._layout import Request
from ._library import Error, call, number
from ._link import Link
from ._resources import Options, Resources
from ._state import Elsewhere, check_state, write_state

_TYPES = torch.float32, torch.bfloat16, torch.float16
_LACKING = "amsgrad", "maximize", "dampening", "capturable", "differentiable"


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

    A step consumes the gradient, and is skipped if that is not finite.
    """

    max_grad_norm: float | None
    """It may be changed between steps."""
    grad_norm: float | None = None
    """The last step's norm over all parameters and ranks, before clipping."""
    skipped: bool = False
    """Whether the last step was skipped."""

    def __init__(
        self, params: ParamsT, defaults: dict[str, Any], options: Options
    ) -> None:
        self.max_grad_norm = options.get("max_grad_norm")
        self._awaits_scale = options.get("loss_scale", 1) != 1
        defaults |= {key: True for key in _LACKING if options.get(key)}
        me = weakref.proxy(self)
        self._link = Link(Resources(options), lambda: me._request())
        super().__init__(params, defaults)

    @property  # type: ignore[override]
    def state(self) -> Elsewhere:
        """It is empty, as the engine has the state: see `state_dict`."""
        return self._state

    @state.setter
    def state(self, _: object) -> None:
        if hasattr(self, "_state"):  # PyTorch's constructor sets it once.
            self._state.refuse()
        link = self._link
        self._state: Elsewhere = Elsewhere(
            lambda: link.engine is not None and any(link.engine.updates())
        )

    def _rule(self, group: dict[str, Any]) -> dict[str, Any]:
        """Describe a parameter group's rule to the engine."""
        raise NotImplementedError

    def _settings(
        self, groups: list[dict[str, Any]]
    ) -> tuple[dict[str, Any], list[list[str]]]:
        """Return groups' settings for the engine, and the kinds of state they keep."""
        for group in groups:
            if lacking := [option for option in _LACKING if group.get(option)]:
                raise ValueError(f"zeroshard's optimizers have no {lacking[0]}")
        bound = math.inf if self.max_grad_norm is None else self.max_grad_norm
        try:
            rules = [self._rule(group) for group in groups]
            settings = {"rules": rules, "maxNorm": number(bound)}
            return settings, call("check", **settings)
        except KeyError as key:
            kind = type(self).__name__
            raise ValueError(f"a parameter group lacks {kind}'s {key}") from None
        except Error as error:
            raise ValueError(error) from None

    def _request(self) -> Request:
        groups: list[list[tuple[str, Tensor]]] = []
        for group in self.param_groups:
            first, params = sum(map(len, groups)), group["params"]
            names = group.get("param_names") or map(
                str, range(first, first + len(params))
            )
            groups.append(list(zip(names, params, strict=True)))
        settings, states = self._settings(self.param_groups)
        return Request(settings, groups, states)

    def add_param_group(self, param_group: dict[str, Any]) -> None:
        """Add parameters, at any time."""
        super().add_param_group(param_group)
        try:
            added = self._request().groups[-1]
            for name, param in added:
                if param.dtype not in _TYPES:
                    raise ValueError(
                        f"parameter {name!r} is {param.dtype},"
                        " but must be float32, bfloat16 or float16"
                    )
        except ValueError:
            self.param_groups.pop()
            raise
        for _, param in added:
            self._link.adopt(param)

    @overload
    def step(self, closure: None = None) -> None: ...
    @overload
    def step(self, closure: Callable[[], float]) -> float: ...
    def step(self, closure: Callable[[], float] | None = None) -> float | None:
        """Average, unscale and clip the gradient, update, and set `.grad` to None."""
        with torch.enable_grad():
            loss = closure() if closure else None
        gradients = self._link.gradients
        with torch.no_grad(), self._link.lend_weights() as engine:
            gradients.sweep()
            result = engine.call("step", **self._request().settings)
        self.grad_norm, self.skipped = float(result["GradNorm"]), result["Skipped"]
        if self._awaits_scale and gradients.held:
            warnings.warn(
                "the step divided by loss_scale, but scale(loss) has not been called",
                stacklevel=3,
            )
        # Autograd must notice that the weights it saved are stale.
        if not self.skipped:
            changed = [gradients.params[key] for key in gradients.held]
            torch.autograd.graph.increment_version(changed)
        gradients.consumed()
        if self.skipped and not self._link.resources.dynamic:
            culprit = result["NonFinite"]
            warnings.warn(
                f"a step was skipped: parameter {culprit!r} has no finite gradient",
                stacklevel=3,
            )
        return loss

    def zero_grad(self, set_to_none: bool = True) -> None:
        """Clear the gradient. So do `model.zero_grad()` and `p.grad = None`."""
        super().zero_grad(set_to_none)
        self._link.gradients.settle()

    def compute_grad_norm(self) -> float:
        """Return what `grad_norm` would be after a step now. It is collective."""
        engine = self._link.prepare()
        self._link.gradients.sweep()
        return float(engine.call("grad_norm"))

    def scale(self, loss: Tensor) -> Tensor:
        """Return the loss times `loss_scale`, for backward. A step divides again."""
        self._awaits_scale = False
        return loss * self._link.prepare().loss_scale()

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
        """Return a copy of the whole state, in PyTorch's own form. It is collective.

        `zeroshard.save` is quicker, and keeps within `memory`.
        """
        # It goes before a script's own hooks, so that they see the state.
        with self.register_state_dict_post_hook(self._give_state, prepend=True):
            return super().state_dict()

    def _give_state(self, _: object, saved: StateDict) -> None:
        keys, spare = self._keys(saved), self._link.resources.spare
        saved["state"] = {
            keys[entry.key]: {
                k: v if k == "step" else spare(v) for k, v in state.items()
            }
            for entry, state in self._link.states()
            if entry.key in keys
        }

    def _keys(self, saved: StateDict) -> dict[int, Any]:
        """Return what a state_dict calls each parameter, by its id."""
        own = (id(param) for group in self.param_groups for param in group["params"])
        keys = (key for group in saved["param_groups"] for key in group["params"])
        return dict(zip(own, keys, strict=True))

    def load_state_dict(self, state_dict: StateDict) -> None:
        """Take the state of this kind of optimizer, or of its PyTorch namesake."""
        given: StateDict = {}
        before = self.param_groups

        def withhold(_: object, saved: StateDict) -> StateDict:
            given.update(saved)  # PyTorch would copy it, in the parameters' types.
            return saved | {"state": {}}

        def take(_: object) -> None:
            keys = self._keys(given)
            try:
                self._take_state({k: given["state"].get(keys[k], {}) for k in keys})
            except ValueError:
                self.param_groups = before
                raise

        with (
            self.register_load_state_dict_pre_hook(withhold),
            self.register_load_state_dict_post_hook(take, prepend=True),
        ):
            super().load_state_dict(state_dict)

    def _take_state(self, states: dict[int, dict[str, Any]]) -> None:
        link, request = self._link, self._request()
        for params, kinds in zip(request.groups, request.states, strict=True):
            for name, param in params:
                check_state(name, param.shape, kinds, states[id(param)])
        link.trained.update(key for key, state in states.items() if state)
        if link.engine is None and not any(states.values()):
            return
        with link.lend_weights():
            for entry in link.entries:
                if entry.group is not None:
                    write_state(link.cells[entry.key], entry.state, states[entry.key])

    def __getstate__(self) -> dict[str, Any]:
        raise TypeError(
            "a zeroshard optimizer cannot be pickled or copied:"
            " use its state_dict(), or zeroshard.save"
        )
