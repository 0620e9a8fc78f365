"""Uses tensors on two streams. The checker must report the marked lines, and no others."""

import torch
import torch.distributed as dist
import torch_npu  # noqa: F401

dist.init_process_group("hccl", store=dist.HashStore(), rank=0, world_size=1)
main, side = torch.npu.current_stream(), torch.npu.Stream()


def fresh(side_length=16):
    tensor = torch.zeros(side_length, side_length, device="npu")
    torch.npu.synchronize()
    return tensor


x = fresh()
with torch.npu.stream(side):
    x.fill_(1)
x.sum()  # races

x = fresh()
x.sum()
with torch.npu.stream(side):
    x.fill_(1)  # races

x = fresh()
with torch.npu.stream(side):
    x.fill_(1)
main.wait_stream(side)
x.sum()

# The host waits for the stream when it needs a value or a shape.
for learn in lambda x: x[0, 0].item(), lambda x: x[x > 0], torch.nonzero, torch.Tensor.cpu:
    x = fresh()
    with torch.npu.stream(side):
        learn(x.fill_(1))
    x.sum()

x = fresh()
with torch.npu.stream(side):
    x[:, :8].fill_(1)
torch.zeros_like(x)
x[:, 8:].fill_(2)
x[3:4, 7:9].fill_(3)  # races

# The allocator reuses a tensor's memory at once, unless it knows of the other stream.
for is_recorded in False, True:
    x = fresh(2048)
    with torch.npu.stream(side):
        x.sum()
    if is_recorded:
        x.record_stream(side)
    del x
    x = torch.ones(2048, 2048, device="npu")  # races

x, y = fresh(), fresh()
dist.all_gather_into_tensor(y, x, async_op=True).wait()
y.sum()
work = dist.all_gather_into_tensor(y, x, async_op=True)
y.sum()  # races
work.wait()

dist.destroy_process_group()
