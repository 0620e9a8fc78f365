"""Registers a library's function as a PyTorch operator that runs on a process group."""

import functools
import os
import re
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist

from ._groups import queueing, resolve
from ._library import Library, Parameter
from ._shutdown import before_shutdown

_open = functools.cache(Library)
# The communicators that each library has adopted.
_adopted: set[tuple[Library, int]] = set()


def load(
    path: str | os.PathLike[str], name: str, mutates_args: Iterable[str] | None
) -> Callable[..., None]:
    library = _open(Path(path).resolve(strict=True))
    parameters = library.parameters(name)
    buffers = [parameter.name for parameter in parameters if parameter.schema_type == "Tensor"]
    written = buffers if mutates_args is None else list(mutates_args)
    if not set(written) <= set(buffers):
        raise ValueError(f"mutates_args is {written}, but the buffers of {name} are {buffers}")

    declarations = [
        f"Tensor(a{index}!) {own.name}" if own.name in written else f"{own.schema_type} {own.name}"
        for index, own in enumerate(parameters)
    ]
    namespace = re.sub(r"\W", "_", library.path.name.removeprefix("lib").partition(".")[0])
    operator = torch.library.custom_op(
        f"{namespace}::{name}",
        functools.partial(_queue, library, name, parameters),
        mutates_args=written,
        schema=f"({', '.join([*declarations, 'str group_name'])}) -> ()",
    )

    def call(*args: Any, group: dist.ProcessGroup | None = None, **kwargs: Any) -> None:
        operator(*args, **kwargs, group_name=resolve(group, name).group_name)

    return call


def _queue(library: Library, name: str, parameters: list[Parameter], *args: Any) -> None:
    *values, group_name = args
    arguments = list(zip(parameters, values, strict=True))
    with queueing(group_name, {own.name: value for own, value in arguments}) as (comm, stream):
        if (library, comm) not in _adopted:
            _adopted.add((library, comm))
            before_shutdown(group_name, functools.partial(_release, library, comm))
        library.call(name, arguments, comm, stream)


def _release(library: Library, comm: int) -> None:
    _adopted.remove((library, comm))
    library.release(comm)
