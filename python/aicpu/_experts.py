"""Dispatch and combine, through the C functions of our `libhccl.so`."""

import ctypes
import functools
from collections.abc import Callable
from ctypes import c_uint32, c_uint64

import torch
import torch.distributed as dist

from ._groups import queueing, resolve

# The rows are only copied, so the C functions get them as bytes: `HCCL_DATA_TYPE_UINT8`.
_BYTES = c_uint32(7)
# A call's tensors and their numbers of rows, in the order of its arguments.
_Buffers = list[torch.Tensor | int]


def dispatch(
    tokens: torch.Tensor,
    routing: torch.Tensor,
    experts: int,
    max_rows: int,
    group: dist.ProcessGroup | None,
) -> tuple[torch.Tensor, torch.Tensor]:
    group = resolve(group, "dispatch")
    _check("tokens", tokens, routing, experts, group)
    if len(tokens) != len(routing):
        raise ValueError(f"there are {len(tokens)} tokens, but a routing for {len(routing)}")
    rows = tokens.new_empty(max_rows, tokens.shape[1])
    counts = routing.new_empty(experts // group.size())
    _dispatch(tokens.contiguous(), routing.contiguous(), rows, counts, experts, group.group_name)
    return rows, counts


def combine(
    rows: torch.Tensor, routing: torch.Tensor, experts: int, group: dist.ProcessGroup | None
) -> torch.Tensor:
    group = resolve(group, "combine")
    _check("rows", rows, routing, experts, group)
    output = rows.new_empty(*routing.shape, rows.shape[1])
    _combine(rows.contiguous(), routing.contiguous(), output, experts, group.group_name)
    return output


def _check(
    name: str, rows: torch.Tensor, routing: torch.Tensor, experts: int, group: dist.ProcessGroup
) -> None:
    if rows.dim() != 2:
        raise ValueError(f"`{name}` must have two dimensions, and has the shape {list(rows.shape)}")
    if rows.requires_grad and torch.is_grad_enabled():
        raise ValueError(f"`{name}` requires a gradient, and this operator has no backward")
    if routing.dim() != 2 or routing.dtype != torch.int32:
        found = f"{routing.dtype} of shape {list(routing.shape)}"
        raise ValueError(f"`routing` must be torch.int32 of shape [tokens, top_k], and is {found}")
    if not 0 < experts < 1 << 31 or experts % group.size():
        raise ValueError(f"{experts} experts cannot be divided among {group.size()} ranks")


@torch.library.custom_op("aicpu::dispatch", mutates_args=["rows", "counts"])
def _dispatch(
    tokens: torch.Tensor,
    routing: torch.Tensor,
    rows: torch.Tensor,
    counts: torch.Tensor,
    experts: int,
    group_name: str,
) -> None:
    buffers: _Buffers = [tokens, routing, len(routing), rows, len(rows), counts]
    with queueing(group_name, {"tokens": tokens, "routing": routing}) as handles:
        _call("AicpuDispatch", buffers, (rows, routing, experts), handles)


@torch.library.custom_op("aicpu::combine", mutates_args=["output"])
def _combine(
    rows: torch.Tensor, routing: torch.Tensor, output: torch.Tensor, experts: int, group_name: str
) -> None:
    buffers: _Buffers = [rows, len(rows), routing, len(routing), output]
    with queueing(group_name, {"rows": rows, "routing": routing}) as handles:
        _call("AicpuCombine", buffers, (rows, routing, experts), handles)


def _call(
    name: str,
    buffers: _Buffers,
    layer: tuple[torch.Tensor, torch.Tensor, int],
    handles: tuple[int, int],
) -> None:
    """Calls a function with `buffers`, the shape of `layer`, and `handles`."""
    function = _function(name)
    rows, routing, experts = layer
    words = [c_uint64(own.data_ptr() if isinstance(own, torch.Tensor) else own) for own in buffers]
    row_bytes, top_k = c_uint64(rows.shape[1] * rows.element_size()), c_uint32(routing.shape[1])
    status = function(*words, row_bytes, _BYTES, c_uint32(experts), top_k, *map(c_uint64, handles))
    if status != 0:
        raise RuntimeError(f"{name} failed with HcclResult {status}; standard error has the reason")


@functools.cache
def _function(name: str) -> Callable[..., int]:
    function: Callable[..., int] | None = getattr(ctypes.CDLL("libhccl.so"), name, None)
    if function is None:
        raise RuntimeError(
            f"this process's libhccl.so has no {name}: "
            "put the one from `aicpu package --hccl` first in LD_LIBRARY_PATH"
        )
    return function
