"""Rendering pages. Each is one file that works offline, and all text in it is escaped."""

import base64
import html
from pathlib import Path
from string import Template
from typing import Any

from tracegen.labels.taxonomy import L1
from tracegen.system.files import write_text

TEMPLATES = Path(__file__).with_name("templates")
_PALETTE = "#1f77b4 #d62728 #2ca02c #9467bd #e377c2 #17becf #8c564b #ff7f0e #393b79 #bcbd22 #5fb59a #555555"
COLOURS = dict(zip(L1, _PALETTE.split(), strict=True))
COLOURS |= {"communication": "#e7ba52", "copies": "#9ecae1", "unsure": "#b5b5b5", "idle": "#ececec"}
COLOURS |= {"unrecorded": "#f3d9c4"}
_ON_DARK = {"#393b79": "#7b7fe0", "#8c564b": "#b07a6c", "#555555": "#7d7d7d", "#ececec": "#3a404a"}
_ON_DARK |= {"#f3d9c4": "#5c4636"}


def head(title: str, *styles: str) -> str:
    """Return the start of every page, up to its heading. `styles` are CSS files of `templates/` beside the shared one.

    A class's colour is `var(--<class>)`.
    """
    light = "".join(f"--{name}: {colour};" for name, colour in COLOURS.items())
    dark = "".join(f"--{name}: {_ON_DARK[colour]};" for name, colour in COLOURS.items() if colour in _ON_DARK)
    colours = f":root {{ {light} @media (prefers-color-scheme: dark) {{ {dark} }} }}\n"
    style = colours + "".join((TEMPLATES / name).read_text("utf-8") for name in ("base.css", *styles))
    return filled("head.html", title=html.escape(title, quote=False), style=style).rstrip()


def filled(template: str, **values: str) -> str:
    """Return a file of `templates/` with each `$name` replaced. The values are HTML, and are not escaped."""
    return Template((TEMPLATES / template).read_text("utf-8")).substitute(values)


def percent(share: float) -> str:
    """A share in whole percent, which is 0% or 100% only if the share is exactly that."""
    return "<1%" if 0 < share < 0.01 else ">99%" if 0.99 < share < 1 else f"{share:.0%}"


def write_page(path: Path, template: str, **values: Any) -> None:
    """Render the named Jinja file of `templates/` with `values`, and write the HTML to `path`."""
    import jinja2  # only now, since the page of one profile does without it

    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(TEMPLATES),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
    )
    environment.globals["head"] = head
    environment.filters["png"] = lambda data: f"data:image/png;base64,{base64.b64encode(data).decode()}"
    environment.filters["png_width"] = lambda data: int.from_bytes(data[16:20])
    environment.filters["percent"] = percent
    environment.filters["score"] = lambda value: "n/a" if value is None else f"{value:z.3f}"
    write_text(path, environment.get_template(template).render(values))
