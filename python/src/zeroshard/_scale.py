"""Loss scaling that a script cannot get wrong.

Only backward sees the scale. It tells optimizers whether it began at a scaled loss, so
they know what each gradient carries, and `.grad` is always the true one.
"""

import weakref
from collections.abc import Callable
from typing import Any, ClassVar

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves, tree_map_only

from ._library import Error


class _Backward:
    """Autograd holds it as a callback, so it ends with its backward, even in error."""

    running: ClassVar[weakref.WeakSet["_Backward"]] = weakref.WeakSet()
    returns_gradients = False  # torch.autograd.grad has begun it

    def __init__(self, scale: float) -> None:
        self.scale = scale
        self.running.add(self)

    def __call__(self) -> None:
        self.running.discard(self)


def scale_of_backward() -> float:
    """Return the factor that gradients carry in the backward that is running."""
    return next((backward.scale for backward in _Backward.running), 1.0)


def stays_with_pytorch() -> bool:
    """Tell whether the running backward's gradients will not be an engine's at once."""
    return torch.is_grad_enabled() or _Backward.returns_gradients


class _Scale(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, loss: Tensor, scale: float) -> Tensor:
        context.scale = scale
        return loss * scale

    @staticmethod
    def backward(context: Any, grad: Tensor) -> tuple[Tensor, None]:
        mark = _Backward(context.scale)
        torch.autograd.Variable._execution_engine.queue_callback(mark)
        return grad * context.scale, None


class Scaled(Tensor):
    """A scaled loss. It refuses to be joined with one that has another scale."""

    scale: float

    @classmethod
    def of(cls, loss: Tensor, scale: float) -> Tensor:
        if isinstance(loss, Scaled):
            raise Error("this loss is scaled already: call scale() once, on the sum")
        return cls._mark(_Scale.apply(loss, scale), scale)  # type: ignore[no-untyped-call]

    @classmethod
    def _mark(cls, values: Tensor, scale: float) -> Tensor:
        if not values.requires_grad:
            return values
        marked = values if isinstance(values, cls) else values.as_subclass(cls)
        marked.scale = scale
        return marked

    @classmethod
    def __torch_function__(
        cls,
        function: Callable[..., Any],
        types: object,
        args: tuple[Any, ...] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> Any:
        starts = function in (
            Tensor.backward,
            torch.autograd.backward,
            torch.autograd.grad,
        )
        with torch._C.DisableTorchFunctionSubclass():
            operands = tree_leaves(args[0] if starts else (args, kwargs))
            scales = {
                t.scale if isinstance(t, Scaled) else 1.0
                for t in operands
                if isinstance(t, Tensor) and t.requires_grad
            }
            if len(scales) > 1 and (starts or torch.is_grad_enabled()):
                raise Error(
                    "a scaled loss was joined with one that has another scale, or none:"
                    " add the losses up first, and call scale() on the sum"
                )
            _Backward.returns_gradients = function is torch.autograd.grad
            try:
                results = function(*args, **kwargs or {})
            finally:
                _Backward.returns_gradients = False
            if starts or not scales:
                return results
            return tree_map_only(Tensor, lambda t: cls._mark(t, max(scales)), results)
