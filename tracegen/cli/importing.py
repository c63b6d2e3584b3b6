"""usage: tracegen import FILE... [root=DIR] [label=CLASS] [labels=names] [group=NAME]

Turns profiles into labelled traces, in windows of 512 launches. A folder stands for the files in it.
To change the labels or the group of a profile in the corpus, import it again with that setting.
"""

from pathlib import Path
from typing import Literal

from tracegen.cli.arguments import Invocation
from tracegen.cli.inputs import expand, for_each_file
from tracegen.cli.places import CAPTURED
from tracegen.corpus.importing import Imported, Statement, import_profile
from tracegen.corpus.layout import split_file
from tracegen.corpus.store import require_source
from tracegen.labels.taxonomy import label_named
from tracegen.readers.profile import read_profile
from tracegen.traces.channels import fullest, missing_channels, sets_of
from tracegen.traces.labelling import CODE_L1, CODE_L2, ORIGINS, launch_labels

TAKES_FILES = True


def run(call: Invocation) -> int:
    root = call.path("root") or CAPTURED
    statement = _statement(call)
    require_source(root, "measured")

    def import_file(path: Path) -> None:
        recording = read_profile(path, call.get("max_bytes", int))
        _report(path, root, import_profile(root, recording, path.name.partition(".")[0], statement))

    return for_each_file(expand(call.files), import_file)


def _statement(call: Invocation) -> Statement:
    label: str | None = call.get("label", str | None)
    labels: str | None = call.get("labels", Literal["operators", "names"] | None)
    group: str | None = call.get("group", str | None)
    return Statement(
        label=label and label_named(label.lower()).name,
        names=None if labels is None else labels == "names",
        group=group and group.encode(errors="replace").decode(),
    )


def _report(path: Path, root: Path, result: Imported) -> None:
    recording, provenance = result.recording, result.recording.provenance
    codes, origins = launch_labels(recording, declared_wins=False)
    print(
        f"{path}: {len(recording)} launches, {recording.duration_ns.sum()} ns, "
        f"{(CODE_L1[codes] >= 0).mean():.1%} with an L1 class, {(CODE_L2[codes] >= 0).mean():.1%} with L2; "
        + (f"{result.new} new traces in {root}" if result.new else f"its {result.traces} traces are in {root} already")
        + (f", and {result.updated} were updated" if result.updated else "")
    )
    if shares := [f"{name} {(origins == i).mean():.1%}" for i, name in enumerate(ORIGINS) if i in origins]:
        print(f"  launches by the origin of their label: {', '.join(shares)}")
    elif not recording.label_policy.names:
        print("  no operator labels a launch; give label=CLASS if all are one operation, or else labels=names")
    if missing := missing_channels(recording, fullest(sets_of(recording))):
        print(f"  missing channels: {', '.join(missing)}")
    if ambiguous := provenance.details.get("ambiguous_metrics"):
        print(f"  {len(ambiguous)} metrics lack values such as 1,234, whose decimal mark the file does not settle")
    if provenance.details.get("world_size", 1) > 1 and provenance.group.endswith(provenance.identity):
        print(
            f"  it is one of {provenance.details['world_size']} ranks; if you import others, give them all one "
            "group=NAME, so that they stay on one side of a split"
        )
    if result.earlier_group and split_file(root, "train").exists():
        print(f"  its group has changed, so the split may leak; run `tracegen split root={root} fresh=true`")
