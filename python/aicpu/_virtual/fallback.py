"""Runs an operator on `npu` tensors as a compute task, with PyTorch's kernel for the CPU.

The calling thread normally waits for its stream, and runs the kernel itself. If the stream stays
busy, the work ahead may depend on a call that this thread has yet to make. The task then goes to
the backlog, and the thread goes on, as it would on a device.
"""

import contextlib
import functools
import threading
from collections.abc import Iterable
from typing import Any

import torch
import torch_npu
from torch import Tensor
from torch.utils._pytree import tree_leaves, tree_map_only

from . import backlog, caller, memory, randomness
from .arguments import Arguments, Operator
from .runtime import Range, Stream

PATIENCE_MILLISECONDS = 1000

# A tensor on the device, and the CPU tensor whose elements it is to get.
Store = tuple[Tensor, Tensor]

_one_kernel_at_a_time = threading.RLock()
_is_observed = functools.cache(Stream.is_observed)


class MustWait(Exception):
    """The call cannot return before its kernel has run."""


def run(operator: Operator, *args: Any, **kwargs: Any) -> Any:
    arguments = Arguments(operator, args, kwargs)
    device = arguments.device.index
    stream = Stream(device, torch_npu._C._npu_getCurrentRawStream(device))
    # Autograd relies on such a kernel to mark the tensors that it changes.
    if operator.is_foreach:
        torch.autograd.graph.increment_version(list(arguments.writes.values()))
    if not await_idle(stream, operator, 0 if backlog.length(stream) else PATIENCE_MILLISECONDS):
        with contextlib.suppress(MustWait):
            return _run_later(stream, arguments)
        await_idle(stream, operator, -1)
    return _run_now(stream, arguments)


def await_idle(stream: Stream, operator: Operator, milliseconds: int) -> bool:
    try:
        return stream.await_idle(milliseconds)
    except RuntimeError as error:
        raise RuntimeError(f"{operator.name} cannot run: {error}") from None


def _run_now(stream: Stream, arguments: Arguments) -> Any:
    operator = arguments.operator
    if operator.is_random:
        with _one_kernel_at_a_time, randomness.drawing_from(arguments.generator, stream.device):
            computed = _compute(operator, arguments.args, arguments.kwargs)
    else:
        computed = _compute(operator, arguments.args, arguments.kwargs)
    result, stores = _allocate_result(computed, arguments)
    for tensor, source in stores:
        memory.on_cpu(tensor).copy_(source)
    if _is_observed(stream):
        stream.queue(*_describe(arguments, stores))
        if arguments.synchronizes:
            torch_npu.npu.current_stream(stream.device).synchronize()
    return result


def _run_later(stream: Stream, arguments: Arguments) -> Any:
    operator, scratch, written = arguments.operator, arguments.scratch, set(arguments.writes)
    writes_to_host = any(tensor.is_cpu for tensor in arguments.writes.values())
    is_full = backlog.length(stream) >= backlog.MAX_TASKS
    if not operator.can_be_rehearsed or arguments.synchronizes or writes_to_host or is_full:
        raise MustWait
    result, stores = _allocate_result(_rehearse(arguments), arguments)
    # The task keeps only views, so that the allocator can reuse the memory as it would on a device.
    targets = [memory.on_cpu(tensor) for tensor, _ in stores]
    args, kwargs = arguments.with_copies_of_cpu_tensors()

    def body() -> None:
        returned = tree_leaves(_compute(operator, args, kwargs))
        new = [own for own in returned if isinstance(own, Tensor) and id(own) not in written]
        for target, source in zip(targets, new + scratch, strict=True):
            target.copy_(source.view(target.shape))

    backlog.add(stream, *_describe(arguments, stores), body)
    return result


def _rehearse(arguments: Arguments) -> Any:
    """Runs the kernel on zeros, for the shapes and types of its results."""
    scratch, views = set(map(id, arguments.scratch)), {}

    def blank(view: Tensor) -> Tensor:
        zeros = view if id(view) in scratch else torch.zeros_like(view)
        views[id(zeros)] = view
        return zeros

    args, kwargs = tree_map_only(Tensor, blank, (arguments.args, arguments.kwargs))
    try:
        result = _compute(arguments.operator, args, kwargs)
    except Exception as error:
        # Either zeros will not do, or the real call will raise the same error.
        raise MustWait from error
    return tree_map_only(Tensor, lambda tensor: views.get(id(tensor), tensor), result)


def _compute(operator: Operator, args: Any, kwargs: Any) -> Any:
    with _one_kernel_at_a_time, torch._C._DisableAutocast():
        return operator.kernel(*args, **kwargs)


def _allocate_result(computed: Any, arguments: Arguments) -> tuple[Any, list[Store]]:
    """Returns a kernel's result with its tensors on the device, and what is left to fill them."""
    stores: list[Store] = []
    result = _place(computed, arguments, stores)
    for source in arguments.scratch:
        tensor = arguments.writes[id(source)]
        if tensor.shape != source.shape:
            tensor.resize_(source.shape)
        stores.append((tensor, source))
    return result, stores


def _place(value: Any, arguments: Arguments, stores: list[Store]) -> Any:
    if isinstance(value, tuple | list):
        return type(value)([_place(item, arguments, stores) for item in value])
    if not isinstance(value, Tensor):
        return value
    if id(value) in arguments.writes:
        return arguments.writes[id(value)]
    if value.layout != torch.strided:
        raise NotImplementedError(
            f"{arguments.operator.name} gives a sparse tensor, which npu lacks"
        )
    # A device's results are contiguous, whatever strides the inputs have.
    stores.append((torch.empty(value.shape, dtype=value.dtype, device=arguments.device), value))
    return stores[-1][0]


def _describe(arguments: Arguments, stores: list[Store]) -> tuple[str, list[Range], list[Range]]:
    """Returns the task's name, and the device memory that it reads and writes."""

    def ranges(tensors: Iterable[Tensor]) -> list[Range]:
        return [found for tensor in tensors if not tensor.is_cpu for found in memory.ranges(tensor)]

    call = caller.users_call()
    name = f"{call[1]}, {arguments.operator.name}" if call else arguments.operator.name
    writes = [*arguments.writes.values(), *(tensor for tensor, _ in stores)]
    return name, ranges(arguments.reads), ranges(writes)
