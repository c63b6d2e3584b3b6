"""usage: tracegen import FILE_OR_CORPUS... [root=DIR] [label=CLASS] [labels=names] [group=NAME]

Turns profiles into labelled traces, in windows of 512 launches. A folder stands for the files in it.
To change the labels or the group of a profile in the corpus, import it again with that setting.
A corpus is merged into root with its own labels and groups, so label=, labels= and group= are refused beside one.
"""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from tracegen.api.importing import import_all
from tracegen.api.settings import Invocation
from tracegen.corpus.importing import Imported
from tracegen.corpus.layout import split_file
from tracegen.corpus.merging import Merged
from tracegen.traces.caveats import caveats, describe_data
from tracegen.traces.channels import missing_channels, preferred_sets, sets_of
from tracegen.traces.labelling import CODE_L1, CODE_L2, ORIGINS, launch_labels
from tracegen.traces.recording import Ints

TAKES_FILES = True


def run(call: Invocation) -> int:
    """Merge the named corpora and import the named profiles. Returns 2 if any was refused, else 0."""
    return import_all(call, _print_merged, _print_imported)


def _print_merged(corpus: Path, root: Path, merged: Merged) -> None:
    print(f"{corpus}: {merged.new} new {merged.source} traces in {root}; {merged.present} were there already")
    notes = {
        f"{merged.further_runs} are further runs of workloads that {root} had; both are kept": merged.further_runs,
        f"{merged.regrouped} joined a group that has another name in {root}": merged.regrouped,
        f"{merged.differing} have other labels or channels in {root}, which keeps its own": merged.differing,
        f"its split is not copied; to use that, train with root={corpus}": merged.new
        and split_file(corpus, "train").exists(),
    }
    for line, applies in notes.items():
        if applies:
            print(f"  {line}")


def _print_imported(path: Path, root: Path, result: Imported) -> None:
    recording = result.recording
    codes, origins = launch_labels(recording, declared_wins=False)
    print(
        f"{path}: {len(recording)} launches, {recording.duration_ns.sum()} ns, "
        f"{(CODE_L1[codes] >= 0).mean():.1%} with an L1 class, {(CODE_L2[codes] >= 0).mean():.1%} with L2; "
        + (f"{result.new} new traces in {root}" if result.new else f"its {result.traces} traces are in {root} already")
        + (f" ({result.updated} updated)" if result.updated else "")
    )
    for line in _notes(root, result, origins):
        print(f"  {line}")


def _notes(root: Path, result: Imported, origins: Ints) -> Iterator[str]:
    recording, provenance, policy = result.recording, result.recording.provenance, result.recording.label_policy
    if missing := missing_channels(recording, preferred_sets(sets_of(recording))):
        yield f"missing channels: {', '.join(missing)}"
    yield from caveats(describe_data(recording))

    time = np.bincount(origins + 1, np.maximum(recording.duration_ns, 1), len(ORIGINS) + 1)
    shares = dict(zip(("unlabelled", *ORIGINS), time / time.sum(), strict=True))
    yield "kernel time by label origin: " + ", ".join(f"{name} {share:.1%}" for name, share in shares.items() if share)
    if shares["unlabelled"] > 0.5:
        yield "to label the rest, give label=CLASS if it is all one operation" + ", or labels=names" * (
            not policy.names
        )
    if recording.declared and policy.names:
        yield f"label={recording.declared} comes before labels=names; an empty label= clears it"

    if not provenance.group.endswith(provenance.identity):
        yield f"group: {provenance.group}"
    elif (ranks := provenance.details.get("world_size", 1)) > 1:
        yield f"it is one of {ranks} ranks; give them all one group=NAME, so that they stay on one side of a split"
    if result.regrouped and split_file(root, "train").exists():
        yield f"its group has changed, so the split may leak; run `tracegen split root={root} fresh=true`"
