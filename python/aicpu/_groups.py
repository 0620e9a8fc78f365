"""What a C function needs in order to run on a process group."""

import contextlib
from collections.abc import Iterator, Mapping
from typing import Any

import torch
import torch.distributed as dist
import torch_npu
from torch._C._distributed_c10d import _resolve_process_group
from torch.distributed.distributed_c10d import GroupName, _get_default_group


def resolve(group: dist.ProcessGroup | None, function: str) -> dist.ProcessGroup:
    """Returns the group that a caller of `function` means."""
    group = _get_default_group() if group is None else group
    if not isinstance(group, dist.ProcessGroup):
        raise ValueError(f"rank {dist.get_rank()} is not in the group that it passed to {function}")
    return group


@contextlib.contextmanager
def queueing(group_name: str, arguments: Mapping[str, Any]) -> Iterator[tuple[int, int]]:
    """Gives the group's `HcclComm` and the current `aclrtStream`, for one call with `arguments`."""
    device = torch.device("npu", torch_npu.npu.current_device())
    for name, value in arguments.items():
        if isinstance(value, torch.Tensor) and value.device != device:
            raise ValueError(
                f"the tensor `{name}` is on {value.device}, "
                f"and must be on the current device, {device}"
            )
    backend: Any = _resolve_process_group(GroupName(group_name))._get_backend(device)
    comm = backend.get_hccl_comm(device.index)

    # The group runs its own collectives on a stream of its own, with the same staging buffer.
    current = torch_npu.npu.current_stream()
    groups = torch_npu.npu.Stream(
        stream_id=backend._get_stream_id(),
        device_index=device.index,
        device_type=current.device_type,
    )
    current.wait_stream(groups)
    yield comm, current.npu_stream
    groups.wait_stream(current)
