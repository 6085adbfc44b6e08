"""The parts of a model that a checkpoint holds, and that the engine does not."""

from typing import Any

from torch import Tensor, nn

from ._engine import TYPES, type_name
from ._host import on_host
from ._link import Link


def _uncompiled(name: str) -> str:
    return name.replace("_orig_mod.", "")


class ModelState:
    """A model's state, by the names that a checkpoint has for it."""

    def __init__(self, model: nn.Module, link: Link) -> None:
        self._model, self._link = model, link
        listed = {entry.key for entry in link.listed}
        taken = {entry.name for entry in link.listed}  # They may be mere positions.
        self.frozen: dict[str, Tensor] = {
            _uncompiled(name) + " (frozen)" * (name in taken): param
            for name, param in model.named_parameters()
            if id(param) not in listed and param.dtype in TYPES
            if not (param.is_meta or nn.parameter.is_lazy(param))
        }
        """The floating parameters that the optimizer lacks."""
        self._state = state = model.state_dict(keep_vars=True)
        self.buffers = {
            _uncompiled(n): b.detach() for n, b in model.named_buffers() if n in state
        }
        params = model.named_parameters(remove_duplicate=False)
        known = dict(model.named_buffers(remove_duplicate=False))
        known |= {name: param for name, param in params if param.dtype in TYPES}
        ids = set(map(id, known.values()))
        self.others = {
            _uncompiled(name): value.detach() if isinstance(value, Tensor) else value
            for name, value in state.items()
            if name not in known and id(value) not in ids
        }
        """The rest: parameters of other types, and modules' extra state."""
        self._on_host: dict[str, Tensor] = {}

    def params(self) -> dict[str, Tensor]:
        """Return all of the checkpoint's parameters."""
        return {entry.name: entry.param for entry in self._link.listed} | self.frozen

    def names(self) -> dict[str, str]:
        """Map the names of the checkpoint's parameters to the model's."""
        own = {id(p): _uncompiled(name) for name, p in self._model.named_parameters()}
        return {name: own.get(id(param), name) for name, param in self.params().items()}

    def lend_frozen(self) -> list[dict[str, Any]]:
        """Describe memory in which the engine may save or load those that it lacks.

        It comes before `Link.lend`, since one may have been given a mirror's memory.
        """
        overwritten = self._link.overwritten()
        for name, param in self.params().items():
            if id(param) in self._link.cells:
                continue
            values = on_host(param)
            if values.untyped_storage().data_ptr() in overwritten:
                values = values.clone()
            own = values.is_set_to(param.data) if type(param.data) is Tensor else False
            self._on_host[name] = values if own else self._link.resources.spare(values)
        return [
            {
                "name": n,
                "shape": v.shape,
                "dtype": type_name(v),
                "storage": v.data_ptr(),
            }
            for n, v in self._on_host.items()
        ]

    def restore(self, buffers: dict[str, Tensor], others: dict[str, Any]) -> None:
        """Take what a record has, and what the engine has loaded."""
        params = self.params()
        for name, values in self._on_host.items():
            params[name].data.copy_(values)
        for name in self.buffers.keys() & buffers.keys():
            self.buffers[name].copy_(buffers[name])
        names = [name for name in self._state if _uncompiled(name) in others]
        if state := {name: others[_uncompiled(name)] for name in names}:
            self._model.load_state_dict(state, strict=False)
