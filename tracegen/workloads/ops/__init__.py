"""Our own PyTorch workloads: one operation each, for all 73 classes."""

from collections.abc import Iterator, Sequence
from functools import partial

import torch

from tracegen.labels.taxonomy import L2
from tracegen.system.errors import InputError
from tracegen.workloads.base import Program, Workload
from tracegen.workloads.ops.shapes import Shape, draw
from tracegen.workloads.ops.table import OPERATIONS, Operation

DTYPES = {"fp32": torch.float32, "fp16": torch.float16, "bf16": torch.bfloat16}


def workloads(dtypes: Sequence[str] = ("fp32", "fp16", "bf16")) -> Iterator[Workload]:
    """Yield one workload for each of the 73 L2 classes, at ten shapes, in each of `dtypes`."""
    names = list(dtypes) if isinstance(dtypes, Sequence) and not isinstance(dtypes, str) else [dtypes]
    if not names or any(str(name) not in DTYPES for name in names):
        raise InputError(f"dtypes is {dtypes!r}; choose one or more of {', '.join(DTYPES)}")
    for l2 in L2:
        operation = OPERATIONS[l2]
        for model, shape in draw(operation.families, seed=l2).items():
            for name in dict.fromkeys(map(str, names)):
                yield Workload(
                    motif="ops",
                    variant=f"{l2}/{model}/dt-{name}",
                    group=f"ops:{l2}:{model}",
                    build=partial(_build, operation, shape, DTYPES[name]),
                    declared=l2,
                    details={"model": model, "shape": list(shape), "dtype": name},
                )


def _build(operation: Operation, shape: Shape, dtype: torch.dtype, device: torch.device) -> Program:
    """Its name and `Operation`'s fields enter the digest of a user's workloads that reuse these, so they must stay."""
    return Program(operation.make(shape, dtype, device))
