"""KernelSight's four tags: overlapping sets of traces on which a model can be scored separately."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

from tracegen.corpus.assign import class_of
from tracegen.corpus.index import Entry
from tracegen.corpus.splits import Split

TAGS = {
    "iid": "val and test traces of a class that training has, which are neither param_ood nor length_ood",
    "param_ood": "val and test traces of a group that training lacks, if it lacks their class too, or if their "
    "mean launch duration is over twice or under half that of every training trace of their class",
    "composed": "traces of any part that hold more than one class",
    "length_ood": "val and test traces with over twice or under half the launches of every "
    "training trace of their class",
}
"""Each tag with its definition. KernelSight's own definitions are unpublished."""

_MARGIN = 2
"""A class often has so few training traces that an ordinary trace falls just outside their range."""


def tag_traces(split: Split, launch_ns: Mapping[str, float | None]) -> dict[str, list[Entry]]:
    """The traces of each of the `TAGS`. `launch_ns` has the mean duration of each trace's launches, by its path.

    A trace is `iid` unless something known speaks against it. Unlabelled traces get no tag.
    """
    trained: dict[str, list[Entry]] = defaultdict(list)
    for entry in split.parts["train"]:
        trained[class_of(entry)].append(entry)
    groups = {entry.group for entry in split.parts["train"]}
    tags: dict[str, list[Entry]] = {name: [] for name in TAGS}
    for entry in filter(class_of, (*split.parts["val"], *split.parts["test"])):
        peers = trained[class_of(entry)]
        unusual = not peers or _far_from(launch_ns[entry.path], [launch_ns[peer.path] for peer in peers])
        param = unusual and entry.group not in groups
        length = _far_from(entry.n_kernels, [peer.n_kernels for peer in peers])
        for name, applies in {"iid": peers and not (param or length), "param_ood": param, "length_ood": length}.items():
            if applies:
                tags[name].append(entry)
    tags["composed"] = [e for part in split.parts.values() for e in part if e.l1_labels[1:] or e.l2_labels[1:]]
    return tags


def _far_from(value: float | None, others: Sequence[float | None]) -> bool:
    """None and 0 stand for unknown values, which are far from nothing."""
    known = list(filter(None, others))
    return not min(known) / _MARGIN <= value <= max(known) * _MARGIN if value and known else False
