"""Adds two tensors as if the package were not installed."""

import sys

sys.meta_path[:] = [own for own in sys.meta_path if type(own).__module__ != "aicpu._startup"]

import torch  # noqa: E402
import torch_npu  # noqa: E402, F401

x = torch.ones(3).npu()
print((x + x).cpu())
