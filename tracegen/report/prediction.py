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

from tracegen.analysis.findings import findings
from tracegen.analysis.summary import Device, Summary, is_simulated
from tracegen.report.launch_files import write_kernels, write_launches, write_perfetto
from tracegen.report.notes import notes
from tracegen.report.page import TEMPLATES, filled, head
from tracegen.report.timeline import packed, timeline_data
from tracegen.system.files import write_csv, write_json, write_text
from tracegen.system.wording import counted
from tracegen.traces.launches import ROWS, Launches

_OPERATOR_COLUMNS = (
    "operator", "shapes", "dtypes", "l1", "calls", "time_ns", "flops", "bytes", "tflops", "gb_per_s", "bound",
    "share_of_peak", "above_peak", "above_peak_cause", "gpu",
)  # fmt: skip
_ALWAYS = ("communication", "copies", "unsure", "idle")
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
    write_kernels(out / "kernels.csv", summary["limits"])
    operators = map(itemgetter(*_OPERATOR_COLUMNS), summary["operators"])
    write_csv(out / "operators.csv", _OPERATOR_COLUMNS, operators)
    write_perfetto(out / "perfetto.json", launches, is_simulated(summary))
    write_json(out / "summary.json", summary)
    write_text(out / "report.html", page(launches, summary, findings(summary), notes(summary)))


def page(launches: Launches, summary: Summary, findings: list[str], notes: list[str]) -> str:
    """Return `report.html`. `findings` open the page, and `notes` are its caveats. Both may hold code in backticks."""
    timeline, simulated = timeline_data(launches, summary), is_simulated(summary)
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


def link_to_comparison(report: Path) -> None:
    """Make a profile's page lead to the comparison in the folder above, which is written only after all such pages."""
    link = '<p id="back"><a href="../comparison.html">Back to the comparison</a></p>\n'
    write_text(report, report.read_text("utf-8").replace("</h1>\n", f"</h1>\n{link}", 1))


def class_rows(device: Device) -> list[ClassRow]:
    """Return the rows of one device's table of time per class, longest first.

    Communication, copies, unsure and idle are always among them. Idle has a time of 0 where the summary's `idle` is
    None, and the caller shows it as unknown.
    """
    time, summed, launches, span = device["time_ns"], device["summed_ns"], device["launches"], max(device["span_ns"], 1)
    return [
        ClassRow(name=row, share=time[row] / span, time_ns=time[row], summed_ns=summed[row], launches=launches[row])
        for row in sorted(ROWS, key=lambda row: -time[row])
        if row in _ALWAYS or launches[row] or time[row]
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
