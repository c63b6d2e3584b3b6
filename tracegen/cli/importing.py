"""usage: tracegen import FILE... root=DIR

Turns profiles into labelled traces, in windows of 512 launches. A folder stands for the files in it.
"""

from pathlib import Path

from tracegen.cli.arguments import Invocation
from tracegen.cli.inputs import expand, for_each_file
from tracegen.cli.places import CAPTURED
from tracegen.corpus.store import require_source, store_profile
from tracegen.readers.profile import read_profile
from tracegen.traces.channels import missing_channels, richest_set
from tracegen.traces.labelling import CODE_L1, CODE_L2, launch_codes

TAKES_FILES = True


def run(call: Invocation) -> int:
    root = call.path("root") or CAPTURED
    require_source(root, "measured")

    def import_file(path: Path) -> None:
        recording = read_profile(path, call.get("max_bytes", int))
        traces, new = store_profile(root, recording, path.name.partition(".")[0])
        codes = launch_codes(recording, declared_wins=False)
        print(
            f"{path}: {len(recording)} launches, {recording.duration_ns.sum()} ns, "
            f"{(CODE_L1[codes] >= 0).mean():.1%} with an L1 class, {(CODE_L2[codes] >= 0).mean():.1%} with L2; "
            + (f"{new} new traces in {root}" if new else f"its {traces} traces are in {root} already")
        )
        if missing := missing_channels(recording, richest_set(recording)):
            print(f"  missing channels: {', '.join(missing)}")

    return for_each_file(expand(call.files), import_file)
