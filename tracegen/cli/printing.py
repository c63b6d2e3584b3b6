"""What `predict` prints."""

from tracegen.analysis.comparison import Comparison
from tracegen.analysis.findings import counted, duration, findings, plain
from tracegen.analysis.summary import Summary, is_simulated
from tracegen.cli.tables import print_table
from tracegen.report.comparison import change_tables, rank_table
from tracegen.report.prediction import class_rows, notes

_MOST_FILES = 6
"""With more, a table with a column per file is too wide for a terminal."""
_RANK_TIMES, _KERNELS, _LONGEST_NAME = 7, 8, 50


def print_summary(summary: Summary) -> None:
    """Print one profile's findings, its time per class, and its caveats."""
    data, only = summary["data"], "" if summary["step"] is None else f" in step {summary['step']}"
    launches = counted(data["n_launches"], f"{data['source']} launch", f"{data['source']} launches")
    print(f"{summary['file']}: {launches}{only} on {plain(str(data['gpu'] or 'an unnamed GPU'), 200)}")
    _print_list(findings(summary), " (simulated)" * is_simulated(summary))
    for device in summary["devices"]:
        rows = [
            [row["name"], "unknown", "", ""]
            if row["name"] in ("copies", "idle") and not summary["idle"]
            else [row["name"], duration(row["time_ns"]), f"{row['share']:.1%}", _count(row["launches"])]
            for row in class_rows(device)
        ]
        print_table([f"device {device['device']}", "time", "share", "launches"], rows)
    rated = summary["efficiency"]["covered_ns"] or summary["utilisation"]
    print(*notes(summary), *([] if rated else summary["efficiency"]["notes"][:1]), sep="\n")


def print_findings(compared: Comparison) -> None:
    """Print the largest differences between the profiles, and the warnings that go with them."""
    print(f"Comparing {len(compared.files)} profiles")
    _print_list(compared.findings)
    if compared.warnings:
        print(*(f"Warning: {warning}" for warning in compared.warnings), "", sep="\n")


def print_tables(compared: Comparison) -> None:
    """Print the table of ranks, or else those of classes, copies and kernels."""
    tables = [rank_table(compared, _RANK_TIMES)]
    if len(compared.ranks) < len(compared.files) <= _MOST_FILES:
        tables += change_tables(compared, _KERNELS, _LONGEST_NAME)
    for table in (table for table in tables if table.rows):
        print(table.title)
        print_table(table.header, table.rows, table.text_columns)
        print()


def _count(launches: int) -> str:
    return f"{launches:,}" if launches else ""


def _print_list(sentences: list[str], mark: str = "") -> None:
    print("", *(f"{number}. {sentence}{mark}" for number, sentence in enumerate(sentences, 1)), "", sep="\n")
