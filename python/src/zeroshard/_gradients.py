"""Gradients on their way from autograd to the engine.

Once the engine has a parameter's gradient, `.grad` is a proxy for it. A script clears
or replaces that as it would any other, and `Gradients.settle` finds out afterwards.
"""

import functools
import weakref
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.utils.hooks import RemovableHandle, unserializable_hook

from ._clearing import By, Clearing
from ._engine import Cell, Engine
from ._gradient import Gradient, Status, backward_number
from ._library import Error
from ._proxy import Proxy, real
from ._resources import Resources
from ._scale import scale_of_backward, stays_with_pytorch
from ._source import retire
from ._wrappers import Forward, forward_of, refuse_unsynced

# A parameter's gradient lies in one engine: that of the latest optimizer to have it.
# Any other optimizer copies `.grad` for its step.
owners: weakref.WeakValueDictionary[int, "Gradients"] = weakref.WeakValueDictionary()


class Gradients:
    """Hands an optimizer's gradients to its engine. It knows parameters by id."""

    def __init__(self, resources: Resources, prepare: Callable[[], Engine]) -> None:
        """`prepare` is called before each backward's first gradient, to set `cells`."""
        self.resources, self._prepare = resources, prepare
        self.params: dict[int, Tensor] = {}
        self.cells: dict[int, Cell] = {}  # of those that are trained
        self.clearing = Clearing()
        self._held: dict[int, Gradient] = {}
        self._in_engine: set[int] = set()  # those that the engine may have one for
        self._hooks: dict[int, list[RemovableHandle]] = {}  # of those that it owns
        self._arriving: set[int] = set()  # those that autograd is about to add to
        self._backward: int | None = None  # whose end is awaited
        self._adding = False  # that one has given the engine a gradient
        self._unsynced = False  # The gradient's last backward was under no_sync().
        # A script with no backward may assign gradients once, and step many times.
        self._may_reuse = resources.group.size == 1
        self._carried = 1.0  # the loss scale in the engine's gradient
        weakref.finalize(self, _unhook, self.params, self._hooks)

    def watch(self, param: Tensor) -> None:
        """Take a parameter's gradients from now on, even if it is frozen for now."""
        if (key := id(param)) in self._hooks:
            return
        me = weakref.proxy(self)
        if (owner := owners.get(key)) is not None:
            if key in self.params:
                return
            owner._give_up(key)
        owners[key], self.params[key], trained = self, param, param.requires_grad
        param.requires_grad_(True)
        self._hooks[key] = [
            param.register_hook(unserializable_hook(lambda g: me._expect(key, g))),  # type: ignore[no-untyped-call]
            param.register_post_accumulate_grad_hook(lambda p: me._collect(p)),  # type: ignore[no-untyped-call]
        ]
        param.requires_grad_(trained)

    def _give_up(self, key: int) -> None:
        for hook in self._hooks.pop(key):
            hook.remove()
        if self._is(key, Status.SPENT) and self.clearing.by is not By.SCRIPT:
            self.params[key].grad = None
        if key in self._held:
            retire(self._held, key, self.holds(key))

    def holds(self, key: int, source: Gradient | None = None) -> bool:
        """Tell whether `.grad` is the engine's gradient, and of any `source` given."""
        grad, held = self.params[key].grad, self._held.get(key)
        if not isinstance(grad, Proxy) or source not in (None, held):
            return False
        return grad.source is held and grad.is_whole()

    def may_have(self, key: int) -> bool:
        """Tell whether a step may find a gradient, which could be another rank's."""
        return key in self._in_engine or self.resources.group.size > 1

    def _is(self, key: int, status: Status) -> bool:
        return self.holds(key) and self._held[key].status is status

    def _in_order(self) -> list[int]:
        """Return the keys that have a source, in an order that is every rank's."""
        return [key for key in self.params if key in self._held]

    # In a backward

    def _expect(self, key: int, grad: Tensor | None) -> Tensor | None:
        """Make ready for a gradient that autograd has computed."""
        if stays_with_pytorch():
            self._arriving.discard(key)
            scale = scale_of_backward()
            return None if grad is None or scale == 1 else grad / scale
        if self.params[key].grad is not None and not self.holds(key):
            self._begin_with(key)  # That takes the script's gradient first.
        self._arriving.add(key)
        return None

    def _collect(self, param: Tensor) -> None:
        key, grad = id(param), param.grad
        # One from create_graph may be differentiated, and so waits for the step.
        if grad is not None and key in self._arriving and not self.holds(key):
            param.grad = None
            self.accumulate(key, grad)
            if key not in self.cells:  # It has been taken out of the optimizer.
                param.grad = grad
        self._arriving.discard(key)

    def accumulate(self, key: int, grad: Tensor) -> None:
        """Add what autograd, or a script's hook, has for a parameter."""
        self._begin_with(key)
        if key not in self.cells:
            return
        if key in self._held and (
            not self.holds(key)
            or (key in self._in_engine and self._is(key, Status.ZEROED))
        ):
            self.settle()  # The script has cleared it within this backward.
        self._add(key, grad, scale_of_backward() if key in self._arriving else 1)
        self._arriving.discard(key)
        self._hold(key)

    def _begin_with(self, key: int) -> None:
        """Begin a backward, in each optimizer that shares the parameter's wrapper.

        They do so in the wrapper's order, whichever parameters this rank has used.
        """
        forward = self._forward_of(key)
        if self._backward != backward_number():
            for owner in dict.fromkeys(
                map(owners.get, forward.keys if forward else [key])
            ):
                if owner is not None:
                    owner._begin(forward)
        self._unsynced |= forward is not None and not forward.averages

    def _forward_of(self, key: int) -> Forward | None:
        return forward_of(key) if self.resources.group.size > 1 else None

    def _begin(self, forward: Forward | None) -> None:
        if self._backward == (number := backward_number()):
            return
        self._backward, self._may_reuse = number, False
        self._adding = self._unsynced = False
        self._drop_spent()
        self.sweep(owned_only=True)
        self._adding = True
        self._unsynced = forward is not None and not forward.averages
        end = functools.partial(self._end, wrapped=forward is not None)
        torch.autograd.Variable._execution_engine.queue_callback(end)

    def _end(self, wrapped: bool) -> None:
        self._backward, self._adding = None, False
        if not self.cells:
            return
        engine = next(iter(self.cells.values())).engine
        if wrapped and not self._unsynced:
            engine.call("grad_norm")  # Others may have more backwards under no_sync().
        # A rank has a shard of what only others gave, and must see that cleared too.
        self._show(engine.call("end"))
        for key in self._in_order():
            self._held[key].tidy()
            self._held[key].pull()

    # Between backwards

    def _add(self, key: int, grad: Tensor, scale: float = 1) -> None:
        if scale != self._carried:
            grad = grad.float() * (self._carried / scale)
        self._in_engine.add(key)
        self.cells[key].add(grad)

    def _hold(self, key: int, status: Status = Status.LIVE) -> Gradient:
        """Have `.grad` stand for a gradient that the engine has."""
        if key not in self._held:
            self._held[key] = Gradient(self, key)
        source = self._held[key]
        source.status = status
        if not self.holds(key):
            self.params[key].grad = Proxy.of(source)
        return source

    def _show(self, indices: list[int], status: Status = Status.LIVE) -> None:
        """Take in which of its parameters the engine has a gradient for."""
        given = set(indices)
        self._in_engine = {k for k, cell in self.cells.items() if cell.index in given}
        for key in self._in_engine & self._hooks.keys():
            if self.params[key].grad is None or self.holds(key):
                self._hold(key, status)

    def check_read(self, key: int) -> None:
        """Refuse to read a `.grad` that in PyTorch would be this rank's own."""
        if self.resources.group.size == 1 or key not in self._held:
            return
        if self._adding and backward_number() is not None:
            raise Error(
                ".grad was read during backward, before the ranks' gradients have been"
                " averaged: read it after backward, or use the gradient that"
                " register_hook gives"
            )
        if self._unsynced:
            refuse_unsynced()

    def written(self, key: int) -> None:
        self._in_engine.add(key)

    def settle(self) -> None:
        """Drop from the engine each gradient whose `.grad` was cleared or replaced."""
        for key in [key for key in self._in_order() if not self.holds(key)]:
            retire(self._held, key)
        gone = self._in_engine - {
            k for k, g in self._held.items() if g.status is not Status.ZEROED
        }
        if not gone:
            return
        some = sorted(self.cells[key].index for key in gone)
        engine = self.cells[next(iter(gone))].engine
        engine.call("drop", params=[] if gone == self._in_engine else some)
        self._in_engine -= gone
        self._unsynced &= bool(self._in_engine)

    def sweep(self, owned_only: bool = False) -> Engine:
        """Make the engine's gradient what each `.grad` says, whoever has set that."""
        given = [
            key
            for key in (self._hooks if owned_only else self.params)
            if self.params[key].grad is not None and not self.holds(key)
        ]
        self.settle()
        engine = self._prepare()
        self._carried = engine.scale().carried if self.resources.scaled else 1
        for key in self._in_order():
            self._held[key].push()
        for key in filter(self.cells.__contains__, given):
            self._take(key)
        return engine

    def _take(self, key: int) -> None:
        grad = self.params[key].grad
        assert grad is not None
        self._forward_of(key)  # It refuses one that must not be averaged.
        self._add(key, grad)
        self.cells[key].engine.flush()  # The script may go on to change it.
        if key in self._hooks:
            source = self._hold(key)
            if grad.layout == torch.strided and not grad.requires_grad:
                source.share(real(grad))

    # Around a step

    def _drop_spent(self) -> None:
        """Clear what a step has used, unless the script is known to do that itself."""
        if self.clearing.by is By.SCRIPT or not self._held:
            return
        for key in filter(self.holds, self._in_order()):
            self._held[key].push()  # It may have been given new values that way.
        if all(
            self.params[k].grad is None or self._is(k, Status.ZEROED)
            for k in self._held
        ):
            self.clearing.note_script()
        for key in self._held:
            if self._is(key, Status.SPENT) and self.clearing.clears_for_script():
                self.params[key].grad = None

    def gather(self) -> Engine:
        """Sweep, for a call that needs every rank."""
        if self.resources.group.size > 1:  # Another's backward may have begun so.
            self._drop_spent()
        return self.sweep()

    def before_step(self) -> Engine:
        if self._unsynced:
            refuse_unsynced()
        if not (self._may_reuse and all(map(self._unchanged, self.params))):
            self._drop_spent()
        self.clearing.decide()
        engine = self.sweep()
        for key, source in self._held.items():
            if source.status is Status.ZEROED:
                self._add(key, source.fetch())
        return engine

    def _unchanged(self, key: int) -> bool:
        return self.params[key].grad is None or self._is(key, Status.SPENT)

    def after_step(self, indices: list[int]) -> None:
        self._show(indices, Status.SPENT)
        if self.clearing.by is By.STEP:
            for key in self._held:
                self.params[key].grad = None
        self.settle()

    def clear(self) -> None:
        """Take in that the engine has dropped its gradient."""
        for param in self.params.values():
            param.grad = None
        for key in list(self._held):
            retire(self._held, key, keep=False)
        self._in_engine.clear()

    # For a new engine

    def copy_to(self, cells: dict[int, Cell]) -> None:
        """Give another engine the gradient."""
        for key, cell in cells.items():
            if key in self._in_engine and self.cells[key].shape == cell.shape:
                cell.write("grad", self.cells[key].read("grad"))

    def move_to(self, cells: dict[int, Cell]) -> None:
        """Go on with the engine that has been given the gradient."""
        staying = {
            k
            for k in cells.keys() & self.cells.keys()
            if cells[k].shape == self.cells[k].shape
        }
        for key in self._held.keys() - staying:
            if self.holds(key):
                self.params[key].grad = None
            retire(self._held, key, keep=False)
        for key, source in self._held.items():
            source.cell = cells[key]
        self.cells = cells
        self._in_engine &= staying


def _unhook(params: dict[int, Tensor], hooks: dict[int, list[Any]]) -> None:
    for key, handles in hooks.items():
        for handle in handles:
            handle.remove()
        # One that no step has used keeps the engine alive, for another optimizer.
        source = getattr(params[key].grad, "source", None)
        if isinstance(source, Gradient) and source.status is not Status.LIVE:
            params[key].grad = None
    params.clear()
