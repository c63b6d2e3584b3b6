"""An architecture's settings as a checkpoint stores them. Reading them needs no PyTorch."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import TYPE_CHECKING

from tracegen.system.errors import InputError

if TYPE_CHECKING:
    from torch import nn


class Design(ABC):
    """An architecture together with its settings, as a checkpoint stores it."""

    name: str
    """`dilated`, `gru`, `transformer`, or a user's class as `module.Class`."""

    @abstractmethod
    def build(self, inputs: int) -> "nn.Module":
        """A new, untrained `Encoder` for rows of that many features."""


@dataclass(frozen=True)
class Architecture(Design):
    """The settings of the dilated architecture."""

    name = "dilated"

    width: int = 64
    dilations: tuple[int, ...] = (1,)
    """One residual block for each, which reads the rows that far before and after."""
    members: int = 1
    """Networks that are trained side by side, and whose probabilities are averaged."""
    context: int = 0
    """Above 0, a bidirectional GRU reads windows of `2 * context + 1` rows, beside the convolutions."""

    def __post_init__(self) -> None:
        if min(self.width, self.members, *self.dilations) < 1:
            raise InputError("model.width, model.members and model.dilations must be positive; give 1 or more")
        if self.context < 0:
            raise InputError(f"model.context={self.context} is negative; give a number of rows, or 0 for no GRU")

    def build(self, inputs: int) -> "nn.Module":
        """A new `Dilated` with these settings."""
        from tracegen.networks.architectures.dilated import Dilated

        return Dilated(inputs, self.width, self.dilations, self.members, self.context)
