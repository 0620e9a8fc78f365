"""Registers a library's function as a PyTorch operator that runs on a process group."""

import functools
import os
import re
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist
import torch_npu
from torch._C._distributed_c10d import _resolve_process_group
from torch.distributed.distributed_c10d import _get_default_group

from ._library import Library, Parameter
from ._shutdown import before_shutdown

_open = functools.cache(Library)
# The communicators that each library has adopted.
_adopted: set[tuple[Library, int]] = set()


def load(
    path: str | os.PathLike[str], name: str, mutates_args: Iterable[str] | None
) -> Callable[..., None]:
    library = _open(Path(path).resolve(strict=True))
    parameters = library.parameters(name)
    buffers = [parameter.name for parameter in parameters if parameter.schema_type == "Tensor"]
    written = buffers if mutates_args is None else list(mutates_args)
    if not set(written) <= set(buffers):
        raise ValueError(f"mutates_args is {written}, but the buffers of {name} are {buffers}")

    declarations = [
        f"Tensor(a{index}!) {own.name}" if own.name in written else f"{own.schema_type} {own.name}"
        for index, own in enumerate(parameters)
    ]
    namespace = re.sub(r"\W", "_", library.path.name.removeprefix("lib").partition(".")[0])
    operator = torch.library.custom_op(
        f"{namespace}::{name}",
        functools.partial(_queue, library, name, parameters),
        mutates_args=written,
        schema=f"({', '.join([*declarations, 'str group_name'])}) -> ()",
    )

    def call(*args: Any, group: dist.ProcessGroup | None = None, **kwargs: Any) -> None:
        group = _get_default_group() if group is None else group
        if not isinstance(group, dist.ProcessGroup):
            raise ValueError(f"rank {dist.get_rank()} is not in the group that it passed to {name}")
        operator(*args, **kwargs, group_name=group.group_name)

    return call


def _queue(library: Library, name: str, parameters: list[Parameter], *args: Any) -> None:
    *values, group_name = args
    device = torch.device("npu", torch_npu.npu.current_device())
    for parameter, value in zip(parameters, values, strict=True):
        if isinstance(value, torch.Tensor) and value.device != device:
            raise ValueError(
                f"the tensor `{parameter.name}` is on {value.device}, "
                f"and must be on the current device, {device}"
            )
    backend: Any = _resolve_process_group(group_name)._get_backend(device)
    comm = backend.get_hccl_comm(device.index)
    if (library, comm) not in _adopted:
        _adopted.add((library, comm))
        before_shutdown(group_name, functools.partial(_release, library, comm))

    # The group runs its own collectives on a stream of its own, with the same staging buffer.
    current = torch_npu.npu.current_stream()
    groups = torch_npu.npu.Stream(
        stream_id=backend._get_stream_id(),
        device_index=device.index,
        device_type=current.device_type,
    )
    current.wait_stream(groups)
    library.call(name, list(zip(parameters, values, strict=True)), comm, current.npu_stream)
    groups.wait_stream(current)


def _release(library: Library, comm: int) -> None:
    _adopted.remove((library, comm))
    library.release(comm)
