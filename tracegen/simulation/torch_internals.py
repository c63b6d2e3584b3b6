"""Every private PyTorch API that the estimator uses. A new PyTorch that changes one needs a change here alone."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode as TorchDispatchMode
from torch.utils._pytree import tree_map_only as tree_map_only

COMPOSITE = torch._C.DispatchKey.CompositeImplicitAutograd


def call_kernel(operator: Any, key: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Run the kernel that an operator has for one dispatch key."""
    return operator._op_dk(key, *args, **kwargs)


def argument_names(operator: Any) -> list[str]:
    """The names of an operator's arguments, in the order of its schema."""
    return [argument.name for argument in operator._schema.arguments]


def writes_to_arguments(operator: Any) -> bool:
    """Whether an operator changes a tensor that it is given."""
    return operator._schema.is_mutable


def stored_values(tensor: Tensor) -> Tensor:
    """The values that a sparse tensor stores, also where it is not coalesced."""
    return tensor._values() if tensor.is_sparse else tensor.values()


def temporary_kernels() -> AbstractContextManager[torch.library.Library]:
    """A library of ATen kernels that are removed again when the block ends."""
    return torch.library._scoped_library("aten", "IMPL")


def profiler_mark(name: str) -> AbstractContextManager[Any]:
    """An event in the running profile that, unlike `record_function`, dispatches no operator itself."""
    return torch._C._profiler._RecordFunctionFast(name)


@contextmanager
def unprofiled() -> Iterator[None]:
    """Hide the operators that run in the block from the profiler."""
    torch.autograd._enable_record_function(False)
    try:
        yield
    finally:
        torch.autograd._enable_record_function(True)
