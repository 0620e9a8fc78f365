"""Every call of `torch.distributed`, against results that each rank works out on the CPU."""

import os

import torch
import torch.distributed as dist
import torch_npu  # noqa: F401
from torch.testing import assert_close

torch.npu.set_device(int(os.environ["LOCAL_RANK"]) % torch.npu.device_count())
dist.init_process_group("hccl")
rank, size = dist.get_rank(), dist.get_world_size()
ranks = range(size)
after, before = (rank + 1) % size, (rank - 1) % size


def data(of, count=37, dtype=torch.float32):
    """Small integers, so that every order of a reduction gives the same bits."""
    values = torch.randint(1, 4, [count], generator=torch.Generator().manual_seed(of))
    return (values == 1 if dtype == torch.bool else values).to(dtype)


def everyones(count=37, dtype=torch.float32):
    return torch.stack([data(of, count, dtype) for of in ranks])


def empty(*shape, dtype=torch.float32):
    return torch.empty(shape, dtype=dtype, device="npu")


def expect(found, wanted):
    found = torch.cat([part.flatten() for part in found]) if isinstance(found, list) else found
    assert_close(found.cpu().flatten(), wanted.flatten().to(found.dtype), rtol=0, atol=0)


def reductions():
    oracles = {
        dist.ReduceOp.SUM: torch.sum,
        dist.ReduceOp.PRODUCT: torch.prod,
        dist.ReduceOp.MAX: torch.amax,
        dist.ReduceOp.MIN: torch.amin,
        dist.ReduceOp.AVG: torch.mean,
    }
    for op, oracle in oracles.items():
        dist.all_reduce(x := data(rank).npu(), op)
        expect(x, oracle(everyones(), 0))
    for dtype in torch.half, torch.bfloat16, torch.int8, torch.uint8, torch.int32, torch.int64:
        dist.all_reduce(x := data(rank, dtype=dtype).npu())
        expect(x, everyones().sum(0))
    dist.all_reduce(x := data(rank, dtype=torch.bool).npu())
    expect(x, everyones(dtype=torch.bool).any(0))
    dist.all_reduce(x := data(rank, 3_000_001).npu())
    expect(x, everyones(3_000_001).sum(0))
    dist.reduce(x := data(rank).npu(), dst=1)
    if rank == 1:
        expect(x, everyones().sum(0))


def reduce_scatters():
    wanted = everyones(5 * size).sum(0).chunk(size)[rank]
    dist.reduce_scatter_tensor(x := empty(5), data(rank, 5 * size).npu())
    expect(x, wanted)
    dist.reduce_scatter(x := empty(5), list(data(rank, 5 * size).npu().chunk(size)))
    expect(x, wanted)
    counts = [of + 1 for of in ranks]
    dist.reduce_scatter(x := empty(rank + 1), list(data(rank, sum(counts)).npu().split(counts)))
    expect(x, everyones(sum(counts)).sum(0).split(counts)[rank])


def gathers():
    for dtype in torch.float32, torch.bool, torch.int64, torch.bfloat16:
        parts = [empty(37, dtype=dtype) for _ in ranks]
        dist.all_gather(parts, data(rank, dtype=dtype).npu())
        expect(parts, everyones(dtype=dtype))
    dist.all_gather(parts := [empty(of + 1) for of in ranks], data(rank, rank + 1).npu())
    expect(parts, torch.cat([data(of, of + 1) for of in ranks]))
    dist.all_gather_into_tensor(x := empty(size, 37), data(rank).npu())
    expect(x, everyones())
    parts = [empty(37) for _ in ranks] if rank == 1 else None
    dist.gather(data(rank).npu(), parts, dst=1)
    if rank == 1:
        expect(parts, everyones())


def broadcast_and_scatter():
    dist.broadcast(x := data(rank).npu(), src=size - 1)
    expect(x, data(size - 1))
    dist.scatter(x := empty(37), list(everyones().npu()) if rank == 1 else None, src=1)
    expect(x, data(rank))


def all_to_alls():
    wanted = everyones(3 * size).view(size, size, 3)[:, rank]
    dist.all_to_all_single(x := empty(3 * size), data(rank, 3 * size).npu())
    expect(x, wanted)
    dist.all_to_all(
        parts := [empty(3) for _ in ranks], list(data(rank, 3 * size).npu().chunk(size))
    )
    expect(parts, wanted)
    # Rank r gets r elements from everyone, so rank 0 gets none.
    counts = list(ranks)
    x = empty(rank * size)
    dist.all_to_all_single(x, data(rank, sum(counts)).npu(), [rank] * size, counts)
    expect(x, everyones(sum(counts)).split(counts, 1)[rank])


def messages():
    for sender in ranks:
        if rank == sender:
            dist.send(data(rank).npu(), after)
        elif before == sender:
            dist.recv(x := empty(37), before)
            expect(x, data(before))
    if rank == 0:
        dist.isend(data(9).npu(), 1).wait()
    elif rank == 1:
        dist.irecv(x := empty(37), 0).wait()
        expect(x, data(9))
    x = empty(37)
    batch = [dist.P2POp(dist.isend, data(rank).npu(), after), dist.P2POp(dist.irecv, x, before)]
    for work in dist.batch_isend_irecv(batch):
        work.wait()
    expect(x, data(before))


def objects():
    dist.all_gather_object(found := [None] * size, {"rank": "x" * rank})
    assert found == [{"rank": "x" * of} for of in ranks]
    dist.broadcast_object_list(found := [rank, f"from {rank}"], src=1)
    assert found == [1, "from 1"]
    dist.gather_object(rank, found := [None] * size if rank == 0 else None)
    assert found == (list(ranks) if rank == 0 else None)
    dist.scatter_object_list(found := [None], [f"to {of}" for of in ranks] if rank == 0 else None)
    assert found == [f"to {rank}"]
    if rank == 0:
        dist.send_object_list([{1, 2}], 1)
    elif rank == 1:
        dist.recv_object_list(found := [None], 0)
        assert found == [{1, 2}]


def groups():
    group = [dist.new_group(list(ranks[parity::2])) for parity in (0, 1)][rank % 2]
    dist.all_reduce(x := data(rank).npu(), group=group)
    expect(x, everyones()[rank % 2 :: 2].sum(0))
    dist.barrier(group)
    dist.destroy_process_group(group)
    dist.barrier()


def asynchronous_calls():
    tensors = [data(rank).npu() * factor for factor in range(8)]
    for work in [dist.all_reduce(x, async_op=True) for x in tensors]:
        work.wait()
    expect(sum(tensors), everyones().sum(0) * sum(range(8)))
    work = dist.all_reduce(data(rank).npu(), async_op=True)
    expect(work.get_future().then(lambda done: done.value()[0] * 2).wait(), everyones().sum(0) * 2)
    work = dist.barrier(async_op=True)
    while not work.is_completed():
        pass
    with dist._coalescing_manager():
        for x in (tensors := [data(rank).npu(), data(rank, 5).npu()]):
            dist.all_reduce(x)
    expect(tensors, torch.cat([everyones().sum(0), everyones(5).sum(0)]))


def streams_and_events():
    side, x = torch.npu.Stream(), data(rank).pin_memory().npu(non_blocking=True)
    start, end = torch.npu.Event(enable_timing=True), torch.npu.Event(enable_timing=True)
    side.wait_stream(torch.npu.current_stream())
    with torch.npu.stream(side):
        start.record()
        dist.all_reduce(x.mul_(2))
        end.record()
    torch.npu.current_stream().wait_event(end)
    expect(x + 1, everyones().sum(0) * 2 + 1)
    end.synchronize()
    assert end.query() and side.query() and start.elapsed_time(end) > 0


def compute_behind_a_message():
    """Rank 0's compute waits for a reply, to a message that rank 0 sends only afterwards."""
    there, back = dist.new_group([0, 1]), dist.new_group([0, 1])
    if rank > 1:
        return
    x, request = empty(37), data(5).npu()
    for group in there, back:
        (dist.recv if rank else dist.send)(x.zero_(), 1 - rank, group)
    if rank == 0:
        side = torch.npu.Stream()
        side.wait_stream(torch.npu.current_stream())
        with torch.npu.stream(side):
            dist.recv(x, 1, back)
            y = (x * 2).add_(1).cumsum(0)
        assert not side.query()
        dist.send(request, 1, there)
        side.synchronize()
        expect(y, (data(5) * 6 + 1).cumsum(0))
    else:
        dist.recv(x, 0, there)
        dist.send(x * 3, 0, back)


for part in (
    reductions,
    reduce_scatters,
    gathers,
    broadcast_and_scatter,
    all_to_alls,
    messages,
    objects,
    groups,
    asynchronous_calls,
    compute_behind_a_message,
    streams_and_events,
):
    part()
dist.destroy_process_group()
print(f"rank {rank} is right")
