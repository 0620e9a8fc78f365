"""Replaces `torch_npu`'s kernels, except those that only allocate memory or make a view."""

import functools
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import torch
import torch_npu
from torch import Tensor
from torch._C import DispatchKey
from torch._ops import OpOverload
from torch.utils._pytree import tree_map_only

from . import fallback
from .arguments import Operator

Kernel = Callable[..., Any]

# `torch_npu`'s own kernels for these need no AI core.
KEPT = {
    "aten::_lazy_clone",
    "aten::_pin_memory",
    "aten::empty",
    "aten::empty_strided",
    "aten::is_pinned",
    "aten::is_set_to",
    "aten::new_empty_strided",
    "aten::record_stream",
    "npu::_npu_format_cast",
    "npu::copy_memory_",
    "npu::empty_with_format",
    "npu::get_npu_format",
    "npu::get_storage_size",
    "npu::npu_change_data_ptr",
    "npu::npu_format_cast",
    "npu::npu_format_cast_",
    "npu::unsafe_empty_with_format",
}
# These choose the device of their result, so they get the kernel that PyTorch has for any device.
GENERIC = {"aten::_pack_padded_sequence", "aten::_to_copy", "aten::empty_like"}
# PyTorch expects a device to have fused kernels for these, and the CPU has none.
RECURRENT = {"aten::gru", "aten::gru_cell", "aten::lstm", "aten::lstm_cell"}

# A registration lasts as long as its library.
_libraries = {name: torch.library.Library(name, "IMPL") for name in ("aten", "npu")}


def install() -> None:
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "(?s).*Overriding a previously registered kernel")
        for name in torch._C._dispatch_get_all_op_names():
            namespace = name.partition("::")[0]
            if namespace in _libraries:
                for key, kernel in _replacements(name):
                    _libraries[namespace].impl(name, kernel, key, allow_override=True)


def _replacements(name: str) -> Iterator[tuple[str, Kernel]]:
    """Yields the dispatch keys at which an overload needs a kernel of ours, with that kernel."""
    has = functools.partial(torch._C._dispatch_has_kernel_for_dispatch_key, name)
    family, has_autograd = name.partition(".")[0], has("AutogradPrivateUse1")
    if family in KEPT or not (has("CPU") or has("PrivateUse1") or family in RECURRENT):
        return
    overload = _find(name)
    if overload is None or overload.is_view or torch.Tag.inplace_view in overload.tags:
        return
    if family in RECURRENT or has("CompositeImplicitAutograd"):
        # Autograd sees the operators that it is made of.
        kernel = _with_kernel_of(overload, DispatchKey.CompositeImplicitAutograd)
        kernel = functools.partial(_through_cpu, overload) if family in RECURRENT else kernel
        yield from [("AutogradPrivateUse1", kernel), ("PrivateUse1", kernel)]
        return
    if has_autograd and overload.namespace == "aten":
        # `torch_npu`'s own derivative would use operators that only it has.
        yield "AutogradPrivateUse1", _with_kernel_of(overload, DispatchKey.Autograd)
    if family in GENERIC:
        yield "PrivateUse1", _with_kernel_of(overload, DispatchKey.CompositeExplicitAutograd)
    elif family in _OWN_KERNELS:
        yield "PrivateUse1", _OWN_KERNELS[family]
    elif torch._C._dispatch_has_computed_kernel_for_dispatch_key(name, "CPU"):
        yield "PrivateUse1", _on_cpu(overload)
    else:
        yield "PrivateUse1", functools.partial(_refuse, name)


def _find(name: str) -> OpOverload | None:
    """`torch_npu` has kernels for some names that nothing defines."""
    namespace, _, rest = name.partition("::")
    family, _, overload = rest.partition(".")
    packet = getattr(getattr(torch.ops, namespace), family, None)
    found = getattr(packet, overload or "default", None)
    return found if isinstance(found, OpOverload) else None


def _with_kernel_of(overload: OpOverload, key: DispatchKey) -> Kernel:
    return functools.partial(overload._op_dk, key)


def _on_cpu(overload: OpOverload) -> Kernel:
    # Most operators are never called, so each is examined at its first call.
    operator = functools.cache(lambda: Operator(overload))
    return lambda *args, **kwargs: fallback.run(operator(), *args, **kwargs)


def _refuse(name: str, *args: Any, **kwargs: Any) -> None:
    raise NotImplementedError(
        f"{name} cannot run on the virtual NPU, which has no AI cores: "
        "PyTorch has no CPU kernel to fall back to"
    )


_copy_on_cpu = _on_cpu(torch.ops.aten.copy_.default)


def _copy(to: Tensor, source: Tensor | float, non_blocking: bool = False) -> Tensor:
    if not isinstance(source, Tensor):
        return to.fill_(source)
    if not (to.is_cpu or source.is_cpu or to.device == source.device):
        source = source.cpu()
    _copy_on_cpu(to, source)
    if not non_blocking and (to.is_cpu or source.is_cpu):
        torch_npu.npu.current_stream((source if to.is_cpu else to).device).synchronize()
    return to


def _cast(tensor: Tensor, dtype: torch.dtype) -> Tensor:
    return tensor.to(dtype, copy=True)


# The process group casts the types that HCCL cannot reduce.
_OWN_KERNELS: dict[str, Kernel] = {"aten::copy_": _copy, "npu::_npu_dtype_cast": _cast}


def _through_cpu(overload: OpOverload, *args: Any, **kwargs: Any) -> Any:
    """Copies the tensors to the CPU and the results back, in a way that autograd can follow."""
    device = args[0].device
    args, kwargs = tree_map_only(Tensor, Tensor.cpu, (args, kwargs))
    return tree_map_only(Tensor, lambda result: result.to(device), overload(*args, **kwargs))
