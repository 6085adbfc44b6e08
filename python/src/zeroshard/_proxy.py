"""Tensors whose values are in the engine: sharded weights, gradients and state.

A proxy has a shape and no memory. An operator on it fetches the values, runs on those,
and writes them back if it changed them; a view of it is another proxy. So autograd
saves no weights, and code that knows nothing of the engine gets the right answer.
"""

import weakref
from collections.abc import Callable
from typing import Any, SupportsIndex

import torch
from torch import Tensor
from torch._compile import _disable_dynamo
from torch._ops import OpOverload
from torch.utils._pytree import tree_map_only

from ._library import Error
from ._operators import Arguments, run
from ._source import Source

# Views are worked out on this, which has room for any and no memory.
_NOWHERE = torch.empty(1 << 50, dtype=torch.uint8, device="meta")
DATA: Any = torch._C.TensorBase.data


class Proxy(Tensor):
    """A tensor, or a view of one, whose values a source has."""

    source: Source
    _root = False  # It was made to stand for all of its source.
    __torch_function__ = torch._C._disabled_torch_function_impl  # type: ignore[assignment]

    @classmethod
    def of(cls, source: Source) -> "Proxy":
        """Return the proxy that stands for a source, whatever becomes of its views."""
        proxy = _make(source, source.shape, dtype=source.dtype)
        proxy._root = True
        return proxy

    def _viewed_as(self, view: Tensor) -> "Proxy":
        layout = view.shape, view.stride(), view.storage_offset()
        proxy = _make(self.source, *layout, dtype=view.dtype)
        torch._C._set_conj(proxy, view.is_conj())
        torch._C._set_neg(proxy, view.is_neg())
        proxy._join(self.source)
        return proxy

    def _join(self, source: Source) -> None:
        self.source = source
        # A WeakSet's callback is Python code, in which a Ctrl-C would be lost.
        source.views.add(weakref.ref(self, source.views.discard))

    @classmethod
    @_disable_dynamo  # torch.compile would otherwise trace it.
    def __torch_dispatch__(  # type: ignore[override]
        cls,
        op: OpOverload,
        types: object,
        args: Arguments = (),
        kwargs: dict[str, Any] | None = None,
    ) -> Any:
        kwargs = kwargs or {}
        if "c10d" in op.namespace:  # They go on using memory after they have returned.
            raise Error(
                "torch.distributed cannot use a tensor that zeroshard holds. Gradients"
                " are averaged and weights kept alike already; to send one, clone it"
            )
        # In inference mode, those that may or may not return a view arrive whole.
        if torch.is_inference_mode_enabled() and op._can_decompose():
            return op.decompose(*args, **kwargs)
        if torch.Tag.inplace_view in op.tags:
            if op is torch.ops.aten.set_.source_Tensor and isinstance(args[0], Proxy):
                args[0].set_data(args[1])
                return args[0]
            if isinstance(args[0], Proxy):
                raise Error(
                    f"{op} cannot change the memory or shape of a tensor that zeroshard"
                    " holds: clone it, or assign to its .data"
                )
            return op(*tree_map_only(Proxy, Proxy.memory, args), **kwargs)
        if op is torch.ops.aten._lazy_clone.default:  # It would share lent memory.
            return args[0].clone()
        if op.is_view and isinstance(base := args[0], Proxy):
            views = op(base.within(_NOWHERE.view(base.dtype)), *args[1:], **kwargs)
            return tree_map_only(Tensor, base._viewed_as, views)
        return run(op, args, kwargs)

    def within(self, whole: Tensor) -> Tensor:
        """Return this view of all its source's values."""
        flat = whole.view(-1)
        if self.dtype != self.source.dtype:
            flat = flat.view(self.dtype)
        offset = flat.storage_offset() + self.storage_offset()
        view = flat.as_strided(self.shape, self.stride(), offset)
        torch._C._set_conj(view, self.is_conj())
        torch._C._set_neg(view, self.is_neg())
        return view

    def is_whole(self) -> bool:
        """Tell whether it shows all its source's values, as they lie."""
        return self._root or (
            (self.shape, self.dtype) == (self.source.shape, self.source.dtype)
            and self.is_contiguous()
            and not self.is_neg()
        )

    def plain(self) -> Tensor:
        """Return a copy that is an ordinary tensor."""
        return self.detach().clone()

    def memory(self) -> Tensor:
        """Return an ordinary tensor that shares its values."""
        whole = self.source.expose()
        if self.is_whole():
            return whole
        if not whole.is_contiguous():
            raise Error(
                "this view cannot share memory, since its base was given .data that is"
                " not contiguous: clone it"
            )
        return self.within(whole)

    # What follows would look for memory, and so bypass the dispatcher.

    def set_data(self, values: Tensor) -> None:
        """Do what `.data = values` does."""
        if isinstance(values, Proxy) and values._place() == self._place():
            return
        source = self.source
        views = [(ref, v) for ref in source.views.copy() if (v := ref()) is not None]
        is_view = any(view is self for _, view in views)
        if is_view or (_form(values) != _form(self) and source.plane != "weights"):
            self._leave_for(real(values))
            return
        if _form(values) != _form(self):
            raise Error(
                f"a sharded weight cannot change from {_form(self)} to"
                f" {_form(values)}: cast, move and reshape a model before sharding it"
            )
        if views:  # They keep the old values, as `backup = p.data` must.
            before = Source(source.expose())
            for ref, view in views:
                source.views.remove(ref)
                view._join(before)
        source.replace(real(values))

    def _leave_for(self, memory: Tensor) -> None:
        """Stand for some memory from now on, and not for its source."""
        self.source.views -= {ref for ref in self.source.views if ref() is self}
        DATA.__set__(self, Proxy.of(alone := Source(memory)))
        self._join(alone)

    def _place(self) -> tuple[object, ...]:
        return self.source, _form(self), self.stride(), self.storage_offset()

    def _pinned(self) -> Tensor:
        """Return memory that lasts until the next step, as no tensor will hold it."""
        memory = self.memory()
        self.source.pinned = True
        return memory

    def data_ptr(self) -> int:
        return self._pinned().data_ptr()

    const_data_ptr = data_ptr

    def untyped_storage(self) -> torch.UntypedStorage:
        return self._pinned().untyped_storage()

    @property
    def __cuda_array_interface__(self) -> Any:
        if not self.is_cuda:
            raise AttributeError("the tensor is not on a GPU")
        return self._pinned().__cuda_array_interface__

    def __dlpack__(self, **options: Any) -> Any:
        return self.memory().requires_grad_(self.requires_grad).__dlpack__(**options)

    def numpy(self, *, force: bool = False) -> Any:
        return self.memory().requires_grad_(self.requires_grad).numpy(force=force)

    def apply_(self, function: Callable[..., Any]) -> Tensor:
        return self.copy_(self.plain().apply_(function))

    def is_shared(self) -> bool:
        return self.source.cell is None and self.memory().untyped_storage().is_shared()

    def share_memory_(self) -> Tensor:
        if self.source.plane == "weights":
            raise Error(
                "a sharded weight cannot move to shared memory: clone it, or train on"
                " several processes with torchrun"
            )
        self._leave_for(self.plain().share_memory_())  # type: ignore[no-untyped-call]
        return self

    def tolist(self) -> Any:
        return self.plain().tolist()

    def __float__(self) -> float:
        # torch.tensor() calls it on a list's elements, with dispatch turned off.
        return float(self.within(self.source.copy()))

    def __format__(self, spec: str) -> str:
        return format(self.plain(), spec) if spec or not self.ndim else repr(self)

    def __repr__(self) -> str:  # type: ignore[override]
        try:
            return repr(self._dressed(self.plain()))
        except Error as error:
            return f"<{_form(self)}, which cannot be read: {error}>"

    def __deepcopy__(self, memo: dict[int, Any]) -> Tensor:
        return memo.setdefault(id(self), self._dressed(self.plain()))  # type: ignore[no-any-return]

    def __reduce_ex__(self, protocol: SupportsIndex) -> Any:
        values = self._dressed(self._pinned())
        own = "source", "_root", "_is_param"
        vars(values).update({k: v for k, v in vars(self).items() if k not in own})
        return values.__reduce_ex__(protocol)  # type: ignore[no-untyped-call]

    def _dressed(self, values: Tensor) -> Tensor:
        if isinstance(self, torch.nn.Parameter):
            return torch.nn.Parameter(values, self.requires_grad)
        return values


def _make(source: Source, *layout: Any, dtype: torch.dtype) -> Proxy:
    with torch.inference_mode(False):  # A view shares its base's count of versions.
        proxy = Tensor._make_wrapper_subclass(
            Proxy, *layout, dtype=dtype, device=source.device
        )  # type: ignore[misc]
    # What still finds the storage gets an error, and not a null pointer.
    torch._C._set_throw_on_mutable_data_ptr(proxy)
    proxy.source = source
    return proxy


def real(tensor: Tensor) -> Tensor:
    """Return an ordinary tensor that shares another's values."""
    return tensor.memory() if isinstance(tensor, Proxy) else tensor


def _form(tensor: Tensor) -> str:
    return f"{list(tensor.shape)} of {tensor.dtype} on {tensor.device}"
