"""Time per class in several profiles, side by side."""

from collections.abc import Iterator, Mapping
from pathlib import Path

from tracegen.files import write_csv
from tracegen.report.page import COLOURS, duration, write_page
from tracegen.report.prediction import Summary, is_simulated
from tracegen.results import new_result
from tracegen.traces.launches import ROWS


def _times(summaries: Mapping[str, Summary]) -> Iterator[tuple[str, list[int]]]:
    for row in ROWS:
        if any(times := [summary["time_ns"][row] for summary in summaries.values()]):
            yield row, times
    yield "total", [sum(summary["time_ns"].values()) for summary in summaries.values()]


def _titles(summaries: Mapping[str, Summary]) -> list[str]:
    return [name + " (simulated)" * is_simulated(summary) for name, summary in summaries.items()]


def comparison(summaries: Mapping[str, Summary]) -> tuple[list[str], list[list[str]]]:
    """Return the header and text rows of a table of time per class, with a column for each named summary.

    With exactly two profiles, it also has the change from the first to the second.
    """
    pair = len(summaries) == 2
    rows = [[row, *map(duration, times), *(_change(*times) if pair else ())] for row, times in _times(summaries)]
    return ["class", *_titles(summaries), *["change", "%"] * pair], rows


def _change(before: int, after: int) -> tuple[str, str]:
    return "+" * (after > before) + duration(after - before), f"{after / before - 1:+.1%}" if before else "new"


def write_comparison(out: str | Path, summaries: Mapping[str, Summary]) -> Path:
    """Write `comparison.csv` and `comparison.html` into the folder `out`, and return the page's path.

    Each key of `summaries` names the subfolder of `out` that holds that profile's report, to which the page links.
    """
    titles = [f"{title} ns" for title in _titles(summaries)]
    header, rows = comparison(summaries)
    with new_result(out, "comparison") as folder:
        write_csv(folder / "comparison.csv", ["class", *titles], ([row, *times] for row, times in _times(summaries)))
        page = folder / "comparison.html"
        write_page(page, page.name, summaries=summaries, header=header, rows=rows, colours=COLOURS)
    return Path(out, "comparison.html")
