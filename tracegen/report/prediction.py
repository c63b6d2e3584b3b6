"""The files that `predict` writes for one profile.

Python fills in the page's sentences and packs its figures, from which `templates/scripts/` draws the tables and plots.
Jinja is not used here, since importing it and compiling a template would take longer than all the rest.
"""

import base64
import html
import json
import re
from collections.abc import Iterable
from operator import itemgetter
from pathlib import Path
from typing import TypedDict

from tracegen.analysis.findings import duration, findings
from tracegen.analysis.summary import Device, Summary, is_simulated
from tracegen.report.launch_files import write_launches, write_perfetto
from tracegen.report.page import TEMPLATES, filled, head
from tracegen.report.timeline import packed, timeline_data
from tracegen.system.files import write_csv, write_json, write_text
from tracegen.system.wording import counted
from tracegen.traces.caveats import caveats
from tracegen.traces.channels import channel_names
from tracegen.traces.launches import ROWS, Launches

_STEPS_FROM = {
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
_ALWAYS = ROWS[ROWS.index("communication") :]
_SIMULATED = '<p class="warning">Simulated: this says nothing about a real GPU.</p>'


class ClassRow(TypedDict):
    """A row of one device's table of time per class."""

    name: str
    share: float
    time_ns: int
    summed_ns: int
    launches: int


def write_prediction(out: Path, launches: Launches, summary: Summary) -> None:
    """Write `report.html` and the files beside it, which docs/predict.md lists, into `out`."""
    write_launches(out / "launches.csv", launches)
    operators = map(itemgetter(*_OPERATOR_COLUMNS), summary["operators"])
    write_csv(out / "operators.csv", _OPERATOR_COLUMNS, operators)
    write_perfetto(out / "perfetto.json", launches, is_simulated(summary))
    write_json(out / "summary.json", summary)
    write_text(out / "report.html", page(launches, summary, findings(summary), notes(summary)))


def notes(summary: Summary) -> list[str]:
    """Return sentences to show with a prediction: where its labels came from, missing channels, and other caveats."""
    origins = {name: origin["time_ns"] for name, origin in summary["sources"].items() if origin["launches"]}
    shares = ", ".join(f"{_ORIGINS[name]} ({ns / max(sum(origins.values()), 1):.1%})" for name, ns in origins.items())
    lines = [f"By kernel time, launches are labelled by {shares}.", _STEPS_FROM[summary["steps_from"]]]
    outside = summary["data"]["n_launches"] - sum(step["launches"] for step in summary["steps"])
    if (step := summary["step"]) is not None:
        lines.append(f"Everything here is limited to step {step}. Time in which only other work ran is left out.")
    elif summary["steps"] and outside:
        lines.append(f"{outside:,} of the launches {'lies' if outside == 1 else 'lie'} in no step.")
    if summary["only_l1_ns"]:
        lines.append(
            f"For {duration(summary['only_l1_ns'])} of kernel time, the model is sure of the coarse (L1) class "
            "but not of the fine (L2) class."
        )
    if "model" in origins and (vendor := summary["model"]["unreliable_on"]):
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


def page(launches: Launches, summary: Summary, findings: list[str], notes: list[str]) -> str:
    """Return `report.html`. `findings` open the page, and `notes` are its caveats. Both may hold code in backticks."""
    timeline, simulated = timeline_data(launches), is_simulated(summary)
    columns = timeline.pop("columns")
    figures = {"summary": summary, "classRows": list(map(class_rows, summary["devices"])), "timeline": timeline}
    return filled(
        "prediction.html",
        head=head("Where the GPU's time went" + " (simulated)" * simulated, "prediction.css"),
        subject=_subject(summary),
        warning=_SIMULATED * simulated,
        findings=_items(findings),
        notes=_items(notes),
        efficiency_notes=_items(summary["efficiency"]["notes"]),
        data=json.dumps({"figures": packed(json.dumps(figures).encode()), "columns": columns}),
        scripts=_import_map(),
    )


def class_rows(device: Device) -> list[ClassRow]:
    """Return the rows of one device's table of time per class, longest first.

    Communication, copies, unsure and idle are always among them. Idle has a time of 0 where the summary's `idle` is
    None, and the caller shows it as unknown.
    """
    time, summed, launches, span = device["time_ns"], device["summed_ns"], device["launches"], max(device["span_ns"], 1)
    return [
        ClassRow(name=row, share=time[row] / span, time_ns=time[row], summed_ns=summed[row], launches=launches[row])
        for row in sorted(ROWS, key=lambda row: -time[row])
        if row in _ALWAYS or launches[row]
    ]


def _subject(summary: Summary) -> str:
    data, step = summary["data"], summary["step"]
    launches = counted(data["n_launches"], "kernel launch")
    text = f"{launches} on {data['gpu'] or 'an unnamed GPU'}" + f", in step {step} only" * (step is not None)
    return f"<code>{html.escape(summary['file'])}</code>: {html.escape(text)}."


def _items(sentences: Iterable[str]) -> str:
    """List items of escaped HTML, in which text between backticks is code."""
    escaped = (html.escape(sentence, quote=False) for sentence in sentences)
    return "".join("<li>" + re.sub(r"`([^`]+)`", r"<code>\1</code>", text) + "</li>" for text in escaped)


def _import_map() -> str:
    """The scripts as data URLs, so that they import each other by file name although the page is one file."""
    imports = {
        path.name: "data:text/javascript;charset=utf-8;base64," + base64.b64encode(path.read_bytes()).decode()
        for path in sorted(TEMPLATES.glob("scripts/*.js"))
    }
    return json.dumps({"imports": imports})
