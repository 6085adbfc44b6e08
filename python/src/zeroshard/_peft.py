"""What `shard` must know of peft, to fill a model that it has wrapped."""

import re
from collections.abc import Callable, Container, Iterable
from functools import partial
from typing import Any

import torch

from ._group import Group

_ADDED = re.compile(
    r"^base_model\.model\.|(?<=\.)(base_layer|original_module|modules_to_save\.[^.]+)\."
)


def base_name(name: str) -> str:
    """Return the name that a tensor had before peft wrapped its model and its layer."""
    return _ADDED.sub("", name)


def blank_adapters(model: Any, stored: Container[int]) -> dict[int, Callable[[], None]]:
    """Return the ids of LoRA's tensors that have no values, with what gives them some.

    peft puts an adapter on its layer's device, so on the meta device it loses them.
    """
    blank: dict[int, Callable[[], None]] = {}
    configs = {
        n: c for m in model.modules() for n, c in vars(m).get("peft_config", {}).items()
    }
    for layer in model.modules():
        for adapter in layer.r if hasattr(layer, "reset_lora_parameters") else []:
            config, start = configs[adapter], layer.reset_lora_parameters
            params = [
                param
                for name, param in layer.named_parameters()
                if name.startswith("lora_") and name.split(".")[1] == adapter
                if param.is_meta and id(param) not in stored
            ]
            if params and (
                config.init_lora_weights not in (True, "gaussian") or config.use_dora
            ):
                raise ValueError(
                    f"the adapter {adapter!r} starts from its model's weights, or from"
                    " values that it lost on the meta device: shard the model first,"
                    " then add the adapter, and give that to add_param_group"
                )
            blank |= dict.fromkeys(
                map(id, params), partial(start, adapter, config.init_lora_weights)
            )
    return blank


def start_adapters(starts: Iterable[Callable[[], None]], group: Group) -> None:
    """Give adapters their first values, from the same seed on every rank."""
    if not (starts := list(dict.fromkeys(starts))):
        return
    seed = group.agree_on(int(torch.randint(1 << 62, (), device="cpu")))
    with torch.random.fork_rng():
        torch.manual_seed(seed)
        for start in starts:
            start()
