"""What a training run can be told."""

from dataclasses import dataclass, field
from typing import Any, Literal

from tracegen.classify.network import Architecture
from tracegen.errors import InputError
from tracegen.traces.steps import StepKind


@dataclass(frozen=True)
class FitSettings:
    target: Literal["l1", "l2"] = "l2"
    """The level whose validation macro-F1 picks the best epoch."""
    l2_weight: float = 1.0
    """The L2 loss's weight beside the L1 loss."""
    balance: float = 0.5
    """A class's weight is its share of the steps to the power of minus this."""
    learning_rate: float = 4e-3
    weight_decay: float = 0.05
    batch_size: int = 32
    crop: int = 128
    """Steps per training example."""
    min_crops: int = 2048
    """Examples per epoch, where the corpus has fewer traces."""
    patience: int = 10
    """Epochs without a better score before training stops."""

    def __post_init__(self) -> None:
        for name in ("learning_rate", "batch_size", "crop", "min_crops", "patience"):
            if not getattr(self, name) > 0:
                raise InputError(f"fit.{name}={getattr(self, name)} is not positive; give a larger value")


@dataclass(frozen=True)
class TrainSettings:
    steps: StepKind = "bins"
    channels: Literal["auto", "counters", "launch"] = "auto"
    seed: int = 0
    model: Architecture = field(default_factory=Architecture)
    fit: FitSettings = field(default_factory=FitSettings)
    trainer: dict[str, Any] = field(default_factory=lambda: {"max_epochs": 30, "accelerator": "cpu"})
    """Arguments of Lightning's `Trainer`."""

    def __post_init__(self) -> None:
        epochs = self.trainer.get("max_epochs")
        if not isinstance(epochs, int) or epochs < 1:
            raise InputError(f"trainer.max_epochs={epochs} is not a positive whole number; give one")
        if not 0 <= self.seed < 2**32:
            raise InputError(f"seed={self.seed} is out of range; use 0 to {2**32 - 1}")
