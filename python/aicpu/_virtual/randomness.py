"""Gives a device's generators their effect on the CPU's random operators."""

import contextlib
from collections.abc import Iterator

import torch
import torch_npu

# A device's generator is a seed and an offset, which is a multiple of this.
OFFSET_STEP = 4


@contextlib.contextmanager
def drawing_from(generator: torch.Generator | None, device: int) -> Iterator[None]:
    """Makes the CPU's default generator stand for `generator`, or for the device's default one."""
    if generator is None:
        generator = torch_npu.npu.default_generators[device]
        # `torch.manual_seed` has seeded both, and a script then gets the same numbers as on a CPU.
        if generator.initial_seed() == torch.default_generator.initial_seed():
            yield
            return
    seed, offset = generator.initial_seed(), generator.get_offset()
    generator.set_offset(offset + OFFSET_STEP)
    saved = torch.default_generator.get_state()
    torch.default_generator.manual_seed(hash((seed, offset)))
    try:
        yield
    finally:
        torch.default_generator.set_state(saved)
