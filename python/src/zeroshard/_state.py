"""`optimizer.state`, whose tensors are proxies for the engine's.

It is an ordinary dictionary, which a script may edit as it likes. `States.take` finds
out afterwards. What a rule does not use, such as a wrapper's own entries, stays there.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from ._engine import Cell
from ._layout import Entry
from ._proxy import Proxy
from ._source import Source, retire

State = dict[Tensor, dict[str, Any]]


def check_state(
    name: str, shape: torch.Size, kinds: Sequence[str], state: Mapping[str, Any]
) -> None:
    """Refuse state that is another parameter's, or that lacks a part."""
    given = [kind for kind in kinds if state.get(kind) is not None]
    if given and len(given) < len(kinds):
        raise ValueError(
            f"the state of {name!r} has {given}, and not {list(kinds)}:"
            " give it all of those, or none to start afresh"
        )
    for kind in {*given, *state.keys() & {"master"}}:
        values = state[kind]
        if kind == "step":
            if not 0 <= float(values) < 2**53:
                raise ValueError(f"the state of {name!r} is that of step {values}")
        elif not isinstance(values, Tensor):
            raise ValueError(f"the {kind} of {name!r} is not a tensor")
        elif values.shape != shape:
            raise ValueError(
                f"the {kind} of {name!r} has the shape {list(values.shape)},"
                f" and the parameter {list(shape)}"
            )


class States:
    """Keeps `optimizer.state` and the engine's alike. It knows parameters by id."""

    def __init__(self) -> None:
        self._sources: dict[int, dict[str, Source]] = {}  # of those that have state

    def sources(self) -> Iterator[Source]:
        return (one for kinds in self._sources.values() for one in kinds.values())

    def show(self, state: State, entry: Entry, cell: Cell) -> None:
        """Put proxies in place, if need be, for state that the engine has."""
        if entry.state and entry.key not in self._sources:
            self._stand_in(
                state.setdefault(entry.param, {}), entry.key, cell, entry.state
            )

    def _stand_in(
        self, own: dict[str, Any], key: int, cell: Cell, kinds: Iterable[str]
    ) -> None:
        sources = {kind: Source(cell, kind) for kind in kinds}
        own.update({kind: Proxy.of(source) for kind, source in sources.items()})
        self._sources.setdefault(key, {}).update(sources)

    def forget(self, state: State, entry: Entry) -> None:
        """Take away the proxies for state that the engine has lost."""
        state.pop(entry.param, None)
        self._retire(entry.key, entry.state)

    def _retire(self, key: int, kinds: Sequence[str]) -> None:
        sources = self._sources.get(key, {})
        for kind in [kind for kind in kinds if kind in sources]:
            retire(sources, kind)
        if not sources:
            self._sources.pop(key, None)

    def take(
        self, given: dict[str, Any], entry: Entry, cell: Cell, share: bool
    ) -> None:
        """Give the engine what the script has put in place of proxies, or taken away.

        If `share`, a tensor that was put there goes on showing the state.
        """
        key, sources = entry.key, self._sources.get(entry.key, {})
        new = {
            k: v
            for k in entry.state
            if not _stands_for(v := given.get(k), sources.get(k))
        }
        if not new:
            return
        check_state(entry.name, entry.shape, entry.state, given)
        had_state = key in self._sources
        if all(values is None for values in new.values()):
            if had_state:
                self._retire(key, entry.state)
                cell.reset_state()
            return
        new = {k: v.plain() if isinstance(v, Proxy) else v for k, v in new.items()}
        given.update(new)
        self._retire(key, list(new))
        if not had_state and "step" not in new:  # SGD asks only if it has had any.
            cell.write("step", torch.ones((), device="cpu"))
        for kind, values in new.items():
            cell.write(kind, torch.as_tensor(values))
        self._stand_in(given, key, cell, new)
        for kind, values in new.items():
            if share and isinstance(values, Tensor) and values.dtype == torch.float32:
                self._sources[key][kind].share(values)

    def copy_to(self, cells: Mapping[int, Cell]) -> None:
        """Give another engine the state that suits it. The rest leaves the engine."""
        for key, sources in self._sources.items():
            old, new = _cell_of(sources), cells.get(key)
            if new is not None and _suits(sources, old, new):
                for plane in dict.fromkeys(["step", *sources]):
                    new.write(plane, old.read(plane))
            else:
                for source in sources.values():
                    source.expose()

    def move_to(self, cells: Mapping[int, Cell]) -> None:
        """Go on with the engine that has been given the state."""
        for key, sources in list(self._sources.items()):
            old, new = _cell_of(sources), cells.get(key)
            if new is None or not _suits(sources, old, new):
                self._retire(key, list(sources))
            for source in sources.values():
                source.cell = new


def _stands_for(values: object, source: Source | None) -> bool:
    return isinstance(values, Proxy) and values.source is source and values.is_whole()


def _cell_of(sources: Mapping[str, Source]) -> Cell:
    return next(iter(sources.values())).in_engine()


def _suits(sources: Mapping[str, Source], old: Cell, new: Cell) -> bool:
    return old.shape == new.shape and sources.keys() == set(new.state)
