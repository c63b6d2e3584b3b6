"""Pairs a kernel that only the first of two profiles has with its variant in the second."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import product

from tracegen.analysis.changes import Change
from tracegen.labels.demangling import function_name, own_parts, split_name, words_of

_MOST_CHANGES, _MOST_PAIRS = 2, 400


def with_variants(kernels: Sequence[Change]) -> tuple[list[Change], dict[str, tuple[str, str]]]:
    """Join the two rows of each kernel whose template arguments changed, under a name like `f<… 64 → 128 …>`.

    Return all rows, and the whole names before and after for each joined one. The largest change comes first.
    """
    groups: dict[object, tuple[list[Change], list[Change]]] = defaultdict(lambda: ([], []))
    for row in kernels:
        if row.kind == "kernel" and row.alike and len(row.counts) == 2 and not all(row.counts):
            groups[split_name(row.name), row.l1][bool(row.counts[1])].append(row)
    joined, names = [], dict[str, tuple[str, str]]()
    for gone, new in groups.values():
        for before, after, change in _pairs(gone, new) if 0 < len(gone) * len(new) <= _MOST_PAIRS else ():
            name = first = f"{function_name(before.name)}<… {change} …>"
            if first in names:
                name += f" ({sum(other.startswith(first) for other in names) + 1})"
            names[name] = before.name, after.name
            counts, times = [before.counts[0], after.counts[1]], [before.times[0], after.times[1]]
            joined.append(before._replace(name=name, counts=counts, times=times))
    paired = {name for pair in names.values() for name in pair}
    rows = [*(row for row in kernels if row.name not in paired), *joined]
    return sorted(rows, key=lambda row: -abs(row.change_ns or 0)) if joined else rows, names


def _pairs(gone: list[Change], new: list[Change]) -> Iterator[tuple[Change, Change, str]]:
    """Those whose names differ in few words, and in fewer than either does from any other."""
    words, changes = {row.name: words_of(row.name) for row in (*gone, *new)}, {}
    for (i, before), (j, after) in product(enumerate(gone), enumerate(new)):
        if len(old := words[before.name]) == len(now := words[after.name]):
            changes[i, j] = list(dict.fromkeys((a, b) for a, b in zip(old, now, strict=True) if a != b))
    for (i, j), changed in changes.items():
        rivals = (len(other) for (k, m), other in changes.items() if (k == i) != (m == j))
        if 0 < len(changed) < min([_MOST_CHANGES + 1, *rivals]):
            yield gone[i], new[j], ", ".join(" → ".join(own_parts(pair)) for pair in changed)
