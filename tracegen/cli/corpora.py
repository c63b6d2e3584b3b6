"""Which corpus a command trains on."""

from pathlib import Path

from tracegen.cli.arguments import Invocation
from tracegen.cli.places import CAPTURED, COMBINED, ESTIMATED, KERNELSIGHT
from tracegen.cli.sources import read_source
from tracegen.cli.split import split_rule
from tracegen.corpus.download import download_kernelsight, without_split
from tracegen.corpus.index import Entry, read_index
from tracegen.corpus.layout import find_recordings, find_traces
from tracegen.corpus.splits import CannotSplit, Split, current_split
from tracegen.corpus.starter import combine
from tracegen.progress import notice
from tracegen.resources import bundled


def training_split(call: Invocation, root: Path | None) -> Split:
    """The split of `root`; by default of the measured traces at hand, or else of the simulated starter."""
    rule = split_rule(call)

    def split_of(root: Path) -> Split:
        split = current_split(root, read_index(root, call.get("max_array_bytes", int)), rule)
        made = split.rule
        if not made or (made.name, made.max_per_class) != (rule.name, rule.max_per_class):
            kind = made.name if made else "own"
            notice(f"Using the corpus's {kind} split as it is; `tracegen split root={root}` makes another.")
        if leaked := split.leaked():
            notice(f"{leaked} of {len(split.parts['test'])} test traces share a group with training.")
        return split

    name: str = call.get("data", dict)["name"]
    if root:
        if name != "default":
            notice(f"Using the corpus in {root}, so data={name} has no effect.")
        return split_of(root)
    if name == "kernelsight":
        download_kernelsight(KERNELSIGHT)
        # Its own split stays as it is, and any other gets a root beside it.
        return split_of(without_split(KERNELSIGHT, rule.name) if "split" in call.given else KERNELSIGHT)
    if name == "default":
        try:
            if find_recordings(starter := bundled("data/starter")):
                notice(f"Using the measured starter together with {CAPTURED}, as {COMBINED}.")
                combine(starter, CAPTURED, COMBINED)
                return split_of(COMBINED)
            if find_traces(CAPTURED):
                return split_of(CAPTURED)
            notice(f"{CAPTURED} holds no traces; on a GPU, `tracegen capture kernel=ops` fills it.")
        except CannotSplit as error:
            notice(f"{error}.")
    notice(f"Using the simulated starter corpus in {ESTIMATED}. Its scores say nothing about a real GPU.")
    _build_starter()
    return split_of(ESTIMATED)


def training_corpus(call: Invocation, root: Path | None) -> list[Entry]:
    """The same corpus's traces. A `root` need not have a split."""
    root = root or training_split(call, None).parts["train"][0].location.root
    return read_index(root, call.get("max_array_bytes", int))


def _build_starter() -> None:
    from tracegen.capture.backends import Estimate
    from tracegen.capture.sweep import sweep

    sweep(read_source("ops").workloads(), ESTIMATED, Estimate)
