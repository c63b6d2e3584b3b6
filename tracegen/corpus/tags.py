"""KernelSight's four tags: overlapping sets of traces on which a model can be scored separately."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

from tracegen.corpus.assign import class_of
from tracegen.corpus.index import Entry
from tracegen.corpus.splits import Split

TAGS = {
    "iid": "val and test traces of a class that training has, which are neither param_ood nor length_ood",
    "param_ood": "val and test traces of a group that training lacks, whose launches are on average longer or "
    "shorter than in every training trace of their class",
    "composed": "traces of any part that hold more than one class",
    "length_ood": "val and test traces with more or fewer launches than every training trace of their class",
}
"""Each tag with its definition. KernelSight's own definitions are unpublished."""


def tag_traces(split: Split, launch_ns: Mapping[str, float | None]) -> dict[str, list[Entry]]:
    """The traces of each of the `TAGS`. `launch_ns` has the mean duration of each trace's launches, by its path.

    Where durations are unknown, the group alone decides `param_ood`. Unlabelled traces get no tag.
    """
    trained: dict[str, list[Entry]] = defaultdict(list)
    for entry in split.parts["train"]:
        trained[class_of(entry)].append(entry)
    groups = {entry.group for entry in split.parts["train"]}
    tags: dict[str, list[Entry]] = {name: [] for name in TAGS}
    for entry in filter(class_of, (*split.parts["val"], *split.parts["test"])):
        peers = trained[class_of(entry)]
        param = entry.group not in groups and not _within(launch_ns[entry.path], [launch_ns[p.path] for p in peers])
        length = bool(peers) and not _within(entry.n_kernels, [peer.n_kernels for peer in peers])
        for name, applies in {"iid": peers and not (param or length), "param_ood": param, "length_ood": length}.items():
            if applies:
                tags[name].append(entry)
    tags["composed"] = [e for part in split.parts.values() for e in part if e.l1_labels[1:] or e.l2_labels[1:]]
    return tags


def _within(value: float | None, others: Sequence[float | None]) -> bool:
    known = [other for other in others if other is not None]
    return value is not None and bool(known) and min(known) <= value <= max(known)
