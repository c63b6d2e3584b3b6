"""Pairs a kernel that only the first of two profiles has with its variant in the second."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import product

from tracegen.analysis.changes import Change
from tracegen.labels.demangling import differences, function_name, own_parts, split_name, words_of

_MOST_CHANGES, _MOST_PAIRS = 2, 400


def with_variants(kernels: Sequence[Change]) -> tuple[list[Change], dict[str, tuple[str, str]]]:
    """Join the two rows of each kernel whose template arguments changed, under a name like `f<… 64 → 128 …>`.

    Return all rows, and the whole names before and after for each joined one. The largest change comes first.
    """
    groups: dict[object, tuple[list[Change], list[Change]]] = defaultdict(lambda: ([], []))
    for row in kernels:
        if row.kind == "kernel" and len(row.counts) == 2 and not all(row.counts):
            groups[split_name(row.name), row.l1][bool(row.counts[1])].append(row)
    small = (group for group in groups.values() if 0 < len(group[0]) * len(group[1]) <= _MOST_PAIRS)
    pairs = [pair for gone, new in small for pair in _pairs(gone, new)]
    if not pairs:
        return list(kernels), {}
    telling = differences([before.name for before, _, _ in pairs], [name for _, _, name in pairs])
    joined, names = [], dict[str, tuple[str, str]]()
    for (before, after, start), words in zip(pairs, telling, strict=True):
        name = start + f" [{words}]" * bool(words)
        name += f" ({len(names) + 1})" * (name in names)
        names[name] = before.name, after.name
        counts, times = [before.counts[0], after.counts[1]], [before.times[0], after.times[1]]
        joined.append(before._replace(name=name, counts=counts, times=times))
    paired = {name for pair in names.values() for name in pair}
    rows = [*(row for row in kernels if row.name not in paired), *joined]
    return sorted(rows, key=lambda row: (-abs(row.change_ns or 0), -max(ns or 0 for ns in row.times))), names


def _pairs(gone: list[Change], new: list[Change]) -> Iterator[tuple[Change, Change, str]]:
    """Those whose names differ in few words, and in fewer than either does from any other, with their new name."""
    words, changes = {row.name: words_of(row.name) for row in (*gone, *new)}, {}
    for (i, before), (j, after) in product(enumerate(gone), enumerate(new)):
        if len(old := words[before.name]) == len(now := words[after.name]):
            changes[i, j] = list(dict.fromkeys((a, b) for a, b in zip(old, now, strict=True) if a != b))
    for (i, j), changed in changes.items():
        rivals = (len(other) for (k, m), other in changes.items() if (k == i) != (m == j))
        if 0 < len(changed) < min([_MOST_CHANGES + 1, *rivals]):
            change = ", ".join(" → ".join(part.strip("…") for part in own_parts(pair)) for pair in changed)
            yield gone[i], new[j], f"{function_name(gone[i].name)}<… {change} …>"
