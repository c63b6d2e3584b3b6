"""Labels each launch of a profile, and says where the GPU's time went. See docs/predict.md."""

from dataclasses import dataclass
from numbers import Integral
from pathlib import Path
from typing import TYPE_CHECKING, Literal, cast

from tracegen.analysis import by_model, by_rules
from tracegen.analysis.inputs import read_input
from tracegen.analysis.schedule import only_step, scheduled
from tracegen.analysis.summary import Labelling, Summary, summarise
from tracegen.analysis.unused_rules import unused_rules
from tracegen.labels.user_rules import UserRules, read_rules
from tracegen.system.console import notice
from tracegen.system.errors import InputError
from tracegen.traces.launches import COLUMNS, Launches
from tracegen.traces.npz import MAX_ARRAY_BYTES

if TYPE_CHECKING:
    import pandas

    from tracegen.networks.model import Model


@dataclass(frozen=True)
class Result:
    """One profile's labelled launches, and where its GPU time went."""

    launches: Launches
    summary: Summary
    """The content of `summary.json`."""

    def __repr__(self) -> str:
        kernels = {name: ns for name, ns in self.time_ns.items() if name not in ("idle", "copies")}
        data, total = self.summary["data"], sum(kernels.values()) or 1
        largest = sorted(kernels.items(), key=lambda pair: -pair[1])[:3]
        shares = ", ".join(f"{name} {ns / total:.0%}" for name, ns in largest if ns)
        name = Path(self.summary["file"]).name
        return f"<Result {name}: {data['n_launches']:,} {data['source']} launches, by time {shares}>"

    def to_frame(self) -> "pandas.DataFrame":
        """A row per launch, with the columns of `launches.csv`. It needs pandas."""
        try:
            import pandas
        except ImportError as error:
            raise ImportError("to_frame needs pandas; install it, or read the rows from launches.rows()") from error
        frame = pandas.DataFrame(self.launches.rows(), columns=COLUMNS).astype({"l2_confidence": float})
        step = self.launches.schedule.step  # in `frame`, a missing step has turned all of them into floats
        return frame.assign(step=pandas.Series(step, dtype="Int64").mask(step < 0))

    @property
    def time_ns(self) -> dict[str, int]:
        """Time per class, over all devices."""
        return self.summary["time_ns"]


def predict(
    path: str | Path,
    *,
    model: "str | Path | Model | None" = None,
    labels: Literal["auto", "model"] = "auto",
    rules: str | Path | UserRules | None = None,
    max_bytes: int = 8 << 30,
    max_array_bytes: int = MAX_ARRAY_BYTES,
    step: int | None = None,
) -> Result:
    """Label a profile or a trace. `model` is by default the shipped one that fits the file's channels.

    `step` limits the result to the launches and copies of that step.
    """
    if labels not in ("auto", "model"):
        raise InputError(f"labels={labels} is unknown; use auto or model")
    if step is not None and (isinstance(step, bool) or not isinstance(step, Integral)):
        raise InputError(f"step={step!r} is not a whole number; give the N of ProfilerStep#N, or leave it out")
    path = Path(path)
    rules = read_rules(Path(rules)) if isinstance(rules, str | Path) else rules or UserRules()
    profile = read_input(path, max_bytes, max_array_bytes)
    if isinstance(model, str | Path):
        from tracegen.networks.model import Model

        model = Model.load(model)
    chosen = by_model.choose_quick(profile, model, path)
    launches = Launches.unlabelled(profile.recording, by_rules.operator_names(profile.recording))
    agreement = by_rules.label(launches, rules) if labels == "auto" else None
    if rules.kernels or rules.operators:
        ignored = ["Your rules are not used, because labels=model asks for the model alone; leave out one of the two."]
        for sentence in unused_rules(launches, rules) if labels == "auto" else ignored:
            notice(f"{path}: {sentence}")
    by_model.label(launches, profile, chosen)
    labelling = cast(Labelling, {"name_rules": agreement} | by_model.describe(profile, chosen))
    del profile  # its channels would add to the peak of memory
    launches = scheduled(launches)
    if step is not None:
        launches = only_step(launches, step := int(step), path)
    return Result(launches, summarise(str(path), launches, labelling, step))
