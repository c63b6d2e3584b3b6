"""What a training run can be told."""

from dataclasses import dataclass, field
from typing import Any, Literal

from tracegen.networks.architectures.registry import architecture_of
from tracegen.system.errors import InputError
from tracegen.traces.channels import joined
from tracegen.traces.steps import StepKind


@dataclass(frozen=True)
class FitSettings:
    """The loss, the optimiser, and how training crops are drawn and varied. These are the `fit.*` settings."""

    target: Literal["l1", "l2"] = "l2"
    """The level whose validation macro-F1 picks the best epoch."""
    l2_weight: float = 1.0
    """The L2 loss's weight beside the L1 loss."""
    balance: float = 0.5
    """0 weights all steps alike, and 1 all classes. A class's weight is its share of the data to the power -balance."""
    learning_rate: float = 5e-3
    weight_decay: float = 0.05
    batch_size: int = 160
    """Crops per batch."""
    reach: int = 3
    """The least number of rows on each side of a crop's centre. An architecture with a larger reach gets that."""
    min_crops: int = 32_000
    """The least number of crops per epoch. A large corpus gets eight per trace."""
    splice: float = 0.5
    """The share of crops that are joined to the one before."""
    swap: float = 0
    """The share of rows that are replaced by another row of the same L1 class."""
    drop_channels: float = 0.3
    """The share of crops that lose some of their channels."""
    patience: int = 10
    """Epochs without a better score before training stops."""
    sure_accuracy: float = 0.9
    """The validation accuracy of the answers that are not `unsure`."""
    crops_per_configuration: float = 0
    """With `steps=launches`, an epoch has at least this many crops for each distinct launch configuration."""
    repeats: float = 0
    """Launches of a group that differ only in duration weigh their number to this power, all together."""
    group_balance: float = 0
    """As `balance`, for groups: 0 leaves them their weights, and 1 weights all groups alike."""
    vary: float = 1
    """The share of crops that are varied as another run, GPU or problem size would vary them."""

    def __post_init__(self) -> None:
        for name in ("learning_rate", "batch_size", "reach", "min_crops", "patience"):
            if not getattr(self, name) > 0:
                raise InputError(f"fit.{name}={getattr(self, name)} is not positive; give a larger value")
        for name in ("l2_weight", "weight_decay", "crops_per_configuration"):
            if not getattr(self, name) >= 0:
                raise InputError(f"fit.{name}={getattr(self, name)} is negative; give 0 or more")
        for name in ("balance", "splice", "swap", "drop_channels", "sure_accuracy", "repeats", "group_balance", "vary"):
            if not 0 <= getattr(self, name) <= 1:
                raise InputError(f"fit.{name}={getattr(self, name)} is out of range; give 0 to 1")


@dataclass(frozen=True)
class TrainSettings:
    """Everything that decides a training run's result, except its data."""

    steps: StepKind = "bins"
    channels: str | tuple[str, ...] = "auto"
    """`auto`, a set of channels, or several: as a list, or joined by `+`."""
    seed: int = 0
    model: Any = "dilated"
    """A name such as `gru`, your own class, or a dict with `_target_`. It is kept as an `Architecture`."""
    fit: FitSettings = field(default_factory=FitSettings)
    trainer: dict[str, Any] = field(
        default_factory=lambda: {"max_epochs": 20, "accelerator": "cpu", "gradient_clip_val": 1.0}
    )
    """Arguments of Lightning's `Trainer`."""

    def __post_init__(self) -> None:
        if self.channels != "auto":
            object.__setattr__(
                self, "channels", joined([self.channels] if isinstance(self.channels, str) else self.channels)
            )
        object.__setattr__(self, "model", architecture_of(self.model))
        epochs = self.trainer.get("max_epochs")
        if not isinstance(epochs, int) or epochs < 1:
            raise InputError(f"trainer.max_epochs={epochs} is not a positive whole number; give one")
        if not 0 <= self.seed < 2**32:
            raise InputError(f"seed={self.seed} is out of range; use 0 to {2**32 - 1}")

    def require_one_process(self, what: str) -> None:
        """Refuse a trainer with several processes. `what` names the feature that cannot use them."""
        if not is_one_process(self.trainer):
            raise InputError(f"{what} trains many small models in turn; use trainer=cpu or trainer=gpu")


def is_one_process(trainer: dict[str, Any]) -> bool:
    """Whether these arguments of Lightning's `Trainer` ask for a single process."""
    return "strategy" not in trainer and trainer.get("devices", 1) == 1
