"""Runs a mixture-of-experts layer, in which each expert multiplies its rows by its own number."""

import os

import pytest
import torch
import torch.distributed as dist
import torch_npu  # noqa: F401

import aicpu

torch.npu.set_device(int(os.environ["LOCAL_RANK"]) % torch.npu.device_count())
dist.init_process_group("hccl")
rank, size = dist.get_rank(), dist.get_world_size()
experts, top_k, hidden = 2 * size, 3, 5

# Rank 0 has no tokens.
generator = torch.Generator().manual_seed(rank)
routing = torch.randint(-1, experts, [7 * rank, top_k], generator=generator, dtype=torch.int32)
tokens = torch.randint(-9, 9, [7 * rank, hidden], generator=generator).bfloat16()
on_device = tokens.npu(), routing.npu()

with pytest.raises(ValueError, match=r"`routing` must be torch\.int32"):
    aicpu.dispatch(on_device[0], on_device[1].long(), experts, 100)
with pytest.raises(ValueError, match="cannot be divided"):
    aicpu.dispatch(*on_device, experts + 1, 100)
with pytest.raises(ValueError, match="the tensor `routing` is on cpu"):
    aicpu.dispatch(on_device[0], routing, experts, 100)

rows, counts = aicpu.dispatch(*on_device, experts, max_rows=100)
numbers = torch.arange(2 * rank, 2 * rank + 2).repeat_interleave(counts.cpu().long())
rows[: len(numbers)] *= (numbers[:, None] + 1).bfloat16().npu()
output = aicpu.combine(rows, on_device[1], experts)
assert torch.equal(output.cpu(), tokens[:, None, :] * (routing[:, :, None] + 1).bfloat16())
print(f"rank {rank} is right")
