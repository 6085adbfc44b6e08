"""Loss scaling that a script cannot get wrong.

Only backward sees the scale. It tells optimizers whether it began at a scaled loss, so
they know what each gradient carries, and `.grad` is always the true one.
"""

import weakref
from collections.abc import Callable, Container, Iterable, Iterator
from typing import Any, ClassVar

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves, tree_map_only
from torch.utils.hooks import RemovableHandle

from ._library import Error


class _Backward:
    """Autograd holds it as a callback, so it ends with its backward, even in error."""

    running: ClassVar[weakref.WeakSet["_Backward"]] = weakref.WeakSet()
    returns_gradients = False  # torch.autograd.grad has begun it

    def __init__(self, scale: float, others: Iterable[Tensor]) -> None:
        """`others` are parameters that no optimizer of ours would unscale."""
        self.scale = scale
        done = {key for backward in self.running for key in backward._hooks}
        self._hooks: dict[int, RemovableHandle] = {
            id(param): param.register_hook(
                lambda grad: grad if grad is None else grad / scale
            )  # type: ignore[no-untyped-call]
            for param in others
            if id(param) not in done
        }
        self._unhook = weakref.finalize(self, _remove, self._hooks.values())
        self.running.add(self)

    def __call__(self) -> None:
        self.running.discard(self)
        self._unhook()


def _remove(hooks: Iterable[RemovableHandle]) -> None:
    for hook in hooks:
        hook.remove()


def _parameters_below(root: Any) -> Iterator[Tensor]:
    seen, nodes = {root}, [root]
    while nodes:
        node = nodes.pop()
        if isinstance(leaf := getattr(node, "variable", None), torch.nn.Parameter):
            yield leaf
        below = {next_ for next_, _ in node.next_functions if next_ is not None} - seen
        seen |= below
        nodes += below


def scale_of_backward() -> float:
    """Return the factor that gradients carry in the backward that is running."""
    return next((backward.scale for backward in _Backward.running), 1.0)


def stays_with_pytorch() -> bool:
    """Tell whether the running backward's gradients will not be an engine's at once."""
    return torch.is_grad_enabled() or _Backward.returns_gradients


class _Scale(torch.autograd.Function):
    @staticmethod
    def forward(
        context: Any, loss: Tensor, scale: float, ours: Container[int]
    ) -> Tensor:
        context.scale, context.ours = scale, ours
        return loss * scale

    @staticmethod
    def backward(context: Any, grad: Tensor) -> tuple[Tensor, None, None]:
        others = [p for p in _parameters_below(context) if id(p) not in context.ours]
        mark = _Backward(context.scale, others)
        torch.autograd.Variable._execution_engine.queue_callback(mark)
        return grad * context.scale, None, None


class Scaled(Tensor):
    """A scaled loss. It refuses to be joined with one that has another scale."""

    scale: float

    @classmethod
    def of(cls, loss: Tensor, scale: float, ours: Container[int]) -> Tensor:
        """`ours` has the ids of the parameters whose optimizers see to the scale."""
        if isinstance(loss, Scaled):
            raise Error("this loss is scaled already: call scale() once, on the sum")
        if not loss.requires_grad:  # Or it could be made a plain loss's factor.
            loss = loss.detach().requires_grad_(loss.is_floating_point())
        return cls._mark(_Scale.apply(loss, scale, ours), scale)  # type: ignore[no-untyped-call]

    def __format__(self, spec: str) -> str:
        return format(self.detach(), spec)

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
