"""Prints the comparison of several profiles."""

from tracegen.analysis.comparison import Comparison
from tracegen.analysis.summary import is_simulated
from tracegen.report.comparison import change_tables, rank_table
from tracegen.system.console import print_list, print_table

_MOST_FILES = 6
"""With more, a table with a column per file is too wide for a terminal."""
_RANK_TIMES, _KERNELS, _LONGEST_NAME = 7, 8, 50


def print_comparison(compared: Comparison) -> None:
    """Print the findings, and the table of ranks or else those of classes, copies and kernels."""
    print(f"Comparing {len(compared.files)} profiles")
    print_list(compared.findings, " (simulated)" * any(is_simulated(file.summary) for file in compared.files))
    if compared.warnings:
        print(*compared.warnings, "", sep="\n")
    tables = [rank_table(compared, _RANK_TIMES)]
    if sum(len(rank.files) for rank in compared.ranks) < len(compared.files) <= _MOST_FILES:
        tables += change_tables(compared, _KERNELS, _LONGEST_NAME)
    for table in (table for table in tables if table.rows):
        print(table.title)
        print_table(table.header, table.rows, table.text_columns)
        print()
