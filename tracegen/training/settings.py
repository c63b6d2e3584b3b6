"""What a training run can be told."""

from dataclasses import dataclass, field
from typing import Any, Literal

from tracegen.networks.architectures.registry import architecture_of
from tracegen.system.errors import InputError
from tracegen.traces.channels import REGISTRY, joined
from tracegen.traces.steps import StepKind
from tracegen.training.ablation import channels_matching


@dataclass(frozen=True)
class FitSettings:
    """The loss, the optimiser, and how training crops are drawn and varied. configs/train.yaml explains each."""

    target: Literal["l1", "l2"] = "l2"
    l2_weight: float = 1.0
    balance: float = 0.5
    learning_rate: float = 0.02
    weight_decay: float = 0.05
    batch_size: int = 320
    reach: int = 3
    min_crops: int = 32_000
    splice: float = 0.5
    swap: float = 0
    drop_channels: float = 0.3
    patience: int = 10
    sure_accuracy: float = 0.9
    crops_per_configuration: float = 0
    repeats: float = 0
    group_balance: float = 0
    vary: float = 1
    fine_tuning_rate: float = 1e-3

    def __post_init__(self) -> None:
        for name in ("learning_rate", "fine_tuning_rate", "batch_size", "reach", "min_crops", "patience"):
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
    without: tuple[str, ...] = ()
    """The channels to leave out, as names or globs."""
    seed: int = 0
    model: Any = "dilated"
    """A name such as `gru`, your own class, or a dict with `_target_`. It is kept as an `Architecture`."""
    fit: FitSettings = field(default_factory=FitSettings)
    trainer: dict[str, Any] = field(
        default_factory=lambda: {"max_epochs": 20, "accelerator": "cpu", "gradient_clip_val": 1.0}
    )
    """Arguments of Lightning's `Trainer`."""
    parent: Any = None
    """The `Model` to start from. The steps, channels and architecture above have to be its own."""

    def __post_init__(self) -> None:
        if self.channels != "auto":
            object.__setattr__(
                self, "channels", joined([self.channels] if isinstance(self.channels, str) else self.channels)
            )
        channels_matching(self.without, joined(REGISTRY) if self.channels == "auto" else str(self.channels))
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
