"""The optimizers, which differ only in their rules."""

from typing import Any, Unpack

import torch
from torch import Tensor
from torch.optim.optimizer import ParamsT

from ._library import number
from ._optimizer import Optimizer
from ._resources import Options


class Adam(Optimizer):
    """`torch.optim.Adam`, with the keywords of `Optimizer`."""

    _namesake, _counts = torch.optim.Adam, ("step",)

    def __init__(
        self,
        params: ParamsT,
        lr: float | Tensor = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
        amsgrad: bool = False,
        *,
        maximize: bool = False,
        decoupled_weight_decay: bool = False,
        **options: Unpack[Options],
    ) -> None:
        defaults = {
            "lr": lr,
            "betas": tuple(float(b) if isinstance(b, int) else b for b in betas),
            "eps": eps,
            "weight_decay": weight_decay,
            "amsgrad": amsgrad,
            "maximize": maximize,
            "decoupled_weight_decay": decoupled_weight_decay,
        }
        super().__init__(params, defaults, options)

    def _rule(self, group: dict[str, Any]) -> dict[str, Any]:
        decoupled = group.get("decoupled_weight_decay") or isinstance(self, AdamW)
        return {
            "kind": "adamw" if decoupled else "adam",
            "lr": number(group["lr"]),
            "beta1": number(group["betas"][0]),
            "beta2": number(group["betas"][1]),
            "eps": number(group["eps"]),
            "weightDecay": number(group["weight_decay"]),
            "amsgrad": bool(group.get("amsgrad")),
            "maximize": bool(group.get("maximize")),
        }


class AdamW(Adam):
    """`torch.optim.AdamW`, with the keywords of `Optimizer`."""

    def __init__(
        self,
        params: ParamsT,
        lr: float | Tensor = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 1e-2,
        amsgrad: bool = False,
        *,
        maximize: bool = False,
        **options: Unpack[Options],
    ) -> None:
        super().__init__(
            params,
            lr,
            betas,
            eps,
            weight_decay,
            amsgrad,
            maximize=maximize,
            decoupled_weight_decay=True,
            **options,
        )


class AdamW8bit(AdamW):
    """`AdamW` with each moment in about a byte, and without `amsgrad`.

    `state` and `state_dict()` show the moments in float32, so either loads the other's.
    """

    def _rule(self, group: dict[str, Any]) -> dict[str, Any]:
        return super()._rule(group) | {"kind": "adamw8bit"}


class SGD(Optimizer):
    """`torch.optim.SGD`, with the keywords of `Optimizer`."""

    _namesake = torch.optim.SGD

    def __init__(
        self,
        params: ParamsT,
        lr: float | Tensor = 1e-3,
        momentum: float = 0,
        dampening: float = 0,
        weight_decay: float = 0,
        nesterov: bool = False,
        *,
        maximize: bool = False,
        **options: Unpack[Options],
    ) -> None:
        defaults = {
            "lr": lr,
            "momentum": momentum,
            "dampening": dampening,
            "weight_decay": weight_decay,
            "nesterov": nesterov,
            "maximize": maximize,
        }
        super().__init__(params, defaults, options)

    def _rule(self, group: dict[str, Any]) -> dict[str, Any]:
        return {
            "kind": "sgd",
            "lr": number(group["lr"]),
            "momentum": number(group["momentum"]),
            "weightDecay": number(group["weight_decay"]),
            "dampening": number(group.get("dampening", 0)),
            "nesterov": bool(group["nesterov"]),
            "maximize": bool(group.get("maximize")),
        }
