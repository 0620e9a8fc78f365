"""Gives a device's generators their effect on the CPU's random operators.

A device's generator is a seed and an offset, and the same two must give the same numbers.
"""

import contextlib
from collections.abc import Iterator

import torch
import torch_npu
from torch import Tensor

OFFSET_STEP = 4
REMEMBERED_DRAWS = 4096

_cpu = torch.default_generator
# The CPU generator's state before each recent draw from it, by the device and its offset.
_states: dict[tuple[int, int], Tensor] = {}


@contextlib.contextmanager
def drawing_from(generator: torch.Generator | None, device: int) -> Iterator[None]:
    """Makes the CPU's default generator stand for `generator`, or for the device's default one."""
    own = generator or torch_npu.npu.default_generators[device]
    seed, offset, state = own.initial_seed(), own.get_offset(), _cpu.get_state()
    own.set_offset(offset + OFFSET_STEP)
    if generator is not None or seed != _cpu.initial_seed():
        _cpu.manual_seed(hash((seed, offset)))
    elif not torch.equal(earlier := _states.setdefault((device, offset), state), state):
        # The program has wound the device's generator back, and not the CPU's.
        _cpu.set_state(earlier)
    else:
        # After `torch.manual_seed`, a script gets the same numbers as on the CPU.
        if len(_states) > REMEMBERED_DRAWS:
            del _states[next(iter(_states))]
        yield
        return
    try:
        yield
    finally:
        _cpu.set_state(state)


def install() -> None:
    """Makes `torch.manual_seed`, which seeds the CPU and all devices, begin a new sequence."""
    seed_devices = torch.random._seed_custom_device

    def forget_and_seed(seed: int) -> None:
        _states.clear()
        seed_devices(seed)

    torch.random._seed_custom_device = forget_and_seed
