"""usage: tracegen show PATH [out=FILE]

Draws a trace, given its folder or one of its files, or summarises a corpus.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from pathlib import Path

from tracegen.api.settings import Invocation
from tracegen.api.show import Contents, Picture, show
from tracegen.cli.tables import print_table
from tracegen.corpus.assign import class_of
from tracegen.corpus.index import Entry
from tracegen.labels.taxonomy import L2

TAKES_FILES = True
_MOST_REASONS = 15


def run(call: Invocation) -> None:
    """Draw the named trace into a PNG file, or print tables of what the named corpus holds."""
    shown = show(call)
    if isinstance(shown, Picture):
        print(f"{call.files[0]}: {shown.title}.\nPicture: {shown.file.resolve()}")
    else:
        _print_contents(call.files[0], shown)


def _print_contents(root: Path, contents: Contents) -> None:
    entries, part_of, failures = contents
    sources = " and ".join(sorted({entry.source for entry in entries}))
    covered = len({entry.label.l2 for entry in entries} - {-1})
    print(f"{root}: {len(entries)} {sources} traces in {len({e.group for e in entries})} groups, ", end="")
    print(f"with {covered} of the {len(L2)} L2 classes as a dominant class.")
    columns: dict[str, Callable[[Entry], Sequence[str]]] = {
        "dominant class": lambda entry: [class_of(entry) or "(unlabelled)"],
        "motif": lambda entry: [entry.location.motif],
        "device": lambda entry: [entry.device],
        "channels": lambda entry: sorted(entry.sets),
        "flag": lambda entry: entry.flags,
        "part": lambda entry: [part_of.get(entry.path, "(none)")] if part_of else [],
    }
    for title, names_of in columns.items():
        groups = defaultdict(list)
        for entry in entries:
            for name in names_of(entry):
                groups[name].append(entry.group)
        if groups:
            print()
            print_table(
                [title, "traces", "groups"], ([n, len(own), len(set(own))] for n, own in sorted(groups.items()))
            )
    print(f"\n{len(failures)} workloads or files failed or were skipped.")
    if failures:
        example = {(failure.status, failure.reason): failure.workload for failure in failures}
        reasons = Counter((failure.status, failure.reason) for failure in failures).most_common(_MOST_REASONS)
        print_table(["status", "reason", "such as", "workloads"], ([*key, example[key], n] for key, n in reasons), 3)
