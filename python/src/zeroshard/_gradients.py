"""Gradients on their way from autograd to the engine.

Once the engine has a parameter's gradient, `.grad` is a proxy for it. A script clears
or replaces that as it would any other, and `Gradients.settle` finds out afterwards.
"""

import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import torch
from torch import Tensor
from torch.utils.hooks import RemovableHandle

from ._engine import Cell
from ._library import Error
from ._proxy import Proxy

_OUTSIDE_BACKWARD = -1


class Gradient:
    """The source of a parameter's `.grad`, until it is consumed or cleared."""

    def __init__(self, owner: "Gradients", param: Tensor) -> None:
        # Neither is kept alive: the collector misses a cycle that goes through `.grad`.
        self._owner, self._key = weakref.ref(owner), id(param)
        self._dtype = param.dtype

    def _find(self) -> tuple["Gradients", Tensor]:
        owner = self._owner()
        if owner is None or owner.held.get(self._key) is not self:
            raise Error(
                "this gradient has been cleared, or consumed by a step:"
                " to keep one for later, clone it"
            )
        return owner, owner.params[self._key]

    @contextmanager
    def borrow(self) -> Iterator[Tensor]:
        owner, _ = self._find()
        if owner.ranks > 1 and _backward() != _OUTSIDE_BACKWARD:
            raise Error(
                ".grad was read during backward, as DistributedDataParallel does."
                " zeroshard averages gradients itself, so leave that wrapper out;"
                " with transformers, use zeroshard.trainer.Trainer"
            )
        cell = owner.cells[self._key]
        yield cell.read("grad")[0].mul_(cell.engine.loss_scale()).to(self._dtype)

    def write(self, values: Tensor) -> None:
        cell = self._find()[0].cells[self._key]
        cell.write("grad", values.float() / cell.engine.loss_scale())

    def absorb(self, into: Tensor, addend: Tensor) -> bool:
        owner, param = self._find()
        if _backward() == _OUTSIDE_BACKWARD or into is not param.grad:
            return False
        if addend.shape != param.shape:  # It is a script's own hook that adds.
            return False
        owner.add(param, addend)
        owner.cells[self._key].engine.flush()  # Its owner may go on to change it.
        return True


def _backward() -> int:
    """Return the number of the backward that this thread is in."""
    return torch._C._current_graph_task_id()


class Gradients:
    """Hands an optimizer's gradients to its engine. It knows parameters by id."""

    def __init__(self, ranks: int, prepare: Callable[[], object]) -> None:
        """`prepare` is called before each backward's first gradient, to set `cells`."""
        self.ranks, self._prepare = ranks, prepare
        self.params: dict[int, Tensor] = {}
        self.cells: dict[int, Cell] = {}  # of those that are trained
        self.held: dict[int, Gradient] = {}  # of those that the engine may have one for
        self._hooks: dict[int, RemovableHandle] = {}
        self._backward = _OUTSIDE_BACKWARD  # whose end is awaited
        self.close = weakref.finalize(self, _unhook, self.params, self._hooks)

    def watch(self, param: Tensor) -> None:
        """Take a parameter's gradients from now on, even if it is frozen for now."""
        key, me, trained = id(param), weakref.proxy(self), param.requires_grad
        param.requires_grad_(True)
        hook = param.register_post_accumulate_grad_hook(lambda p: me._collect(p))  # type: ignore[no-untyped-call]
        param.requires_grad_(trained)
        self.params[key], self._hooks[key] = param, hook

    def _collect(self, param: Tensor) -> None:
        grad = param.grad
        # One from create_graph may be differentiated, and so waits for the step.
        if grad is not None and not self._holds(param) and not grad.requires_grad:
            self.add(param, grad)

    def add(self, param: Tensor, grad: Tensor) -> None:
        """Add to a gradient or, if `.grad` is not the engine's, replace it."""
        backward = _backward()
        if backward not in (self._backward, _OUTSIDE_BACKWARD):
            self._backward = backward
            self.settle()
            self._prepare()
            torch.autograd.Variable._execution_engine.queue_callback(self._end)
        elif id(param) in self.held and not self._holds(param):
            self.settle()
        if id(param) not in self.cells:  # It has been taken out of the optimizer.
            return
        source = self.held.setdefault(id(param), Gradient(self, param))
        self.cells[id(param)].add(grad)
        if not self._holds(param):
            param.grad = Proxy.like(param, source, param.device)

    def _end(self) -> None:
        self._backward = _OUTSIDE_BACKWARD
        if self.cells:
            next(iter(self.cells.values())).engine.call("end")
        if self.ranks == 1:
            return
        # This rank has a shard of what only others gave, and must see that cleared too.
        for key in self.cells.keys() - self.held.keys():
            if (param := self.params[key]).grad is None:
                self.held[key] = Gradient(self, param)
                param.grad = Proxy.like(param, self.held[key], param.device)

    def _holds(self, param: Tensor) -> bool:
        grad = param.grad
        return isinstance(grad, Proxy) and grad.source is self.held.get(id(param))

    def settle(self) -> None:
        """Drop from the engine each gradient whose `.grad` was cleared or replaced."""
        gone = [key for key in self.held if not self._holds(self.params[key])]
        if not gone:
            return
        some = [] if len(gone) == len(self.held) else gone
        indices = sorted(self.cells[key].index for key in some)
        self.cells[gone[0]].engine.call("drop", params=indices)
        for key in gone:
            del self.held[key]

    def sweep(self) -> None:
        """Make the engine's gradient what each `.grad` says, whoever has set that."""
        given = [p for p in self.params.values() if p.grad is not None]
        given = [p for p in given if not self._holds(p)]
        for param in given:
            if isinstance(param.grad, Proxy):  # Another's, which may be dropped below.
                param.grad = param.grad.plain()
        self.settle()
        for param in given:
            assert param.grad is not None
            self.add(param, param.grad)

    def copy_to(self, cells: dict[int, Cell]) -> None:
        """Give another engine the gradient."""
        for key, cell in cells.items():
            if key in self.held:
                (values,) = self.cells[key].read("grad")
                # Among ranks, zeros may mean that none gave it.
                if self.ranks == 1 or values.any():
                    cell.write("grad", values)

    def move_to(self, cells: dict[int, Cell]) -> None:
        """Go on with the engine that has been given the gradient."""
        for key in self.held.keys() - cells.keys():
            self.params[key].grad = None
            del self.held[key]
        self.cells = cells

    def consumed(self) -> None:
        """Take in that the engine has no gradient any more."""
        for key in self.held:
            self.params[key].grad = None
        self.held.clear()


def _unhook(params: dict[int, Tensor], hooks: dict[int, RemovableHandle]) -> None:
    for key, param in params.items():
        hooks[key].remove()
        if isinstance(param.grad, Proxy):
            param.grad = None
    params.clear()
