"""Moving a model's weights into the engine."""

import os
import warnings
from collections.abc import Set
from pathlib import Path
from typing import Any, Literal, TypeVar

import torch
from torch import Tensor, nn

from ._engine import TYPES
from ._library import call
from ._link import Origin
from ._modules import tensors_of, unwrapped
from ._optimizer import inside
from ._peft import base_name, blank_adapters, start_adapters

Model = TypeVar("Model", bound=nn.Module)

_STORED_TYPES = {
    "BOOL": torch.bool,
    "U8": torch.uint8,
    "U16": torch.uint16,
    "U32": torch.uint32,
    "U64": torch.uint64,
    "I8": torch.int8,
    "I16": torch.int16,
    "I32": torch.int32,
    "I64": torch.int64,
    "F8_E4M3": torch.float8_e4m3fn,
    "F8_E5M2": torch.float8_e5m2,
    "F8_E8M0": torch.float8_e8m0fnu,
    "F16": torch.float16,
    "BF16": torch.bfloat16,
    "F32": torch.float32,
    "F64": torch.float64,
    "C64": torch.complex64,
}


def shard(
    model: Model,
    optimizer: torch.optim.Optimizer,
    *,
    weights: str | os.PathLike[str] | None = None,
    device: torch.device | str | None = None,
    quantize: Literal["nf4"] | None = None,
) -> Model:
    """Move a model's weights into its optimizer's engine, and return the model.

    They are then sharded and offloaded, frozen ones too, and each is fetched for the
    operator that uses it. It is collective.

        weights: a safetensors file, an index or a model's folder, to fill the model
            from. Its parameters may then be on the meta device, and are never all
            in memory. Frozen ones are read from there for as long as they are used.
        device: where the model will run, if that is not where it is.
        quantize: "nf4" keeps the weights of frozen `nn.Linear` layers in 4 bits, but
            for those of a language model's head.
    """
    link = inside(optimizer, "shard")._link
    if any(isinstance(module, torch.jit.ScriptModule) for module in model.modules()):
        raise TypeError("TorchScript keeps weights itself: shard the model unscripted")
    params: dict[int, tuple[str, Tensor]] = {
        id(p): (n, p) for n, p in model.named_parameters() if p.dtype in TYPES
    }
    if not params.keys() & link.gradients.params.keys():
        raise ValueError("the optimizer has none of the model's parameters")
    if again := [name for key, (name, _) in params.items() if key in link.sharded]:
        raise ValueError(f"parameter {again[0]!r} is sharded already")
    # This refuses a device that is absent, and gives "cuda" its index.
    target = None if device is None else torch.empty(0, device=device).device
    file = "" if weights is None else os.fspath(Path(weights))
    available = call("tensors", path=file) if file else {}
    stored = _find(unwrapped(model), file, available)
    adapters = blank_adapters(model, stored)
    _check(model, file, available, stored, adapters.keys())
    rest = [t for _, t in tensors_of(model) if id(t) in stored and id(t) not in params]
    values = _fetch(file, {stored[id(t)]: available[stored[id(t)]] for t in rest})
    before, quantised = (link.sharded, link.quantised), _quantised(model, quantize)
    link.take_in(params)
    link.quantised = link.quantised | quantised
    try:
        link.prepare(Origin(file, stored, target))
    except Exception:
        link.sharded, link.quantised = before
        raise
    for tensor in rest:
        _fill(tensor, values[stored[id(tensor)]])
    start_adapters(adapters.values(), link.resources.group)
    return model if target is None else model.to(target)


def _quantised(model: nn.Module, quantize: str | None) -> set[int]:
    """Return the ids of the weights to quantise."""
    if quantize is None:
        return set()
    if quantize != "nf4":
        raise ValueError(f"quantize is {quantize!r}, but must be 'nf4' or None")
    head = getattr(unwrapped(model), "get_output_embeddings", lambda: None)()
    layers = {m for m in model.modules() if isinstance(m, nn.Linear) and m is not head}
    frozen = {id(m.weight) for m in layers if not m.weight.requires_grad}
    others = {id(p) for m in set(model.modules()) - layers for p in m.parameters(False)}
    if frozen - others:
        return frozen - others
    raise ValueError("quantize needs frozen nn.Linear layers, and the model has none")


def _find(model: nn.Module, file: str, available: dict[str, Any]) -> dict[int, str]:
    """Return the names that a file has for a model's tensors, by their ids."""
    # transformers saves a model with no head under shorter names.
    base = f"{getattr(model, 'base_model_prefix', '')}."
    tensors = model.state_dict(keep_vars=True)
    stored: dict[int, str] = {}
    for name, tensor in tensors.items():
        short = base_name(name)
        for spelling in (name, short, short.removeprefix(base), base + short):
            if spelling in available:
                stored.setdefault(id(tensor), spelling)
    if file and not stored:
        raise ValueError(
            f"{file} has none of the model's tensors: its names begin"
            f" {sorted(available)[:2]}, and the model's {sorted(tensors)[:2]}"
        )
    return stored


def _check(
    model: nn.Module,
    file: str,
    available: dict[str, Any],
    stored: dict[int, str],
    blank: Set[int],
) -> None:
    """Refuse a file that would leave a tensor the wrong shape, or with no values."""
    for name, tensor in tensors_of(model):
        if id(tensor) in stored:
            if (shape := available[stored[id(tensor)]]["Shape"]) != [*tensor.shape]:
                raise ValueError(
                    f"{name!r} has the shape {shape} in {file},"
                    f" and {[*tensor.shape]} in the model"
                )
        elif tensor.is_meta and id(tensor) not in blank:
            lack = f"{file} lacks it" if file else "no weights were given"
            remedy = (
                "Give it values first or, if it is tied to another, tie it"
                if isinstance(tensor, nn.Parameter)
                else "accelerate.init_empty_weights() leaves buffers their values"
            )
            raise ValueError(f"{name!r} is on the meta device, and {lack}. {remedy}")
    tensors, known = model.state_dict(keep_vars=True), stored.keys() | blank
    if file and (lacking := [n for n, t in tensors.items() if id(t) not in known]):
        warnings.warn(
            f"{file} lacks {len(lacking)} of the model's tensors, such as"
            f" {lacking[0]!r}, which keep their values",
            stacklevel=3,
        )


def _fetch(file: str, wanted: dict[str, Any]) -> dict[str, Tensor]:
    """Read tensors that stay PyTorch's, such as running statistics."""
    values = {
        name: torch.empty(t["Shape"], dtype=_STORED_TYPES[t["DType"]], device="cpu")
        for name, t in wanted.items()
    }
    spans = {n: {"address": v.data_ptr(), "bytes": v.nbytes} for n, v in values.items()}
    if spans:
        call("fetch", path=file, tensors=spans)
    return values


def _fill(tensor: Tensor, values: Tensor) -> None:
    if not tensor.is_meta:
        tensor.detach().copy_(values)
        return
    values = values.to(tensor.dtype)
    if isinstance(tensor, nn.Parameter):
        values = nn.Parameter(values, tensor.requires_grad)
    torch.utils.swap_tensors(tensor, values)  # type: ignore[no-untyped-call]
