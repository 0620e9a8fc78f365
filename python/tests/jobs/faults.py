"""Makes the mistake that the first argument names. Each rank prints the exception that it gets.

With `first` as the second argument, the mistake is in the groups' first calls.
"""

import json
import os
import signal
import sys
import time

import torch
import torch.distributed as dist
import torch_npu  # noqa: F401

torch.npu.set_device(int(os.environ["LOCAL_RANK"]))
dist.init_process_group("hccl")
rank, x = dist.get_rank(), torch.ones(8, device="npu")
groups = [dist.new_group(), dist.new_group()]
if sys.argv[2:] != ["first"]:
    for group in None, *groups:
        dist.all_reduce(x, group=group)
    torch.npu.synchronize()


def skip():
    if rank == 1:
        dist.destroy_process_group()
        sys.exit()
    dist.all_reduce(x)


def skip_to_barrier():
    if rank != 1:
        dist.all_reduce(x, group=groups[0])
    dist.barrier()


def skip_receive():
    """Two ranks get a communicator of their own for their messages."""
    if rank == 0:
        dist.send(x, 1)
    dist.barrier()


def dtype():
    dist.all_reduce(x.int() if rank == 1 else x)


def order():
    for group in groups[:: -1 if rank == 1 else 1]:
        dist.all_reduce(x.add_(1), group=group)


def order_with_waits():
    for group in groups[:: -1 if rank == 1 else 1]:
        dist.all_reduce(x, group=group)
        x.sum().item()


def kill():
    if rank == 1:
        time.sleep(0.5)
        os.kill(os.getpid(), signal.SIGKILL)
    dist.all_reduce(x)


try:
    globals()[sys.argv[1]]()
    x.cpu()
except RuntimeError as error:
    print(json.dumps({"rank": rank, "error": str(error)}) + "\n", end="", flush=True)
    # `torch_npu`'s watchdog looks every second, and must not take the process down.
    time.sleep(1.5)
