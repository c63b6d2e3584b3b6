"""Labels each launch of a profile, and says where the GPU's time went. See docs/predict.md."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from tracegen.analysis import by_model, by_rules
from tracegen.analysis.inputs import read_input
from tracegen.analysis.summary import summarise
from tracegen.errors import InputError
from tracegen.labels.user_rules import UserRules, read_rules
from tracegen.networks.checkpoint import checkpoint_at
from tracegen.networks.model import Model
from tracegen.traces.launches import Launches
from tracegen.traces.npz import MAX_ARRAY_BYTES


@dataclass(frozen=True)
class Result:
    launches: Launches
    summary: dict[str, Any]
    """The content of `summary.json`."""

    @property
    def time_ns(self) -> dict[str, int]:
        """Time per class, over all devices."""
        return self.summary["time_ns"]


def predict(
    path: str | Path,
    *,
    model: str | Path | Model | None = None,
    labels: Literal["auto", "model"] = "auto",
    rules: str | Path | UserRules | None = None,
    max_bytes: int = 8 << 30,
    max_array_bytes: int = MAX_ARRAY_BYTES,
) -> Result:
    """Label a profile or a trace. `model` is by default the shipped one that fits the file's channels."""
    if labels not in ("auto", "model"):
        raise InputError(f"labels={labels} is unknown; use auto or model")
    path = Path(path)
    rules = read_rules(Path(rules)) if isinstance(rules, str | Path) else rules or UserRules()
    profile = read_input(path, max_bytes, max_array_bytes)
    model = Model.load(checkpoint_at(Path(model))) if isinstance(model, str | Path) else model
    chosen = by_model.choose(profile, model, path)
    launches = Launches.unlabelled(profile.recording, by_rules.operator_names(profile.recording))
    agreement = by_rules.label(launches, rules) if labels == "auto" else None
    by_model.label(launches, profile, chosen)
    summary = summarise(launches) | {"name_rules": agreement} | by_model.describe(profile, chosen)
    return Result(launches, {"file": str(path).encode(errors="replace").decode()} | summary)
