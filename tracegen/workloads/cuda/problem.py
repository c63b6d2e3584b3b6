"""What a motif says about one of its variants, and the Program that follows from it."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, ClassVar

import msgspec
import torch
from torch import Tensor

from tracegen.workloads.base import Program
from tracegen.workloads.cuda.native import Plan, library_for

Count = Annotated[int, msgspec.Meta(gt=0, lt=2**31)]


@dataclass(frozen=True)
class Operands:
    inputs: tuple[Tensor, ...]
    output: Tensor
    settings: tuple[int, ...]
    """The library takes the inputs, the output and these, in the order that the head of its source gives."""
    reference: Callable[[], Tensor]
    """The PyTorch operator that stands in for the library on the CPU and on meta tensors."""
    expected: Callable[[], Tensor]
    """The right result, computed another way and in at least fp32."""
    tolerance: float = 0.0
    """Both absolute and relative. Inputs are scaled so that results are near 1, or chosen to make them exact."""


class Problem(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """The fields of a subclass are its motif's settings."""

    motif: ClassVar[str]
    """Also the name of its library."""
    declared: ClassVar[str]

    @property
    def variant(self) -> str:
        raise NotImplementedError

    @property
    def group(self) -> str:
        raise NotImplementedError

    def operands(self, device: torch.device) -> Operands:
        raise NotImplementedError

    def build(self, device: torch.device) -> Program:
        library = library_for(self.motif, device) if device.type == "cuda" else None
        operands = self.operands(device)
        output = operands.output
        plan = Plan(library, [*operands.inputs, output], operands.settings) if library else None

        def run() -> Tensor:
            if plan is None:
                return operands.reference()
            plan.launch()
            return output

        def check() -> None:
            expected, tolerance = operands.expected().float(), operands.tolerance
            for _ in range(2):  # a launch must not depend on what the one before it left
                output.fill_(torch.nan)
                torch.testing.assert_close(run().float(), expected, atol=tolerance, rtol=tolerance)

        return Program(run, check)
