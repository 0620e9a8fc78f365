"""Calls the Rust operator of `aicpu new shift --library`, whose library is the argument."""

import os
import sys

import torch
import torch.distributed as dist
import torch_npu

import aicpu

shift = aicpu.load_operator(sys.argv[1], "Shift", mutates_args=["output"])

torch_npu.npu.set_device(int(os.environ["LOCAL_RANK"]))
dist.init_process_group("hccl")
rank = dist.get_rank()

own = torch.full([1000], float(rank), device="npu")
previous = torch.empty_like(own)
shift(own, previous, own.numel())
print(f"rank {rank} got {previous.mean().item()}\n", end="")

dist.destroy_process_group()
