"""A shared library that was made with `aicpu::export!`."""

import ctypes
import re
from collections.abc import Sequence
from ctypes import CFUNCTYPE, POINTER, c_char_p, c_size_t, c_uint32, c_uint64, c_void_p
from pathlib import Path
from typing import Any, NamedTuple

import torch

# The values of `HcclDataType` and of `HcclReduceOp`.
DATA_TYPES = {
    torch.int8: 0,
    torch.int16: 1,
    torch.int32: 2,
    torch.float16: 3,
    torch.float32: 4,
    torch.int64: 5,
    torch.uint64: 6,
    torch.uint8: 7,
    torch.uint16: 8,
    torch.uint32: 9,
    torch.float64: 10,
    torch.bfloat16: 11,
}
REDUCE_OPS = {"sum": 0, "prod": 1, "max": 2, "min": 3}

# For each type in a library's header: its name in an operator's schema, and its type in `ctypes`.
TYPES: dict[str, tuple[str, Any]] = {
    "void *": ("Tensor", c_void_p),
    "float": ("float", ctypes.c_float),
    "double": ("float", ctypes.c_double),
    "HcclDataType": ("ScalarType", c_uint32),
    "HcclReduceOp": ("str", c_uint32),
} | {
    f"{sign}{bits}_t": ("int", getattr(ctypes, f"c_{sign}{bits}"))
    for sign in ("int", "uint")
    for bits in (8, 16, 32, 64)
}


class Parameter(NamedTuple):
    name: str
    schema_type: str
    c_type: Any

    def encode(self, value: Any) -> Any:
        """Returns what the C function takes for an argument."""
        match self.schema_type:
            case "Tensor" if not value.is_contiguous() or value.is_neg():
                raise ValueError(f"the tensor `{self.name}` must be contiguous")
            case "Tensor":
                return value.data_ptr()
            case "ScalarType":
                return self.code_in(DATA_TYPES, value)
            case "str":
                return self.code_in(REDUCE_OPS, value)
            case "int" if self.c_type(value).value != value:
                raise ValueError(f"{value} is out of range for `{self.name}`")
        return value

    def code_in(self, codes: dict[Any, int], value: Any) -> int:
        if value not in codes:
            raise ValueError(f"`{self.name}` cannot be {value!r}, only one of {list(codes)}")
        return codes[value]


class Tensor(ctypes.Structure):
    _fields_ = [("len", c_uint64), ("data_type", c_uint32)]


class Interface(ctypes.Structure):
    """`export/src/user/tensors.rs` defines it."""

    _fields_ = [
        ("header", c_void_p),
        ("header_bytes", c_size_t),
        ("begin", CFUNCTYPE(None, POINTER(Tensor), c_size_t)),
        ("end", CFUNCTYPE(c_char_p)),
        ("release", CFUNCTYPE(c_uint32, c_uint64)),
    ]


class Library:
    def __init__(self, path: Path) -> None:
        self.path = path
        self._symbols = ctypes.CDLL(str(path))
        try:
            self._interface = Interface.in_dll(self._symbols, "aicpu_python_v1")
        except ValueError:
            raise ValueError(f"{path} was not made with aicpu::export!") from None
        header = ctypes.string_at(self._interface.header, self._interface.header_bytes).decode()
        declaration = r"^HcclResult (\w+)\((.*)HcclComm comm, aclrtStream stream\);$"
        self._declarations = dict(re.findall(declaration, header, re.MULTILINE))

    def parameters(self, function: str) -> list[Parameter]:
        """Returns a function's parameters, except the communicator and the stream."""
        if function not in self._declarations:
            known = ", ".join(self._declarations) or "none"
            raise ValueError(f"{self.path} has no operator {function!r}; it has {known}")
        found = re.findall(r"(void \*|\w+) ?(\w+), ", self._declarations[function])
        return [Parameter(name, *TYPES[c_type]) for c_type, name in found]

    def call(
        self, function: str, arguments: Sequence[tuple[Parameter, Any]], comm: int, stream: int
    ) -> None:
        values = [parameter.c_type(parameter.encode(value)) for parameter, value in arguments]
        tensors = [
            Tensor(value.numel(), parameter.code_in(DATA_TYPES, value.dtype))
            for parameter, value in arguments
            if parameter.schema_type == "Tensor"
        ]
        self._interface.begin((Tensor * len(tensors))(*tensors), len(tensors))
        try:
            status = getattr(self._symbols, function)(*values, c_uint64(comm), c_uint64(stream))
        finally:
            reason = self._interface.end().decode()
        if status != 0:
            raise RuntimeError(reason or f"{function} failed with HcclResult {status}")

    def release(self, comm: int) -> None:
        """Waits for the library's work on a communicator, and frees what it keeps for that."""
        self._interface.release(comm)
