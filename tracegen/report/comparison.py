"""The tables and files of a comparison."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from tracegen.analysis.changes import Change
from tracegen.analysis.compared_file import File
from tracegen.analysis.comparison import Comparison
from tracegen.analysis.findings import duration, plain
from tracegen.analysis.ranks import Rank
from tracegen.labels.demangling import differences, short_name
from tracegen.report.page import COLOURS, write_page
from tracegen.report.prediction import link_to_comparison
from tracegen.system.files import write_csv, write_json
from tracegen.system.wording import amount, counted
from tracegen.traces.batches import step_of
from tracegen.traces.launches import ROWS

_KERNELS_ON_THE_PAGE = 50


class Table(NamedTuple):
    """A table of text, for the terminal and the page."""

    title: str
    header: list[str]
    rows: list[list[str]]
    text_columns: int = 1
    """The cells after these are numbers."""
    whole_names: Sequence[Sequence[str]] = ()
    """For each row, the name that its first cell shortens. Where template arguments changed, it has two."""


def write_compared(out: Path, compared: Comparison) -> None:
    """Write `comparison.html` and the files beside it. It and each profile's page in `out` link to each other."""
    titles = [file.title for file in compared.files]
    by_class = ([row, *times] for row, times in _whole_times(compared.files))
    write_csv(out / "comparison.csv", ["class", *(f"{title} ns" for title in titles)], by_class)
    header = ["name", "kind", "l1", *(f"{title} {unit}" for title in titles for unit in ("count", "ns")), "change_ns"]
    served = any(file.mean["kind"] for file in compared.files)
    last, kind = ["step_kind"] * served, [_step_kind(compared.files)] * served
    by_kernel = (
        [*row[:3], *(cell for pair in zip(row.counts, row.times, strict=True) for cell in pair), row.change_ns, *kind]
        for row in compared.kernels
    )
    write_csv(out / "comparison_kernels.csv", header + last, by_kernel)
    if compared.ranks:
        columns, ranks = _rank_times(compared.ranks)
        by_rank = ([rank.rank, rank.name, *times, *[_step_kind(rank.files)] * served] for rank, times in ranks)
        write_csv(out / "ranks.csv", ["rank", "file", *(f"{column} ns" for column in columns), *last], by_rank)
    write_json(out / "comparison.json", compared.summary())
    tables = [rank_table(compared), *change_tables(compared, _KERNELS_ON_THE_PAGE, 90), _whole_table(compared)]
    write_page(out / "comparison.html", "comparison.html", compared=compared, tables=tables, colours=COLOURS)
    for report in out.glob("*/report.html"):
        link_to_comparison(report)


def _step_kind(files: Sequence[File]) -> str:
    """The kind of a server's step that the files' times are of, or where those differ, that of each file."""
    kinds = [file.mean["kind"] or "none" for file in files]
    return " / ".join(kinds) if len(set(kinds)) > 1 else kinds[0]


def rank_table(compared: Comparison, most_times: int | None = None) -> Table:
    """A row per rank of one job, with only so many of the largest times."""
    columns, ranks = _rank_times(compared.ranks)
    rows = [[str(rank.rank), rank.name, *map(_time, [rank.step_ns, *times][:most_times])] for rank, times in ranks]
    if any(rank.step_ns for rank in compared.ranks):
        title = f"Ranks: step time, and summed time per {compared.step}"
        return Table(title, ["rank", "file", *["step", *columns][:most_times]], rows, 2)
    rows = [row[:2] + row[3:] for row in rows]
    return Table("Ranks: summed time", ["rank", "file", *["step", *columns][:most_times][1:]], rows, 2)


def change_tables(compared: Comparison, most: int, longest: int) -> Iterator[Table]:
    """The step time and the waiting, the classes, then the `most` changed kinds of copy, and kernels.

    Names are cut to `longest` characters. Times that do not measure the same thing have no change.
    """
    files, measure = compared.files, f"per {compared.step}" if compared.in_steps else "in all"
    titles, variants = [file.title for file in files], compared.variants
    measures = [f"per {step_of(file.mean['kind'])}" if file.steps else "in all" for file in files]
    if len(set(measures)) > 1:
        titles, measure = [f"{title} {own}" for title, own in zip(titles, measures, strict=True)], "in each file"

    def table(title: str, first: list[str], changes: Sequence[Change], link: str = "in") -> Table:
        changed = ["change", "%"] if len(files) == 2 else ["spread"]
        header = [*first, *titles, *changed * any(row.alike for row in changes)]
        names = _told_apart([row.name for row in changes], longest)
        rows = [[name, row.l1] if row.counts else [row.name] for name, row in zip(names, changes, strict=True)]
        rows = [[*start, *_cells(row, link)][: len(header)] for start, row in zip(rows, changes, strict=True)]
        return Table(title, header, rows, len(first), [variants.get(row.name, [row.name]) for row in changes])

    def largest(title: str, kind: str, changes: list[Change], link: str = "in") -> Table:
        what = "largest changes" if any(row.alike for row in changes) else "longest"
        title += f", the {most} {what} of {counted(len(changes), kind)}" * (len(changes) > most)
        return table(title, [kind, "class"], changes[:most], link)

    per_kind = f" {measure}" * (compared.step != "step" and len(set(measures)) == 1)
    waits = [row._replace(name=row.name + per_kind) for row in compared.waits if any(row.times)]
    lengths = [row for row in compared.lengths if any(row.times)][:most]
    yield table(
        "Step time and waiting" if any(f.steps for f in files) else "Time and waiting", ["time"], lengths + waits
    )
    if compared.per_launch:
        yield largest("Kernels: launches and mean time per launch", "kernel", compared.per_launch, "of")
    yield table(f"Classes: summed time {measure}", ["class"], [*compared.classes, compared.all_kernels])
    for kind, title in (("copy", "Copies"), ("kernel", "Kernels"))[: 1 if compared.per_launch else 2]:
        changes = [row for row in compared.joined_kernels if row.kind == kind]
        yield largest(f"{title}: count and summed time {measure}", kind, changes)


def _told_apart(names: list[str], longest: int) -> list[str]:
    """Short names. Those that would be equal end in the words by which they differ."""
    short = [plain(short_name(name), longest) for name in names]
    ends = [f" [{plain(words, longest // 2)}]" * bool(words) for words in differences(names, short)]
    return [plain(start, longest - len(end)) + end for start, end in zip(short, ends, strict=True)]


def _whole_table(compared: Comparison) -> Table:
    """It has no changes, since files may differ in length."""
    *classes, total = _whole_times(compared.files)
    classes.sort(key=lambda row: -max(ns or 0 for ns in row[1]))
    rows = [[row, *map(_time, times)] for row, times in (*classes, total)]
    return Table("Whole files: time per class", ["class", *(file.title for file in compared.files)], rows)


def _whole_times(files: list[File]) -> Iterator[tuple[str, list[int | None]]]:
    for row in ROWS:
        if any(times := [None if row in file.unknown else file.summary["time_ns"][row] for file in files]):
            yield row, times
    yield "total", [sum(file.summary["time_ns"].values()) for file in files]


def _rank_times(ranks: list[Rank]) -> tuple[list[str], list[tuple[Rank, list[int | None]]]]:
    """The titles of the times, largest first, and each rank with those times."""
    totals = {row: sum(rank.times[row] or 0 for rank in ranks) for row in ROWS}
    rows = sorted(filter(totals.get, ROWS), key=lambda row: -totals[row])
    return ["all kernels", *rows], [(rank, [rank.kernel_ns, *(rank.times[row] for row in rows)]) for rank in ranks]


def _cells(row: Change, link: str) -> list[str]:
    """`link` joins a count to its time: `in` for their sum, and `of` for the time of each."""
    counts = [f"{amount(count)} {link} " if count is not None else "" for count in row.counts] or [""] * len(row.times)
    cells = ["none" if n.startswith("0 ") else n + _time(ns) for n, ns in zip(counts, row.times, strict=True)]
    if (change := row.change_ns) is None or len(row.times) > 2:
        return [*cells, _time(change), ""]
    share = f"{change / row.times[0]:+.1%}" if row.times[0] else "new" * bool(change)
    return [*cells, "+" * (change > 0) + duration(change), share]


def _time(ns: int | None) -> str:
    return "unknown" if ns is None else duration(ns)
