"""Calls `Shift` from the library that is the argument, rightly and wrongly."""

import os
import sys

import pytest
import torch
import torch.distributed as dist
import torch_npu  # noqa: F401

import aicpu

with pytest.raises(ValueError, match="has no operator 'shift'; it has Shift"):
    aicpu.load_operator(sys.argv[1], "shift")
with pytest.raises(ValueError, match="the buffers of Shift are"):
    aicpu.load_operator(sys.argv[1], "Shift", mutates_args=["count"])
shift = aicpu.load_operator(sys.argv[1], "Shift", mutates_args=["output"])

torch.npu.set_device(int(os.environ["LOCAL_RANK"]))
dist.init_process_group("hccl")
rank, size = dist.get_rank(), dist.get_world_size()
x = torch.full([300], float(rank), device="npu")
y = torch.empty_like(x)

for arguments, error in [
    ((x, y[1:], 300), "the tensor `output` needs 300 elements, and has 299"),
    ((x.int(), y, 300), "the tensor `input` must have elements of f32"),
    ((x[::2], y, 100), "the tensor `input` must be contiguous"),
    ((x.cpu(), y, 300), "the tensor `input` is on cpu"),
    ((x, y, -1), "-1 is out of range for `count`"),
]:
    with pytest.raises((ValueError, RuntimeError), match=error):
        shift(*arguments)

# The group's own collectives are in flight before and after it, from another stream.
side, sums = torch.npu.Stream(), [torch.ones(5000, device="npu") for _ in range(2)]
side.wait_stream(torch.npu.current_stream())
first = dist.all_reduce(sums[0], async_op=True)
with torch.npu.stream(side):
    shift(x + 10, y, count=300)
dist.all_reduce(sums[1])
first.wait()
with torch.npu.stream(side):
    assert y.unique().tolist() == [(rank - 1) % size + 10]
assert torch.cat(sums).unique().tolist() == [size]

# Autograd learns which tensors have changed.
versions = x._version, y._version
shift(x, y, 300)
assert x._version == versions[0] and y._version > versions[1]

# A new communicator may get the address of one that has been destroyed.
for members in [0, 1], [1, 2], [0, 2]:
    group = dist.new_group(members)
    if rank in members:
        torch.ops.shift.Shift(x, y, 300, group.group_name)
        assert y.unique().tolist() == [sum(members) - rank]
        dist.destroy_process_group(group)
    else:
        with pytest.raises(ValueError, match="is not in the group"):
            shift(x, y, 300, group=group)

torch.compile(lambda: shift(x * 2, y, 300), backend="aot_eager", fullgraph=True)()
assert y.unique().tolist() == [(rank - 1) % size * 2]
print(f"rank {rank} is right")
