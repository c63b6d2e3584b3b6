"""usage: tracegen import FILE... [root=DIR] [label=CLASS] [labels=names] [group=NAME]

Turns profiles into labelled traces, in windows of 512 launches. A folder stands for the files in it.
To change the labels or the group of a profile in the corpus, import it again with that setting.
"""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from tracegen.cli.arguments import Invocation
from tracegen.cli.inputs import expand, for_each_file
from tracegen.cli.places import CAPTURED
from tracegen.corpus.importing import Imported, ImportSettings, import_profile
from tracegen.corpus.layout import split_file
from tracegen.corpus.store import require_source
from tracegen.errors import InputError
from tracegen.labels.taxonomy import label_named
from tracegen.readers.profile import read_profile
from tracegen.traces.channels import missing_channels, preferred_sets, sets_of
from tracegen.traces.labelling import CODE_L1, CODE_L2, ORIGINS, launch_labels
from tracegen.traces.recording import Ints

TAKES_FILES = True


def run(call: Invocation) -> int:
    root = call.path("root") or CAPTURED
    settings = _settings(call)
    require_source(root, "measured")

    def import_file(path: Path) -> None:
        recording = read_profile(path, call.get("max_bytes", int))
        _report(path, root, import_profile(root, recording, path.name.partition(".")[0], settings))

    return for_each_file(expand(call.files), import_file)


def _settings(call: Invocation) -> ImportSettings:
    texts: list[str | None] = [call.get(key, str | None) for key in ("label", "labels", "group")]
    label, labels, group = texts
    if labels not in (None, "", "operators", "names") or label == "names":
        raise InputError(
            "labels= takes names or operators, and label= takes a class; write labels=names or label=CLASS"
        )
    return ImportSettings(
        label=label and label_named(label.lower()).name,
        names=None if labels is None else labels == "names",
        group=group and group.encode(errors="replace").decode(),
    )


def _report(path: Path, root: Path, result: Imported) -> None:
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
    if ambiguous := provenance.details.get("ambiguous_metrics"):
        yield f"values such as 1,234 were dropped from {len(ambiguous)} metrics, since the decimal mark is ambiguous"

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
