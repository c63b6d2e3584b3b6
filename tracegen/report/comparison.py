"""Several profiles side by side: the tables and files of a comparison."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from tracegen.labels.demangling import short_name
from tracegen.report import changes
from tracegen.report.changes import Change, change_cells, has_start_times
from tracegen.report.findings import amount, counted, plain
from tracegen.report.page import COLOURS, duration, write_page
from tracegen.report.prediction import Summary, is_simulated
from tracegen.report.ranks import rank_rows, ranks_of_one_job, slow_rank, why_no_ranks
from tracegen.system.files import write_csv
from tracegen.system.outputs import new_result
from tracegen.traces.launches import ROWS

_KERNELS_ON_THE_PAGE = 50


class Table(NamedTuple):
    """A table of text, for the terminal and the page."""

    title: str
    header: list[str]
    rows: list[list[str]]
    text_columns: int = 1
    """The cells after these are numbers."""
    whole_names: Sequence[str] = ()
    """For each row, the name that its first cell shortens."""


class Comparison:
    """The findings, warnings and tables for several named summaries. `failed` has a message per file left out."""

    def __init__(self, summaries: Mapping[str, Summary], failed: Sequence[str] = ()) -> None:
        self.summaries = summaries = changes.comparable(summaries)
        self.ranks = ranks_of_one_job(summaries)
        self.kernels = changes.kernel_changes(summaries)
        slow = [slow_rank(self.ranks)] if self.ranks else []
        self.findings = [*slow, *changes.change_findings(summaries, self.kernels)][:5]
        self.warnings = [
            *changes.warnings(summaries),
            *([] if self.ranks else why_no_ranks(summaries)),
            *(f"Left out of the comparison: {plain(f, 500)}" for f in failed),
        ]
        self._unit = "per step" if any(map(changes.steps_in, summaries.values())) else "in all"

    def rank_table(self, most_times: int = len(ROWS) + 1) -> Table:
        """A row per rank, with only so many of the largest times."""
        titles, rows = rank_rows(self.ranks)
        cells = [[str(rank), name, *map(_time, times[:most_times])] for rank, name, times in rows]
        return Table(f"Ranks: summed time {self._unit}", ["rank", "file", *titles[:most_times]], cells, 2)

    def class_table(self) -> Table:
        """A row per class, largest change first."""
        total = changes.all_kernels(self.summaries)
        rows = [[row.name, *self._cells(row)] for row in (*changes.class_changes(self.summaries), total)]
        return Table(f"Classes: summed time {self._unit}", ["class", *self._header()], rows)

    def kernel_table(self, kind: str, most: int, longest: int) -> Table:
        """The kernels or the kinds of copy with the largest changes. Names are cut to `longest` characters."""
        own = [row for row in self.kernels if row.kind == kind]
        rows = [[plain(short_name(row.name), longest), row.l1, *self._cells(row)] for row in own[:most]]
        title = f"{'Kernels' if kind == 'kernel' else 'Copies'}: count and summed time {self._unit}"
        title += f", the {most} largest changes of {counted(len(own), kind)}" * (len(own) > most)
        return Table(title, [kind, "class", *self._header()], rows, 2, [row.name for row in own[:most]])

    def _header(self) -> list[str]:
        return [*_titles(self.summaries), *(["change", "%"] if len(self.summaries) == 2 else ["spread"])]

    def _cells(self, row: Change) -> list[str]:
        counts = [f"{amount(count)} in " if count is not None else "" for count in row.counts] or [""] * len(row.times)
        cells = [count + _time(ns) if count != "0 in " else "none" for count, ns in zip(counts, row.times, strict=True)]
        return [*cells, *(change_cells(*row.times) if len(row.times) == 2 else [_time(row.change_ns)])]


def _time(ns: int | None) -> str:
    return "unknown" if ns is None else duration(ns)


def _times(summaries: Mapping[str, Summary]) -> Iterator[tuple[str, list[int | None]]]:
    for row in ROWS:
        hidden = row in ("copies", "idle")
        times = [None if hidden and not has_start_times(s) else s["time_ns"][row] for s in summaries.values()]
        if any(times):
            yield row, times
    yield "total", [sum(summary["time_ns"].values()) for summary in summaries.values()]


def _titles(summaries: Mapping[str, Summary]) -> list[str]:
    return [name + " (simulated)" * is_simulated(summary) for name, summary in summaries.items()]


def comparison(summaries: Mapping[str, Summary]) -> tuple[list[str], list[list[str]]]:
    """Return the header and text rows of a table of the whole profiles' time per class, with a column for each.

    With exactly two profiles, it also has the change from the first to the second.
    """
    pair = len(summaries) == 2
    rows = [[row, *map(_time, times), *(change_cells(*times) if pair else ())] for row, times in _times(summaries)]
    if pair and len(set(map(has_start_times, summaries.values()))) > 1:  # only one total includes idle time
        rows[-1][-2:] = change_cells(None, None)
    return ["class", *_titles(summaries), *["change", "%"] * pair], rows


def write_comparison(out: str | Path, summaries: Mapping[str, Summary]) -> Path:
    """Write `comparison.html` and its CSV files into the folder `out`, and return the page's path.

    Each key of `summaries` names the subfolder of `out` that holds that profile's report, to which the page links.
    """
    return write_compared(out, Comparison(summaries))


def write_compared(out: str | Path, compared: Comparison) -> Path:
    """Like `write_comparison`, for a caller that already has the `Comparison`."""
    summaries, titles = compared.summaries, _titles(compared.summaries)
    header, rows = comparison(summaries)
    largest = {row: -max(ns or 0 for ns in times) for row, times in _times(summaries)}
    tables = [
        *([compared.rank_table()] if compared.ranks else []),
        compared.class_table(),
        *(compared.kernel_table(kind, _KERNELS_ON_THE_PAGE, 90) for kind in ("copy", "kernel")),
        Table("Whole files: time per class", header, [*sorted(rows[:-1], key=lambda row: largest[row[0]]), rows[-1]]),
    ]
    with new_result(out, "comparison") as folder:
        by_class = ([row, *times] for row, times in _times(summaries))
        write_csv(folder / "comparison.csv", ["class", *(f"{title} ns" for title in titles)], by_class)
        _write_kernels(folder / "comparison_kernels.csv", titles, compared.kernels)
        if compared.ranks:
            times, ranks = rank_rows(compared.ranks)
            by_rank = ([rank, name, *own] for rank, name, own in ranks)
            write_csv(folder / "ranks.csv", ["rank", "file", *(f"{title} ns" for title in times)], by_rank)
        page = folder / "comparison.html"
        write_page(page, page.name, compared=compared, tables=tables, steps_in=changes.steps_in, colours=COLOURS)
    return Path(out, "comparison.html")


def _write_kernels(path: Path, titles: list[str], kernels: list[Change]) -> None:
    header = ["name", "kind", "l1", *(f"{title} {unit}" for title in titles for unit in ("count", "ns")), "change_ns"]
    rows = (
        [*row[:3], *(cell for pair in zip(row.counts, row.times, strict=True) for cell in pair), row.change_ns]
        for row in kernels
    )
    write_csv(path, header, rows)
