"""Converts the arguments of an operator on `npu` tensors into those of its kernel for the CPU."""

from typing import Any

import torch
import torch_npu
from torch import Tensor
from torch._ops import OpOverload
from torch.utils._pytree import tree_map_only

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
    """What a call needs to know of an operator."""

    def __init__(self, overload: OpOverload) -> None:
        schema, tags = overload._schema, overload.tags
        short_name = schema.name.partition("::")[2]
        self.name, self.kernel = overload.name(), overload._op
        self.parameters = [own.name for own in schema.arguments]
        self.written = {own.name for own in schema.arguments if own.is_write}
        self.outs = {own.name for own in schema.arguments if own.is_out}
        # A tensor that PyTorch has made of a number arrives as that number, which only some
        # operators take back.
        self.refuse_numbers = {
            own.name
            for own in schema.arguments
            if isinstance(own.type, torch.TensorType)
            and not torch._C._should_allow_numbers_as_tensors(short_name)
        }
        self.takes_cpu_tensors = short_name in TAKE_CPU_TENSORS
        self.is_copy = short_name.endswith("copy_")
        self.is_foreach = short_name.startswith("_foreach")
        self.reads_only_shapes = short_name.endswith("_like") or short_name.startswith("new_")
        self.is_random = torch.Tag.nondeterministic_seeded in tags
        # LAPACK counts its pivots from 1, and does not check them.
        has_pivots = any("pivots" in name for name in self.parameters)
        self.can_be_rehearsed = not (self.is_random or has_pivots)
        # Indexing has a result of a known shape, unless an index is a mask.
        self.synchronizes = torch.Tag.data_dependent_output in tags or (
            torch.Tag.dynamic_output_shape in tags and self.name != "aten::index.Tensor"
        )


class Arguments:
    """The arguments of one call as the CPU's kernel takes them, and what they stand for."""

    def __init__(self, operator: Operator, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        self.operator = operator
        # Whether the host needs a value or a shape, and so waits for the stream on a device too.
        self.synchronizes = operator.synchronizes
        self.generator: torch.Generator | None = None
        self.reads: list[Tensor] = []
        # Each tensor that is written, by the id of the CPU tensor that stands for it.
        self.writes: dict[int, Tensor] = {}
        # Device memory cannot grow, so the kernel writes what it may resize into scratch tensors.
        self.scratch: list[Tensor] = []
        self._cpu_inputs: set[int] = set()
        self._originals = args
        self._device: torch.device | None = None
        self.args = list(map(self._convert, args, operator.parameters))
        self.kwargs = {name: self._convert(value, name) for name, value in kwargs.items()}
        if self._device is None or self._device.index is None:
            self._device = torch.device("npu", torch_npu.npu.current_device())
        self.device = self._device

    def with_copies_of_cpu_tensors(self) -> Any:
        """Returns `args` and `kwargs` for a later call. The program may change its CPU tensors."""

        def keep(tensor: Tensor) -> Tensor:
            return tensor.clone() if id(tensor) in self._cpu_inputs else tensor

        return tree_map_only(Tensor, keep, (self.args, self.kwargs))

    def _convert(self, value: Any, parameter: str) -> Any:
        if isinstance(value, Tensor):
            convert = self._check_cpu_tensor if value.is_cpu else self._convert_tensor
            return convert(value, parameter)
        if isinstance(value, list):
            return [self._convert(item, parameter) for item in value]
        if parameter in self.operator.refuse_numbers and value is not None:
            other = next(own for own in self._originals if isinstance(own, Tensor))
            return torch.tensor(value, dtype=torch.result_type(other, value), device=memory.CPU)
        if isinstance(value, torch.device):
            is_another = value.index is not None and self._device not in (None, value)
            if value.type != "npu" or is_another:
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
        operator = self.operator
        if parameter in operator.written:
            is_allowed = operator.takes_cpu_tensors and operator.is_copy
            self.writes[id(tensor)] = tensor
        else:
            is_allowed = tensor.dim() == 0 or operator.takes_cpu_tensors and parameter != "self"
            self._cpu_inputs.add(id(tensor))
        if not is_allowed:
            self._refuse_devices("npu", "cpu")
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
                self.scratch.append(view)
            self.writes[id(view)] = tensor
        elif not operator.reads_only_shapes:
            self.reads.append(tensor)
        if parameter == "indices" and view.dtype in (torch.bool, torch.uint8):
            self.synchronizes = True
        return view

    def _refuse_devices(self, first: object, second: object) -> None:
        raise RuntimeError(
            "Expected all tensors to be on the same device, but found at least two devices, "
            f"{first} and {second}, in {self.operator.name}"
        )
