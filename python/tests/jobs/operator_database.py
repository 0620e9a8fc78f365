"""Compares the results and gradients of PyTorch's own samples of its operators with the CPU's.

With an argument, each operator that can wait in the backlog does.
"""

import contextlib
import itertools
import json
import sys
import warnings

import torch
from compute import busy_streams
from torch import Tensor
from torch.testing._internal.common_methods_invocations import op_db
from torch.utils._pytree import tree_leaves, tree_map_only


def differentiable(values):
    return [own for own in tree_leaves(values) if isinstance(own, Tensor) and own.requires_grad]


def evaluate(operator, sample, device):
    def copy(tensor):
        return tensor.detach().to(device, copy=True).requires_grad_(tensor.requires_grad)

    args, kwargs = tree_map_only(Tensor, copy, ([sample.input, *sample.args], sample.kwargs))
    if "device" in kwargs:
        kwargs["device"] = device
    torch.manual_seed(1)
    results = tree_leaves(operator(*args, **kwargs))
    if losses := [result.abs().sum() for result in differentiable(results)]:
        results += torch.autograd.grad(losses, differentiable((args, kwargs)), allow_unused=True)
    return tree_map_only(Tensor, lambda result: result.detach().cpu(), results)


warnings.simplefilter("ignore")
compared, refused, wrong = set(), {}, {}
for operator, dtype in itertools.product(op_db, [torch.float32, torch.int32]):
    # The contents of an empty tensor are undefined.
    if dtype not in operator.supported_dtypes("cpu") or "empty" in operator.name:
        continue
    needs_gradients = operator.supports_autograd and dtype.is_floating_point
    samples = operator.sample_inputs("cpu", dtype, needs_gradients)
    for sample in itertools.islice(samples, 0, 12, 2):
        try:
            wanted = evaluate(operator, sample, "cpu")
        except Exception:
            continue
        try:
            with busy_streams() if sys.argv[1:] else contextlib.nullcontext():
                found = evaluate(operator, sample, "npu")
            torch.testing.assert_close(found, wanted, equal_nan=True, rtol=1e-3, atol=1e-3)
            compared.add(operator.full_name)
        except AssertionError as error:
            wrong[operator.full_name] = str(error)
        except Exception as error:
            refused[operator.full_name] = str(error)
print(json.dumps({"compared": len(compared), "refused": refused, "wrong": wrong}))
