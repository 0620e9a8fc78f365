"""Runs `torch_npu` on the virtual NPU, which has no AI cores.

From lowest to highest:

- `runtime` has the stand-in runtime's calls for compute tasks.
- `caller` finds the user's line that has led to a call.
- `memory` shows the tensors of a device to the CPU.
- `randomness` gives a device's generators their effect on the CPU.
- `backlog` runs the tasks whose streams were still busy when they were queued.
- `arguments` converts the arguments of an operator.
- `fallback` runs one operator as a compute task.
- `kernels` replaces `torch_npu`'s kernels.
- `meetings` and `group_setup` diagnose the hangs that happen before a group has a communicator.
"""

from . import backlog, group_setup, kernels, randomness, runtime


def install() -> None:
    runtime.enable()
    kernels.install()
    randomness.install()
    backlog.install()
    group_setup.install()
