"""Tensor operators on one device, with the CPU as the oracle."""

import contextlib
import io
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import pytest
import torch
import torch_npu
from torch.testing import assert_close

from aicpu._virtual import fallback


@contextlib.contextmanager
def busy_streams():
    """Sends each operator that can wait in the backlog there."""
    real = fallback.await_idle
    with mock.patch.object(fallback, "await_idle", lambda *call: call[2] < 0 and real(*call)):
        yield


def test_results_are_written_through_views_and_into_outputs():
    def compute(device):
        x = torch.arange(24.0, device=device).view(2, 3, 4)
        x.transpose(0, 2)[1:3].mul_(-1)
        x[x > 20] = 0
        x[[0, 1], torch.tensor([2, 0])] += torch.tensor(0.5)
        grown = torch.add(x, 1, out=torch.empty(0, device=device))
        torch.mul(x[0], x[1], out=x[0])
        return [x, grown, x.nonzero(), torch.complex(x, -x).conj().clone(), x.half(), x[:0].sum(1)]

    assert_close([result.cpu() for result in compute("npu")], compute("cpu"))


@pytest.mark.parametrize("streams", [contextlib.nullcontext, busy_streams])
def test_layers_have_the_cpus_gradients(streams):
    def gradients(device):
        torch.manual_seed(1)
        layers = [torch.nn.Conv1d(2, 4, 3), torch.nn.BatchNorm1d(4), torch.nn.Dropout()]
        model = torch.nn.Sequential(*layers, torch.nn.LSTM(6, 5)).to(device)
        output = model(torch.randn(3, 2, 8, device=device))[0]
        output.gather(2, output.argsort()[..., :2]).sum().backward()
        return [own.grad.cpu() for own in model.parameters()] + [layers[1].running_mean.cpu()]

    with streams():
        assert_close(gradients("npu"), gradients("cpu"))


def test_a_devices_generator_repeats_and_leaves_the_cpus_alone():
    def draw(generator=None):
        return torch.rand(4, device="npu", generator=generator).tolist()

    torch.manual_seed(1)
    state = torch.get_rng_state()
    torch.npu.manual_seed(2)
    first, saved, second = draw(), torch.npu.get_rng_state(), draw()
    torch.npu.set_rng_state(saved)
    assert first != second == draw()
    assert draw(torch.Generator("npu").manual_seed(2)) == first
    assert torch.equal(torch.get_rng_state(), state)


def test_a_device_that_shares_the_cpus_seed_can_be_wound_back_alone():
    def draw():
        return torch.rand(4, device="npu").tolist()

    torch.manual_seed(3)
    first, saved, second = draw(), torch.npu.get_rng_state(), draw()
    torch.npu.set_rng_state(saved)
    assert draw() == second
    torch.npu.manual_seed(3)
    assert [draw(), draw()] == [first, second]
    torch.manual_seed(3)
    assert [torch.rand(4).tolist(), draw()] == [first, second]


@pytest.mark.parametrize("streams", [contextlib.nullcontext, busy_streams])
def test_numbers_and_mixed_types_are_promoted_as_on_the_cpu(streams):
    def compute(device):
        t, x = torch.arange(4, device=device), torch.arange(8.0, device=device).view(2, 4)
        norm = torch.nn.LayerNorm(4, device=device)
        norm(x.bfloat16().requires_grad_()).sum().backward()
        results = [1 << t, 8 >> t.byte(), x.half().copysign(-1), t.copysign(-0.5), t * 0.5]
        return [own.cpu() for own in (*results, x.copy_(3), norm.weight.grad)]

    with streams():
        assert_close(compute("npu"), compute("cpu"))


def test_autograd_sees_a_foreach_operator_change_its_tensors():
    weight = torch.ones(2, device="npu", requires_grad=True)
    loss = (weight * weight).sum()
    with torch.no_grad():
        torch._foreach_add_([weight], 1)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_threads_share_a_backlog():
    def count(x):
        for _ in range(100):
            torch.add(x, one, out=x)
        return x

    one, counters = torch.tensor(1), [torch.zeros(3, device="npu") for _ in range(4)]
    with busy_streams(), ThreadPoolExecutor() as threads:
        counters = list(threads.map(count, counters))
    one.zero_()
    assert torch.cat(counters).tolist() == [100] * 12


def test_tensors_move_between_devices_and_files():
    x = torch.arange(6.0, device="npu:0").view(2, 3).t()
    torch.save(x.to("npu:1") + 1, file := io.BytesIO())
    loaded = torch.load(io.BytesIO(file.getvalue()))
    assert loaded.device == torch.device("npu:1") and loaded.tolist() == (x + 1).tolist()


def test_results_are_contiguous_as_on_a_device():
    assert (torch.ones(2, 3, device="npu").t() + 1).is_contiguous()


def test_the_installation_and_the_runtime_give_one_version():
    from_file = torch_npu.utils.collect_env.get_cann_version()
    assert from_file == torch_npu.npu.utils.get_cann_version("CANN") != ""


def test_autocast_and_inference_mode():
    x = torch.ones(2, 2, device="npu")
    with torch.inference_mode(), torch.autocast("npu", torch.bfloat16):
        assert (x @ x).dtype == torch.bfloat16
    with torch.autocast("cpu"):
        assert (x.mul_(2) @ x).dtype == torch.float32


def test_freed_memory_is_returned_and_reused():
    before = torch.npu.mem_get_info()[0]
    for value in range(3):
        assert torch.full([1 << 24], value, device="npu")[-1].item() == value
        torch.npu.empty_cache()
    assert torch.npu.mem_get_info()[0] >= before
    assert torch.npu.get_device_properties(0).total_memory == torch.npu.mem_get_info()[1]


def test_what_cannot_run_is_refused_by_name():
    x = torch.ones(2, 2, device="npu")
    with pytest.raises(NotImplementedError, match="npu::npu_rms_norm cannot run"):
        torch_npu.npu_rms_norm(x, x[0])
    with pytest.raises(NotImplementedError, match="aten::batch_norm_stats cannot run"):
        torch.batch_norm_stats(x, 1e-5)
    with pytest.raises(RuntimeError, match="npu and cpu, in aten::add"):
        x + torch.ones(2, 2)
    with pytest.raises(RuntimeError, match="npu and cpu, in aten::index"):
        torch.ones(2)[x[0].long()]
    with pytest.raises(RuntimeError, match="npu:0 and npu:1, in aten::add"):
        x + x.to("npu:1")
    # `torch_npu` would only warn of the status that this call returns.
    with pytest.raises(RuntimeError, match="aclrtDeviceCanAccessPeer"):
        torch.npu.can_device_access_peer(0, 1)
    x.untyped_storage().resize_(0)
    with pytest.raises(RuntimeError, match="has no device memory"):
        x + 1


def test_an_error_in_the_backlog_fails_the_next_wait():
    x, index = torch.ones(2, device="npu"), torch.tensor([5]).npu()
    with pytest.raises(IndexError):
        x.index_select(0, index)
    with busy_streams():
        x.index_select(0, index)
    with pytest.raises(RuntimeError, match=r"compute.py:\d+, aten::index_select failed"):
        torch.npu.synchronize()
    assert x.sum().item() == 2


if __name__ == "__main__":
    raise SystemExit(pytest.main([__file__, "-q", "-p", "no:cacheprovider"]))
