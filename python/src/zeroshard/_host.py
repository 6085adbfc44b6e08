"""Tensors as the engine takes them: dense and contiguous, in the host's memory."""

import ctypes
import tempfile
import zlib
from collections.abc import Sequence

import torch
from torch import Tensor

_malloc_trim = getattr(ctypes.CDLL(None), "malloc_trim", None)  # glibc's


def tensor_at(
    address: int, count: int, dtype: torch.dtype, owner: object = None
) -> Tensor:
    """View some memory, such as the engine's, and keep its owner alive."""
    memory = (ctypes.c_char * (count * dtype.itemsize)).from_address(address)
    vars(memory)["owner"] = owner
    return torch.frombuffer(memory, dtype=dtype)


def empty_for(like: Tensor, dtype: torch.dtype | None = None) -> Tensor:
    """Return host memory for a tensor's values, which is pinned if it is on a GPU."""
    dtype = dtype or like.dtype
    return torch.empty(like.shape, dtype=dtype, device="cpu", pin_memory=like.is_cuda)


def on_host(tensor: Tensor) -> Tensor:
    """Return a tensor's own memory if the engine can take that, or else a copy."""
    values = tensor.detach().to_dense()
    if type(values) is Tensor and values.is_cpu and values.is_contiguous():
        return values
    return empty_for(values).copy_(values)


def _bytes_of(values: Tensor) -> memoryview:
    return memoryview((ctypes.c_char * values.nbytes).from_address(values.data_ptr()))


def checksum(tensor: Tensor) -> int:
    values = on_host(tensor)
    return zlib.crc32(_bytes_of(values))


def users(tensor: Tensor) -> int:
    """Count the tensors that have this one's storage."""
    storage = tensor.untyped_storage()
    return torch._C._storage_Use_Count(storage._cdata) - 1  # for that very object


def overlapping(tensors: Sequence[Tensor]) -> set[int]:
    """Return the ids of the tensors whose memory may be another's too."""
    spans = []
    for t in tensors:
        if type(t.data) is Tensor and t.numel() > 0 and not t.is_meta:
            reach = sum(
                (n - 1) * step for n, step in zip(t.shape, t.stride(), strict=True)
            )
            spans.append((t.data_ptr(), t.data_ptr() + (reach + 1) * t.itemsize, id(t)))
    found, end, furthest = set(), 0, 0
    for lo, hi, key in sorted(spans):
        if lo < end:
            found |= {key, furthest}
        if hi > end:
            end, furthest = hi, key
    return found


def in_file(values: Tensor, folder: str) -> Tensor:
    """Copy values to a nameless file, so that the system can page them out."""
    if values.numel() == 0:
        return values
    with tempfile.NamedTemporaryFile(dir=folder) as file:
        # Writing finds a full disk now. A mapping would find it with SIGBUS.
        values = on_host(values)
        file.write(_bytes_of(values))
        file.flush()
        mapped = torch.from_file(file.name, True, values.numel(), dtype=values.dtype)
    # PyTorch would send its own mapping to another process by the file, which has gone.
    return tensor_at(mapped.data_ptr(), len(mapped), mapped.dtype, mapped).view(
        values.shape
    )


def trim_heap() -> None:
    """Give the system back the holes that freed tensors have left in malloc's heap."""
    if _malloc_trim is not None:
        _malloc_trim(ctypes.c_size_t(0))
