"""The tables and files of a comparison."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from tracegen.analysis.comparison import Change, Comparison, File
from tracegen.analysis.findings import duration, plain
from tracegen.labels.demangling import short_name
from tracegen.report.page import COLOURS, write_page
from tracegen.system.files import write_csv, write_json
from tracegen.system.wording import amount, counted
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


def write_compared(out: Path, compared: Comparison) -> None:
    """Write `comparison.html` and the files beside it. The page links to each profile's subfolder of `out`."""
    titles = [file.title for file in compared.files]
    by_class = ([row, *times] for row, times in _whole_times(compared.files))
    write_csv(out / "comparison.csv", ["class", *(f"{title} ns" for title in titles)], by_class)
    header = ["name", "kind", "l1", *(f"{title} {unit}" for title in titles for unit in ("count", "ns")), "change_ns"]
    by_kernel = (
        [*row[:3], *(cell for pair in zip(row.counts, row.times, strict=True) for cell in pair), row.change_ns]
        for row in compared.kernels
    )
    write_csv(out / "comparison_kernels.csv", header, by_kernel)
    if compared.ranks:
        columns, ranks = _rank_times(compared.ranks)
        by_rank = ([file.rank, file.name, *times] for file, times in ranks)
        write_csv(out / "ranks.csv", ["rank", "file", *(f"{column} ns" for column in columns)], by_rank)
    write_json(out / "comparison.json", compared.summary())
    tables = [rank_table(compared), *change_tables(compared, _KERNELS_ON_THE_PAGE, 90), _whole_table(compared.files)]
    write_page(out / "comparison.html", "comparison.html", compared=compared, tables=tables, colours=COLOURS)


def rank_table(compared: Comparison, most_times: int | None = None) -> Table:
    """A row per rank of one job, with only so many of the largest times."""
    columns, ranks = _rank_times(compared.ranks)
    rows = [[str(file.rank), file.name, *map(_time, times[:most_times])] for file, times in ranks]
    return Table(f"Ranks: {_measure(compared)}", ["rank", "file", *columns[:most_times]], rows, 2)


def change_tables(compared: Comparison, most: int, longest: int) -> Iterator[Table]:
    """The classes, then the `most` changed kinds of copy, and kernels. Names are cut to `longest` characters."""
    header = [*(file.title for file in compared.files), *(["change", "%"] if len(compared.files) == 2 else ["spread"])]
    rows = [[row.name, *_cells(row)] for row in (*compared.classes, compared.all_kernels)]
    yield Table(f"Classes: {_measure(compared)}", ["class", *header], rows)
    for kind, title in (("copy", "Copies"), ("kernel", "Kernels")):
        changes = [row for row in compared.kernels if row.kind == kind]
        rows = [[plain(short_name(row.name), longest), row.l1, *_cells(row)] for row in changes[:most]]
        title += f": count and {_measure(compared)}"
        title += f", the {most} largest changes of {counted(len(changes), kind)}" * (len(changes) > most)
        yield Table(title, [kind, "class", *header], rows, 2, [row.name for row in changes[:most]])


def _whole_table(files: list[File]) -> Table:
    pair = len(files) == 2
    *classes, total = _whole_times(files)
    classes.sort(key=lambda row: -max(ns or 0 for ns in row[1]))
    rows = [[row, *map(_time, times), *(_change(*times) if pair else ())] for row, times in (*classes, total)]
    if pair and files[0].unknown != files[1].unknown:  # only one total includes idle time
        rows[-1][-2:] = _change(None, None)
    header = ["class", *(file.title for file in files), *["change", "%"] * pair]
    return Table("Whole files: time per class", header, rows)


def _whole_times(files: list[File]) -> Iterator[tuple[str, list[int | None]]]:
    for row in ROWS:
        if any(times := [None if row in file.unknown else file.summary["time_ns"][row] for file in files]):
            yield row, times
    yield "total", [sum(file.summary["time_ns"].values()) for file in files]


def _rank_times(ranks: list[File]) -> tuple[list[str], list[tuple[File, list[int | None]]]]:
    """The titles of the times, largest first, and each rank with those times."""
    totals = {row: sum(file.times[row] or 0 for file in ranks) for row in ROWS}
    rows = sorted(filter(totals.get, ROWS), key=lambda row: -totals[row])
    return ["all kernels", *rows], [(file, [file.kernel_ns, *(file.times[row] for row in rows)]) for file in ranks]


def _measure(compared: Comparison) -> str:
    return "summed time per step" if compared.in_steps else "summed time in all"


def _cells(row: Change) -> list[str]:
    counts = [f"{amount(count)} in " if count is not None else "" for count in row.counts] or [""] * len(row.times)
    cells = [count + _time(ns) if count != "0 in " else "none" for count, ns in zip(counts, row.times, strict=True)]
    return [*cells, *(_change(*row.times) if len(row.times) == 2 else [_time(row.change_ns)])]


def _change(before: int | None, after: int | None) -> tuple[str, str]:
    """The difference between two times, and the same in percent."""
    if before is None or after is None:
        return "unknown", ""
    share = f"{after / before - 1:+.1%}" if before else "new" * bool(after)
    return "+" * (after > before) + duration(after - before), share


def _time(ns: int | None) -> str:
    return "unknown" if ns is None else duration(ns)
