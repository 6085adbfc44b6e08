"""The tie between an optimizer's parameters and an engine.

The engine is made when it is first needed, since scripts go on changing models and
parameter groups after they have made an optimizer. If they do so later still, as by
unfreezing a layer, a new engine takes over the state.
"""

import signal
import threading
import weakref
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field

import torch
from torch import Tensor

from ._engine import Cell, Engine
from ._gradients import Gradients
from ._host import on_host
from ._layout import Entry, Request
from ._library import Error
from ._proxy import Proxy
from ._resources import Resources
from ._state import read_state, write_state
from ._weights import Mirror, move_into, reflecting

# A parameter's gradients can go to one engine only: that of the latest optimizer.
_owners: weakref.WeakValueDictionary[int, "Link"] = weakref.WeakValueDictionary()


@dataclass(frozen=True)
class Origin:
    """Where parameters that are about to be sharded get their values, and then run."""

    file: str = ""
    stored: Mapping[int, str] = field(default_factory=dict)  # names in the file
    device: torch.device | None = None

    def device_of(self, param: Tensor) -> torch.device:
        return self.device or (torch.device("cpu") if param.is_meta else param.device)


@contextmanager
def _uninterrupted() -> Iterator[None]:
    """Put off Ctrl-C, around what is quick and must not be left half done."""
    handler, arrived = signal.getsignal(signal.SIGINT), []
    if not callable(handler) or threading.current_thread() != threading.main_thread():
        yield
        return
    signal.signal(signal.SIGINT, lambda *args: arrived.append(args))
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, handler)
        if arrived:
            handler(*arrived[0])


class Link:
    """Knows parameters by their ids."""

    def __init__(self, resources: Resources, request: Callable[[], Request]) -> None:
        self.resources, self._request = resources, request
        me = weakref.proxy(self)
        self.gradients = Gradients(resources.group.size, lambda: me.prepare())
        self.sharded: dict[int, tuple[str, Tensor]] = {}  # in order of use
        self.trained: set[int] = set()  # One that is frozen for a while stays here.
        self.engine: Engine | None = None
        self.entries: list[Entry] = []
        self.cells: dict[int, Cell] = {}
        self._mirrors: list[Mirror] = []

    def adopt(self, param: Tensor) -> None:
        """Take a parameter from any other optimizer, and give it rank 0's values."""
        if id(param) in self.gradients.params:
            return
        if (owner := _owners.get(id(param))) is not None:
            owner.gradients.close()
        _owners[id(param)] = self
        self.gradients.watch(param)
        self.resources.synchronise(param)

    def take_in(self, params: dict[int, tuple[str, Tensor]]) -> None:
        """Have the next engine keep these parameters' weights."""
        others = [n for k, n in params.items() if k not in self.gradients.params]
        for name, param in others:
            if id(param) in _owners:
                raise ValueError(
                    f"parameter {name!r} is another optimizer's:"
                    " shard each part of the model with its own"
                )
        for _, param in others:
            self.resources.synchronise(param)
        self.sharded = self.sharded | params

    def prepare(self, origin: Origin | None = None) -> Engine:
        """Return an engine that suits the parameters as they are now."""
        if not self.gradients.close.alive:
            raise Error("a later optimizer has taken over parameters of this one")
        request = self._request()
        entries = self._entries(request)
        if self.engine is None or entries != self.entries or self._lost():
            with torch.inference_mode(False), torch.no_grad():
                return self._start(request, entries, origin or Origin())
        return self.engine

    @contextmanager
    def lend_weights(self) -> Iterator[Engine]:
        """Surround what reads or changes weights in the engine."""
        engine = self.prepare()
        with reflecting(self._mirrors):
            yield engine

    def _lost(self) -> set[int]:
        """Return the parameters whose weights the engine must not touch any more."""
        return {id(mirror.param) for mirror in self._mirrors if mirror.lost()}

    def states(self) -> Iterator[tuple[Entry, dict[str, Tensor]]]:
        """Yield copies of the optimizer's state, a parameter at a time."""
        updates = self.engine.updates() if self.engine else []
        lost = self._lost()  # To read a master, the engine looks at the weights.
        for entry, count in zip(self.entries, updates, strict=True):
            if entry.group is not None and count > 0:
                cell, master = self.cells[entry.key], entry.key not in lost
                yield entry, read_state(cell, entry.state, count, master)

    def _entries(self, request: Request) -> list[Entry]:
        entries = {key: Entry.of(*named, True) for key, named in self.sharded.items()}
        for group, params in enumerate(request.groups):
            for name, param in params:
                key, rule = id(param), (group, tuple(request.states[group]))
                self.adopt(param)
                if param.requires_grad or param.grad is not None:
                    self.trained.add(key)
                training = rule if key in self.trained else (None, ())
                entries[key] = Entry.of(name, param, key in self.sharded, *training)
        return list(entries.values())

    def _start(self, request: Request, entries: list[Entry], origin: Origin) -> Engine:
        """Make an engine. Nothing changes unless it has taken all from the old one."""
        mirrors = {e.key: Mirror(e.param) for e in entries if not e.sharded}
        engine = self._make(request, entries, origin, mirrors)
        cells = {
            e.key: Cell(engine, index, e.param, origin.device_of(e.param))
            for index, e in enumerate(entries)
        }
        self._carry_over({e.key: e for e in entries}, cells, origin)
        trained = {e.key: cells[e.key] for e in entries if e.group is not None}
        self.gradients.copy_to(trained)
        with _uninterrupted():
            self.gradients.move_to(trained)
            old, self.engine = self.engine, engine
            self.entries, self.cells = entries, cells
            self._mirrors = [*mirrors.values()]
            for key, (_, param) in self.sharded.items():
                move_into(cells[key], param, self.resources.spare)
        if old is not None:
            old.call("close")
        return engine

    def _make(
        self,
        request: Request,
        entries: list[Entry],
        origin: Origin,
        mirrors: Mapping[int, Mirror],
    ) -> Engine:
        specs, kept = [entry.spec() for entry in entries], []
        for entry, spec in zip(entries, specs, strict=True):
            if not entry.sharded:
                spec["storage"] = mirrors[entry.key].address
            elif entry.key in origin.stored:
                spec["stored"] = origin.stored[entry.key]
            elif not isinstance(entry.param, Proxy):
                kept.append(on_host(entry.param))
                spec["values"] = kept[-1].data_ptr()
        args = request.settings | {"params": specs, "path": origin.file}
        return self.resources.start(bool(self.sharded), self.engine, **args)

    def _carry_over(
        self, entries: Mapping[int, Entry], cells: Mapping[int, Cell], origin: Origin
    ) -> None:
        for key, (_, param) in self.sharded.items():
            if isinstance(param, Proxy) and key not in origin.stored:
                cells[key].write("weights", param)
        for old, state in self.states():
            new = entries.get(old.key)
            if new is not None and new.group is not None and new.shape == old.shape:
                write_state(cells[old.key], new.state, state)
