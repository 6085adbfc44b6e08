"""What the package keeps in a checkpoint besides the engine's state.

docs/checkpoint-format.md specifies it.
"""

import base64
import io
import json
import pickle
from numbers import Number
from typing import Any

import torch
from torch.utils._pytree import tree_map_only

from ._library import Error, call

_TRAINER, _VERSION = "pytorch", 1


def encode(head: dict[str, Any], body: dict[str, Any]) -> str:
    """Refuse now what could not be loaded. A schedule's NumPy numbers become plain."""
    body = tree_map_only(
        lambda leaf: isinstance(leaf, Number) and hasattr(leaf, "item"),
        lambda number: number.item(),
        body,
    )
    try:
        torch.save(body, file := io.BytesIO())
        _unpickle(file.getvalue())
    except (pickle.PickleError, AttributeError, TypeError) as error:
        raise TypeError(
            "extra, the parameter groups and the state may hold only what torch.load"
            " reads with weights_only: tensors, numbers, text, and containers of those"
        ) from error
    line = json.dumps({"trainer": _TRAINER, "version": _VERSION} | head)
    return base64.b64encode(line.encode() + b"\n" + file.getvalue()).decode()


def _unpickle(body: bytes) -> Any:
    return torch.load(io.BytesIO(body), "cpu", weights_only=True)


def read(path: str) -> dict[str, Any]:
    """Return the head and the body, or nothing for another program's checkpoint."""
    shared = base64.b64decode(call("shared", dir=path) or "")
    line, _, body = shared.partition(b"\n")
    try:
        head = json.loads(line)
    except ValueError:
        return {}
    if not isinstance(head, dict) or head.get("trainer") != _TRAINER:
        return {}
    if head["version"] > _VERSION:
        raise Error(f"{path} has version {head['version']}: it needs a newer zeroshard")
    return head | dict(_unpickle(body))
