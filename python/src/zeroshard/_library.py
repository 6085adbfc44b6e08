"""Calls into the Go engine. internal/bridge is their other end."""

import ctypes
import functools
import json
import os
import threading
import weakref
from collections.abc import Callable
from pathlib import Path
from typing import Any, SupportsFloat

import torch


class Error(RuntimeError):
    """A failure of the engine, or a use of it that it refuses."""


# What becomes of each kind of error that the engine sends.
_EXCEPTIONS = {"missing file": FileNotFoundError, "bad argument": ValueError}
LOOSELY = "pass strict=False if that is meant"
_REMEDIES = {
    "pending gradient": "call step() or zero_grad() first",
    "other parameters": LOOSELY,
    "other rule": "make the optimizer with the options that it had",
    "out of step": "make the same calls on every rank. For a gradient that not all"
    " ranks take, as in an attack or an evaluation, use torch.autograd.grad",
    "ranks differ": "make the same changes on every rank, with the same seed if they"
    " are random. Weights that differ are made alike only when an optimizer is made",
}

_library = ctypes.CDLL(str(Path(__file__).with_name("libzeroshard.so")))
_library.zeroshardCall.argtypes = [ctypes.c_char_p, ctypes.c_int64, ctypes.c_char_p]
_library.zeroshardCall.restype = ctypes.c_void_p
_library.zeroshardFree.argtypes = [ctypes.c_void_p]
_process = os.getpid()
_thread = threading.local()


def call(method: str, target: int = 0, /, **args: object) -> Any:
    """Make a request, and return its result. Other threads run meanwhile."""
    if os.getpid() != _process:
        raise Error(
            "zeroshard cannot work in a process that was forked after its import:"
            " start processes with torchrun, or by the method 'spawn'"
        )
    text = _library.zeroshardCall(method.encode(), target, json.dumps(args).encode())
    reply = json.loads(ctypes.string_at(text))
    _library.zeroshardFree(text)
    if (interruption := vars(_thread).pop("interruption", None)) is not None:
        raise interruption
    if "error" in reply:
        kind, cause = reply.get("kind"), reply["error"]
        words = f"{cause}; {_REMEDIES[kind]}" if kind in _REMEDIES else cause
        raise _EXCEPTIONS.get(kind, Error)(words)
    return reply["result"]


def number(value: SupportsFloat) -> str:
    """Write a number for the library, which takes infinities and NaN too."""
    return repr(float(value))


def raise_after_call(interruption: BaseException) -> None:
    """Keep what a callback cannot raise through Go, for the call that it serves."""
    _thread.interruption = interruption


class Handle:
    """An object of the library, which is freed with this one."""

    def __init__(self, handle: int, dispose: Callable[[], None] | None = None) -> None:
        """If there is a `dispose`, that must see to freeing it."""
        self.handle = handle
        finalizer = weakref.finalize(self, dispose or functools.partial(free, handle))
        # At exit, the system takes back memory and swap files.
        finalizer.atexit = False  # type: ignore[misc]

    def call(self, method: str, /, **args: object) -> Any:
        return call(method, self.handle, **args)


def free(handle: int) -> None:
    if os.getpid() == _process:
        call("free", handle)


# The engine's kernels run on PyTorch's threads, and so obey torch.set_num_threads.
if _parallel := getattr(ctypes.CDLL(torch._C.__file__), "GOMP_parallel", None):
    call("openmp", parallel=ctypes.cast(_parallel, ctypes.c_void_p).value)
