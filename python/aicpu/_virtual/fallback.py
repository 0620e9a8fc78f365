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
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.utils._pytree import tree_leaves, tree_map_only

from . import backlog, caller, memory, randomness
from .arguments import Arguments, Operator
from .runtime import Range, Stream

PATIENCE_MILLISECONDS = 1000

_one_kernel_at_a_time = threading.RLock()
_is_observed = functools.cache(Stream.is_observed)


class Unpredictable(Exception):
    """The call cannot return before its kernel has run."""


def run(operator: Operator, *args: Any, **kwargs: Any) -> Any:
    arguments = Arguments(operator, args, kwargs)
    device = arguments.device.index
    stream = Stream(device, torch_npu._C._npu_getCurrentRawStream(device))
    waiting = backlog.length(stream)
    if not await_idle(stream, operator, 0 if waiting else PATIENCE_MILLISECONDS):
        if waiting < backlog.MAX_TASKS:
            with contextlib.suppress(Unpredictable):
                return _defer(stream, arguments)
        await_idle(stream, operator, -1)

    outputs: list[tuple[Tensor, Tensor]] = []
    result = _place(_compute(arguments), arguments, outputs)
    for tensor, computed in arguments.copies:
        if tensor.shape != computed.shape:
            tensor.resize_(computed.shape)
    for tensor, computed in outputs + arguments.copies:
        memory.on_cpu(tensor).copy_(computed)
    if _is_observed(stream):
        stream.queue(*_describe(arguments, outputs))
        if operator.synchronizes:
            torch_npu.npu.current_stream(device).synchronize()
    return result


def await_idle(stream: Stream, operator: Operator, milliseconds: int) -> bool:
    try:
        return stream.await_idle(milliseconds)
    except RuntimeError as error:
        raise RuntimeError(f"{operator.name} cannot run: {error}") from None


def _defer(stream: Stream, arguments: Arguments) -> Any:
    outputs: list[tuple[Tensor, Tensor]] = []
    result = _place(_predict(arguments), arguments, outputs)
    task = _describe(arguments, outputs)
    targets = [memory.on_cpu(tensor) for tensor, _ in outputs]
    # As on a device, a queued task does not keep its tensors allocated.
    written, arguments.writes, arguments.reads = set(arguments.writes), {}, []

    def body() -> None:
        leaves = tree_leaves(_compute(arguments))
        new = [leaf for leaf in leaves if isinstance(leaf, Tensor) and id(leaf) not in written]
        for target, computed in zip(targets, new, strict=True):
            target.copy_(computed.view(target.shape))

    backlog.add(stream, *task, body)
    return result


def _predict(arguments: Arguments) -> Any:
    """Returns what the kernel will return, with tensors that have a shape but no data."""
    operator = arguments.operator
    if operator.is_random or operator.synchronizes or arguments.cpu_tensors or arguments.copies:
        raise Unpredictable
    originals = {}

    def fake(view: Tensor) -> Tensor:
        new = torch.empty_strided(view.shape, view.stride(), dtype=view.dtype, device=memory.CPU)
        originals[id(new)] = view
        return new

    try:
        with FakeTensorMode(allow_fallback_kernels=False), torch._C._DisableAutocast():
            args, kwargs = tree_map_only(Tensor, fake, (arguments.args, arguments.kwargs))
            result = operator.kernel(*args, **kwargs)
    except Exception as error:
        # If the arguments are wrong, the kernel itself says so.
        raise Unpredictable from error
    return tree_map_only(Tensor, lambda tensor: originals.get(id(tensor), tensor), result)


def _compute(arguments: Arguments) -> Any:
    operator = arguments.operator
    with _one_kernel_at_a_time, torch._C._DisableAutocast():
        if not operator.is_random:
            return operator.kernel(*arguments.args, **arguments.kwargs)
        with randomness.drawing_from(arguments.generator, arguments.device.index):
            return operator.kernel(*arguments.args, **arguments.kwargs)


def _place(result: Any, arguments: Arguments, outputs: list[tuple[Tensor, Tensor]]) -> Any:
    """Returns a kernel's result with its tensors on the device. Each tensor that this allocates is
    added to `outputs`, followed by the one that it replaces."""
    if isinstance(result, Tensor):
        if id(result) in arguments.writes:
            return arguments.writes[id(result)]
        if any(result is tensor for tensor in arguments.cpu_tensors):
            return result
        outputs.append((memory.allocate_like(result, arguments.device), result))
        return outputs[-1][0]
    if isinstance(result, tuple | list):
        return type(result)([_place(item, arguments, outputs) for item in result])
    return result


def _describe(
    arguments: Arguments, outputs: list[tuple[Tensor, Tensor]]
) -> tuple[str, list[Range], list[Range]]:
    """Returns the task's name, and the memory that it reads and writes."""

    def ranges(tensors: Iterable[Tensor]) -> list[Range]:
        return [found for tensor in tensors for found in memory.ranges(tensor)]

    call = caller.users_call()
    name = f"{call[1]}, {arguments.operator.name}" if call else arguments.operator.name
    writes = [*arguments.writes.values(), *(tensor for tensor, _ in outputs)]
    return name, ranges(arguments.reads), ranges(writes)
