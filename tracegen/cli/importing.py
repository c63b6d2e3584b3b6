"""usage: tracegen import FILE_OR_CORPUS... [root=DIR] [label=CLASS] [labels=names] [group=NAME]

Turns profiles into labelled traces, in windows of 512 launches. A folder stands for the files in it.
To change the labels or the group of a profile in the corpus, import it again with that setting.
A corpus is merged into root with its own labels and groups, so label=, labels= and group= are refused beside one.
"""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from tracegen.api.inputs import corpora_and_files, for_each_file
from tracegen.api.places import CAPTURED
from tracegen.api.settings import Invocation
from tracegen.corpus.importing import Imported, ImportSettings, import_profile
from tracegen.corpus.layout import split_file, trace_at
from tracegen.corpus.merging import merge_corpus
from tracegen.corpus.store import require_source, source_of_corpus
from tracegen.labels.taxonomy import label_named
from tracegen.readers.profile import read_profile
from tracegen.system.console import complain
from tracegen.system.errors import InputError
from tracegen.system.files import remove_abandoned
from tracegen.traces.caveats import caveats, describe_data
from tracegen.traces.channels import missing_channels, preferred_sets, sets_of
from tracegen.traces.labelling import CODE_L1, CODE_L2, ORIGINS, launch_labels
from tracegen.traces.recording import Ints

TAKES_FILES = True


def run(call: Invocation) -> int:
    """Merge the named corpora and import the named profiles. Returns 2 if any was refused, else 0."""
    root = call.path("root") or CAPTURED
    settings = _settings(call)
    corpora, files = corpora_and_files(call.files)
    corpora = [path for path in corpora if path in call.files or path.resolve() != root.resolve()]
    if not corpora and not files:
        raise InputError(
            f"{call.files[0]}: holds nothing but the corpus {root} itself; name profiles or another corpus"
        )
    if corpora and settings != ImportSettings():
        raise InputError(
            f"{corpora[0]}: is a corpus, whose traces keep their own labels and groups; "
            "import it in a command of its own, without label=, labels= and group="
        )
    status = 0
    for corpus in corpora:
        try:
            if not call.path("root") and source_of_corpus(corpus) == "simulated":
                raise InputError(
                    f"{corpus}: is simulated, and {root} is for measured traces; give it a root=DIR of its own"
                )
            _merge(corpus, root, call.get("max_array_bytes", int))
        except InputError as error:
            complain(error)
            status = 2
    if files:
        require_source(root, "measured")
        remove_abandoned(root)

    def import_file(path: Path) -> None:
        if trace_at(path):
            raise InputError(f"{path}: is part of a stored trace; to merge its corpus, name the folder above `kernels`")
        recording = read_profile(path, call.get("max_bytes", int))
        _report(path, root, import_profile(root, recording, path.name.partition(".")[0], settings))

    return for_each_file(files, import_file) or status


def _merge(corpus: Path, root: Path, max_bytes: int) -> None:
    merged = merge_corpus(root, corpus, max_bytes)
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
