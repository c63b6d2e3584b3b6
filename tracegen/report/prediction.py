"""The files that `predict` writes."""

from pathlib import Path

from tracegen.report.findings import Summary, findings
from tracegen.report.launch_table import write_launches
from tracegen.report.page import duration
from tracegen.report.perfetto import write_perfetto
from tracegen.report.prediction_page import class_rows as class_rows
from tracegen.report.prediction_page import write_prediction_page
from tracegen.system.files import write_csv, write_json
from tracegen.system.outputs import new_result, report_files
from tracegen.traces.caveats import caveats
from tracegen.traces.channels import channel_names
from tracegen.traces.launches import Launches

STEPS_FROM = {
    "marks": "The steps are those that the profiler marked.",
    "optimizer": "The profile marks no steps, so they were found from the calls of the optimiser.",
    "graphs": "The profile marks no steps, so they were found from the replays of its CUDA graphs.",
    "repetition": "The profile marks no steps, so they were found from the repetition in its launches. "
    "Check that a repeat is a step of your program, and not a layer.",
    None: "No steps were found. To mark them, give the PyTorch profiler a schedule and call its step().",
}
_ORIGINS = {
    "operator": "their operator",
    "twin": "other launches of the same kernel",
    "name": "the kernel's name",
    "model": "the model",
}
_OPERATOR_COLUMNS = (
    "operator", "shapes", "dtypes", "l1", "calls", "time_ns", "flops", "bytes", "tflops", "gb_per_s", "bound",
    "share_of_peak", "above_peak",
)  # fmt: skip


def write_prediction(out: str | Path, launches: Launches, summary: Summary) -> Path:
    """Write `report.html` and the files beside it, which docs/predict.md lists, into `out`. Returns the page's path.

    An earlier report in `out` moves to `out/earlier/`.
    """
    with new_result(out, "report", report_files) as folder:
        _write(folder, launches, summary)
    return Path(out, "report.html")


def _write(out: Path, launches: Launches, summary: Summary) -> None:
    write_launches(out / "launches.csv", launches)
    operators = ([row[column] for column in _OPERATOR_COLUMNS] for row in summary["operators"])
    write_csv(out / "operators.csv", _OPERATOR_COLUMNS, operators)
    write_perfetto(out / "perfetto.json", launches, is_simulated(summary))
    write_json(out / "summary.json", summary)
    write_prediction_page(
        out / "report.html", launches, summary, is_simulated(summary), findings(summary), notes(summary)
    )


def is_simulated(summary: Summary) -> bool:
    """Whether the profile is simulated, or the model was trained on simulated traces."""
    return "simulated" in (summary["data"]["source"], summary["model"]["source"])


def notes(summary: Summary) -> list[str]:
    """Return sentences to show with a prediction: where its labels came from, missing channels, and other caveats."""
    origins = {name: origin["time_ns"] for name, origin in summary["sources"].items() if origin["launches"]}
    shares = ", ".join(f"{_ORIGINS[name]} ({ns / max(sum(origins.values()), 1):.1%})" for name, ns in origins.items())
    lines = [f"By kernel time, launches are labelled by {shares}."]
    if "steps_from" in summary:
        lines.append(STEPS_FROM[summary["steps_from"]])
    if summary.get("step") is not None:
        lines.append(
            f"Everything here is limited to step {summary['step']}. Time in which only other work ran is left out."
        )
    elif summary.get("steps"):
        outside = summary["data"]["n_launches"] - sum(step["launches"] for step in summary["steps"])
        if outside:
            lines.append(f"{outside:,} of the launches {'lies' if outside == 1 else 'lie'} in no step.")
    if summary["only_l1_ns"]:
        lines.append(
            f"For {duration(summary['only_l1_ns'])} of kernel time, the model is sure of the coarse (L1) class "
            "but not of the fine (L2) class."
        )
    if "model" in origins and (vendor := summary["model"].get("unreliable_on")):
        lines.append(
            f"The model is unreliable on {vendor} GPUs, so all its answers count as unsure. "
            "To label those kernels, give rules=FILE, or train a model on profiles of this GPU."
        )
    for name, missing in summary["missing_channels"].items():
        if missing:
            listed = ", ".join(channel.removeprefix("launch: ") for channel in missing)
            lines.append(f"Missing {len(missing)} of the {len(channel_names(name))} `{name}` channels: {listed}.")
    lines += caveats(summary["data"])
    if summary["data"]["source"] == "simulated":
        lines.append("The trace is simulated, and says nothing about a real GPU.")
    if summary["model"]["source"] == "simulated":
        lines.append("The model was trained on simulated traces.")
    return lines
