"""The page of one profile.

Python fills in the sentences and packs the figures, from which `templates/scripts/` draws the tables and plots. Jinja
is not used here, since importing it and compiling a template would take longer than all the rest.
"""

import base64
import html
import json
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from string import Template
from typing import Any

from tracegen.report.page import TEMPLATES, prose, stylesheet
from tracegen.report.timeline import packed, timeline_data
from tracegen.system.files import write_text
from tracegen.traces.launches import ROWS, Launches

_ALWAYS = ROWS[ROWS.index("communication") :]
_SIMULATED = '<p class="warning">Simulated: this says nothing about a real GPU.</p>'


def write_prediction_page(
    path: str | Path,
    launches: Launches,
    summary: Mapping[str, Any],
    simulated: bool,
    findings: Sequence[str],
    notes: Sequence[str],
) -> None:
    """Write `report.html`. `findings` open the page, and `notes` are its caveats. Both may hold code in backticks."""
    timeline = timeline_data(launches)
    columns = timeline.pop("columns")
    figures = {"summary": summary, "classRows": list(map(class_rows, summary["devices"])), "timeline": timeline}
    page = Template((TEMPLATES / "prediction.html").read_text("utf-8")).substitute(
        title="Where the GPU's time went" + " (simulated)" * simulated,
        style=stylesheet("prediction.css"),
        subject=_subject(summary),
        warning=_SIMULATED * simulated,
        findings=_items(findings),
        notes=_items(notes),
        efficiency_notes=_items(summary["efficiency"]["notes"]),
        data=json.dumps({"figures": packed(json.dumps(figures).encode()), "columns": columns}),
        scripts=_import_map(),
    )
    write_text(path, page)


def class_rows(device: Mapping[str, Any]) -> list[dict[str, Any]]:
    """Return the rows of one device's table of time per class, longest first.

    Communication, copies, unsure and idle are always among them. Idle has a time of 0 where the summary's `idle` is
    None, and the caller shows it as unknown.
    """
    rows = [row for row in ROWS if row in _ALWAYS or device["launches"][row]]
    return [
        {"name": row, "share": device["time_ns"][row] / max(device["span_ns"], 1)}
        | {key: device[key][row] for key in ("time_ns", "summed_ns", "launches")}
        for row in sorted(rows, key=device["time_ns"].get, reverse=True)
    ]


def _subject(summary: Mapping[str, Any]) -> str:
    data, step = summary["data"], summary["step"]
    launches = f"{data['n_launches']:,} kernel launch" + "es" * (data["n_launches"] != 1)
    text = f"{launches} on {data['gpu'] or 'an unnamed GPU'}" + f", in step {step} only" * (step is not None)
    return f"<code>{html.escape(str(summary['file']))}</code>: {html.escape(text)}."


def _items(sentences: Iterable[str]) -> str:
    return "".join(f"<li>{prose(sentence)}</li>" for sentence in sentences)


def _import_map() -> str:
    """The scripts as data URLs, so that they import each other by file name although the page is one file."""
    imports = {
        path.name: "data:text/javascript;charset=utf-8;base64," + base64.b64encode(path.read_bytes()).decode()
        for path in sorted(TEMPLATES.glob("scripts/*.js"))
    }
    return json.dumps({"imports": imports})
