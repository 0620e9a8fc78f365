"""Shows the tensors of a device to the CPU, without copying them."""

import functools
import itertools

import torch
from torch import Tensor

from . import runtime

CPU = torch.device("cpu")
# Of a tensor with more gaps than this, the checker sees only the first ranges.
MAX_RANGES = 1024


@functools.lru_cache(maxsize=8192)
def _elements_at(address: int, size: int, dtype: torch.dtype) -> Tensor:
    storage = torch._C._construct_storage_from_data_pointer(address, CPU, size)
    # A tensor from inference mode could not be changed outside it.
    with torch.inference_mode(False):
        return torch.empty(0, dtype=dtype, device=CPU).set_(storage)


def on_cpu(tensor: Tensor) -> Tensor:
    """Returns a CPU tensor over the same memory. Like a kernel, it does not keep that allocated."""
    if tensor.numel() == 0:
        return torch.empty(tensor.shape, dtype=tensor.dtype, device=CPU)
    storage = tensor.untyped_storage()
    size = storage.nbytes()
    address = runtime.host_address(storage.data_ptr(), size)
    if address == 0 or size == 0:
        raise RuntimeError(f"a tensor of shape {list(tensor.shape)} has no device memory")
    elements = _elements_at(address, size, tensor.dtype)
    view = elements.as_strided(tensor.shape, tensor.stride(), tensor.storage_offset())
    if tensor.is_conj():
        view = view.conj()
    return view._neg_view() if tensor.is_neg() else view


def ranges(tensor: Tensor) -> list[runtime.Range]:
    """Returns the ranges of device memory that hold a tensor's elements."""
    if tensor.numel() == 0:
        return []
    length = element = tensor.element_size()
    steps: list[range] = []
    for stride, size in sorted(zip(tensor.stride(), tensor.shape, strict=True)):
        step = stride * element
        if step <= length and not steps:
            length += step * (size - 1)
        elif size > 1:
            steps.append(range(0, step * min(size, MAX_RANGES), step))
    offsets = itertools.islice(itertools.product(*reversed(steps)), MAX_RANGES)
    starts = (tensor.data_ptr() + sum(offset) for offset in offsets)
    return [(start, start + length) for start in starts]
