"""The base class of the CUDA motifs, which turns one variant's settings into a `Program`."""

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
    """The tensors and settings that a CUDA library is called with, and the means to check its result."""

    inputs: tuple[Tensor, ...]
    output: Tensor
    settings: tuple[int, ...]
    """Integer arguments. The comment at the top of the library's `.cu` file gives the order of tensors and settings."""
    reference: Callable[[], Tensor]
    """The PyTorch operator that stands in for the library on the CPU and on meta tensors."""
    expected: Callable[[], Tensor]
    """The right result, computed another way and in at least fp32."""
    tolerance: float = 0.0
    """Both absolute and relative. Inputs are scaled so that results are near 1, or chosen to make them exact."""


class Problem(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """One variant of a CUDA motif. Each motif is a subclass, whose fields are the settings in its config."""

    motif: ClassVar[str]
    """Also the name of its library."""
    declared: ClassVar[str]
    family: ClassVar[str] = ""
    """What its groups are named after, if it shares them with other motifs."""
    suffix: ClassVar[str] = ""
    """What follows the size in a variant's name, with the names of settings in braces."""

    @property
    def size_name(self) -> str:
        """The settings that give the operation's size, as they appear in names."""
        raise NotImplementedError

    @property
    def variant(self) -> str:
        """The name of these settings, which is the workload's folder in a corpus."""
        return self.size_name + self.suffix.format(**msgspec.structs.asdict(self))

    @property
    def group(self) -> str:
        """The operation and its size, without launch options. A split keeps the variants of a group together."""
        return f"{self.family or self.motif}:{self.size_name}"

    def operands(self, device: torch.device) -> Operands:
        """Make the inputs and the output on `device`, which may be CUDA, CPU or meta."""
        raise NotImplementedError

    def build(self, device: torch.device) -> Program:
        """Return a Program that launches the library on a CUDA device, and runs the PyTorch equivalent on any other."""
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
