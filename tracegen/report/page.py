"""Rendering pages. Each is one file that works offline, and all text in it is escaped."""

import base64
from pathlib import Path
from typing import Any

import jinja2

from tracegen.files import write_text
from tracegen.labels.taxonomy import L1

_PALETTE = "#1f77b4 #d62728 #2ca02c #9467bd #e377c2 #17becf #8c564b #ff7f0e #393b79 #bcbd22 #5fb59a #555555"
COLOURS = dict(zip(L1, _PALETTE.split(), strict=True))
COLOURS |= {"communication": "#e7ba52", "copies": "#9ecae1", "unsure": "#b5b5b5", "idle": "#ececec"}


def duration(ns: float) -> str:
    """Format nanoseconds in the largest unit that fits, such as `1.50 ms`."""
    scale, unit = next(pair for pair in ((1e9, "s"), (1e6, "ms"), (1e3, "µs"), (0, "ns")) if abs(ns) >= pair[0])
    return f"{ns / scale:.2f} {unit}" if scale else f"{ns:.0f} {unit}"


def write_page(path: str | Path, template: str, **values: Any) -> None:
    """Render the named file of `templates/` with `values`, and write the HTML to `path`."""
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("tracegen.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
    )
    environment.filters["png"] = lambda data: f"data:image/png;base64,{base64.b64encode(data).decode()}"
    environment.filters["score"] = lambda value: "n/a" if value is None else f"{value:.3f}"
    environment.filters["duration"] = duration
    write_text(Path(path), environment.get_template(template).render(values))
