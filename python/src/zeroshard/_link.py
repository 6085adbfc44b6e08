"""The tie between an optimizer's parameters and an engine.

The engine is made when it is first needed, since scripts go on changing models and
parameter groups after they have made an optimizer. If they do so later still, as by
unfreezing a layer, a new engine takes over the state.
"""

import signal
import threading
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import TypeGuard

import torch
from torch import Tensor
from torch.nn.parameter import is_lazy

from ._engine import Cell, Engine
from ._gradients import Gradients, owners
from ._host import on_host, overlapping
from ._layout import Entry, Request, for_engine, refuse_repeats, with_unique_names
from ._modules import has_values
from ._proxy import Proxy
from ._resources import Resources
from ._source import Source, retire
from ._state import State, States
from ._weights import Master, Mirror, move_into, pushed, reflecting, still_shared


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
        self.gradients, self.states = (
            Gradients(resources, lambda: me.prepare()),
            States(),
        )
        self.sharded: dict[int, tuple[str, Tensor]] = {}  # in order of use
        self.trained: set[int] = set()  # One that is frozen for a while stays here.
        self.quantised: set[int] = set()  # of the sharded ones, while they are frozen
        self.engine: Engine | None = None
        self.listed: list[Entry] = []  # all that are in a group, or sharded
        self.entries: list[Entry] = []  # those that the engine has, in its order
        self.cells: dict[int, Cell] = {}
        self.masters: dict[int, Master] = {}
        self._mirrors: dict[int, Mirror] = {}
        self._weights: dict[int, Source] = {}  # of those that are sharded

    def synchronise(self, params: Iterable[Tensor]) -> None:
        """Give parameters rank 0's values, as DistributedDataParallel does."""
        for param in filter(has_values, params):
            self.resources.group.synchronise([param], param.nbytes)

    def take_in(self, params: dict[int, tuple[str, Tensor]]) -> None:
        """Have the next engine keep these parameters' weights."""
        for key, (name, _) in params.items():
            if key in owners and key not in self.gradients.params:
                raise ValueError(
                    f"parameter {name!r} is another optimizer's:"
                    " shard each part of the model with its own"
                )
        self.synchronise(param for _, param in params.values())
        self.sharded = self.sharded | params

    def prepare(self, origin: Origin | None = None) -> Engine:
        """Return an engine that suits the parameters as they are now."""
        request = self._request()
        listed = self._entries(request)
        lost = any(mirror.lost() for mirror in self._mirrors.values())
        if self.engine is None or listed != self.listed or lost:
            with torch.inference_mode(False), torch.no_grad():
                return self._start(request, listed, origin or Origin())
        return self.engine

    def trained_entries(self) -> list[Entry]:
        return [entry for entry in self.entries if entry.group is not None]

    def take_state(self, state: State, share: bool = True) -> None:
        """Give the engine whatever the script has put in the optimizer's state."""
        for entry in self.trained_entries():
            given = state.get(entry.param, {})
            self.states.take(given, entry, self.cells[entry.key], share)
            if (
                master := given.pop("master", None)
            ) is not None and entry.key in self.masters:
                self.masters[entry.key].write(master)

    def overwritten(self) -> set[int]:
        """Return the addresses of the storages that hold other values during `lend`."""
        apart = (m.values for m in self._mirrors.values() if not m.shared())
        return {values.untyped_storage().data_ptr() for values in apart}

    @contextmanager
    def lend(self, state: State, updating: bool = False) -> Iterator[None]:
        """Surround what reads or changes the weights and state of a prepared engine."""
        self.take_state(state)
        keys = [e.key for e in (self.trained_entries() if updating else self.entries)]
        used = filter(self.gradients.may_have, keys) if updating else keys
        mirrors = [self._mirrors[key] for key in used if key in self._mirrors]
        weights = [self._weights[key] for key in keys if key in self._weights]
        sources = [*weights, *self.masters.values(), *self.states.sources()]
        with reflecting(mirrors, sources, updating):
            yield
        if updating:  # The frozen ones' memory may go too.
            pushed(
                s for key, s in self._weights.items() if key not in self.gradients.cells
            )

    def _entries(self, request: Request) -> list[Entry]:
        for key, source in list(self._weights.items()):
            # Another optimizer may have sharded it since, or the script swapped it.
            own = getattr(self.sharded[key][1], "source", None)
            if own is not source or source.cell is not self.cells[key]:
                del self.sharded[key], self._weights[key]
                self.quantised.discard(key)
        entries = {key: Entry.of(*named, True) for key, named in self.sharded.items()}
        for group, params in enumerate(request.groups):
            rule = group, tuple(request.states[group])
            for name, param in params:
                if is_lazy(param):  # It has no shape until its module's first forward.
                    continue
                key = id(param)
                self.gradients.watch(param)
                if key not in self.trained and _is_trained(param, request.state):
                    self.trained.add(key)
                training = rule if key in self.trained else (None, ())
                entries[key] = Entry.of(name, param, key in self.sharded, *training)
        return with_unique_names(entries.values())

    def _start(self, request: Request, listed: list[Entry], origin: Origin) -> Engine:
        """Make an engine. Nothing changes unless it has taken all from the old one."""
        refuse_repeats(request)
        entries = for_engine(listed)
        tied = overlapping([e.param for e in entries if not e.sharded])
        spare = self.resources.spare
        mirrors = {
            e.key: Mirror(e.param, e.key in tied, spare)
            for e in entries
            if not e.sharded
        }
        engine = self._make(request, entries, origin, mirrors)
        cells = {
            e.key: Cell(engine, i, e.param, origin.device_of(e.param), e.state, spare)
            for i, e in enumerate(entries)
        }
        trained = {e.key: cells[e.key] for e in entries if e.group is not None}
        self._carry_over(cells, trained, origin)
        for key in list(self.masters):  # A state_dict that has one keeps its values.
            retire(self.masters, key)
        with _uninterrupted():
            self.gradients.move_to(trained)
            self.states.move_to(trained)
            self.masters = {
                key: Master(cell, mirrors.get(key))
                for key, cell in trained.items()
                if _has_master(cell)
            }
            old, self.engine, self.listed = self.engine, engine, listed
            self.entries, self.cells, self._mirrors = entries, cells, mirrors
            fresh = [
                k for k, (_, p) in self.sharded.items() if not isinstance(p, Proxy)
            ]
            self._weights = {
                k: move_into(cells[k], p) for k, (_, p) in self.sharded.items()
            }
            shared = still_shared([self._weights[key] for key in fresh])
        if old is not None:
            old.call("close")
        for source in shared:
            source.pull()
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
            frozen = entry.sharded and entry.group is None
            spec["nf4"] = frozen and entry.key in self.quantised
            if not entry.sharded:
                spec["storage"] = mirrors[entry.key].address
            elif entry.key in origin.stored:
                spec["stored"] = origin.stored[entry.key]
            elif not isinstance(entry.param, Proxy) and not entry.param.is_meta:
                kept.append(on_host(entry.param))
                spec["values"] = kept[-1].data_ptr()
        args = request.settings | {"params": specs, "path": origin.file}
        return self.resources.start(bool(self.sharded), self.engine, **args)

    def _carry_over(
        self, cells: dict[int, Cell], trained: dict[int, Cell], origin: Origin
    ) -> None:
        for key, (_, param) in self.sharded.items():
            if isinstance(param, Proxy) and key not in origin.stored:
                cells[key].write("weights", param)
        for key, master in self.masters.items():
            if _has_master(cell := trained.get(key)) and cell.shape == master.shape:
                cell.write("master", master.copy())
        self.states.copy_to(trained)
        self.gradients.copy_to(trained)


def _is_trained(param: Tensor, state: State) -> bool:
    return param.requires_grad or param.grad is not None or bool(state.get(param))


def _has_master(cell: Cell | None) -> TypeGuard[Cell]:
    return cell is not None and cell.dtype != torch.float32
