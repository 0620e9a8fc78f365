"""Converts the arguments of an operator on `npu` tensors into those of its kernel for the CPU."""

from collections.abc import Callable
from typing import Any

import torch
import torch_npu
from torch import Tensor
from torch._ops import OpOverload

from . import memory

# On a device, these take CPU tensors too. Other operators take only those with no dimensions.
TAKE_CPU_TENSORS = {
    "_ctc_loss",
    "_ctc_loss_backward",
    "_foreach_addcdiv",
    "_foreach_addcdiv_",
    "_foreach_addcmul",
    "_foreach_addcmul_",
    "_foreach_copy_",
    "_index_put_impl_",
    "copy_",
    "index",
    "index_put",
    "index_put_",
}


class Operator:
    """What a call needs to know of an operator. `kernel` computes it from CPU tensors."""

    def __init__(self, overload: OpOverload, kernel: Callable[..., Any] | None = None) -> None:
        schema, tags = overload._schema, overload.tags
        short_name = schema.name.partition("::")[2]
        self.name = overload.name()
        self.kernel = kernel or overload._op
        self.parameters = [argument.name for argument in schema.arguments]
        self.written = {argument.name for argument in schema.arguments if argument.is_write}
        self.outs = {argument.name for argument in schema.arguments if argument.is_out}
        self.takes_cpu_tensors = short_name in TAKE_CPU_TENSORS
        self.reads_only_shapes = short_name.endswith("_like") or short_name.startswith("new_")
        self.is_random = torch.Tag.nondeterministic_seeded in tags
        # The host must learn a value or a shape, and so waits for the stream on a device too.
        self.synchronizes = torch.Tag.data_dependent_output in tags or (
            torch.Tag.dynamic_output_shape in tags and short_name != "index"
        )


class Arguments:
    """The converted arguments of one call, and what they stand for."""

    def __init__(self, operator: Operator, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        self.operator = operator
        self._device: torch.device | None = None
        self.generator: torch.Generator | None = None
        self.cpu_tensors: list[Tensor] = []
        self.reads: list[Tensor] = []
        # Each tensor that is written, by the id of the CPU tensor that stands for it.
        self.writes: dict[int, Tensor] = {}
        # The kernel may resize these written tensors, so it gets copies. Each follows its original.
        self.copies: list[tuple[Tensor, Tensor]] = []
        self.args = list(map(self._convert, args, operator.parameters))
        self.kwargs = {name: self._convert(value, name) for name, value in kwargs.items()}
        if self._device is None or self._device.index is None:
            self._device = torch.device("npu", torch_npu.npu.current_device())
        self.device = self._device

    def _convert(self, value: Any, parameter: str) -> Any:
        if isinstance(value, Tensor):
            convert = self._check_cpu_tensor if value.is_cpu else self._convert_tensor
            return convert(value, parameter)
        if isinstance(value, list):
            return [self._convert(item, parameter) for item in value]
        if isinstance(value, torch.device):
            if value.type != "npu" or self._device not in (None, value) and value.index is not None:
                self._refuse_devices(self._device, value)
            self._device = self._device or value
            return memory.CPU
        if isinstance(value, torch.Generator):
            if value.device.type != "npu":
                self._refuse_devices("npu", value.device)
            self.generator = value
            return None
        return value

    def _check_cpu_tensor(self, tensor: Tensor, parameter: str) -> Tensor:
        is_scalar = tensor.dim() == 0 and parameter not in self.operator.written
        if not (is_scalar or self.operator.takes_cpu_tensors):
            self._refuse_devices("npu", "cpu")
        self.cpu_tensors.append(tensor)
        return tensor

    def _convert_tensor(self, tensor: Tensor, parameter: str) -> Tensor:
        operator, device = self.operator, tensor.device
        if self._device is not None and device != self._device:
            self._refuse_devices(self._device, device)
        self._device = device
        view = memory.on_cpu(tensor)
        if parameter in operator.written:
            if parameter in operator.outs or view.numel() == 0:
                view = torch.empty_like(view)
                self.copies.append((tensor, view))
            self.writes[id(view)] = tensor
        elif not operator.reads_only_shapes:
            self.reads.append(tensor)
        return view

    def _refuse_devices(self, first: object, second: object) -> None:
        raise RuntimeError(
            "Expected all tensors to be on the same device, but found at least two devices, "
            f"{first} and {second}, in {self.operator.name}"
        )
