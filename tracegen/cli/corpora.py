"""Which corpus a command trains on, and which of its channels."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, TypeVar

from tracegen.cli.arguments import Invocation, typed
from tracegen.cli.places import CAPTURED, COMBINED, DATA, ESTIMATED, KERNELSIGHT
from tracegen.cli.sources import read_source
from tracegen.cli.split import split_rule
from tracegen.corpus.assign import PARTS
from tracegen.corpus.download import download_kernelsight, without_split
from tracegen.corpus.folds import cross_validation
from tracegen.corpus.index import Entry, read_index
from tracegen.corpus.layout import find_recordings, find_traces
from tracegen.corpus.splits import CannotSplit, Split, current_split
from tracegen.corpus.starter import combine
from tracegen.errors import InputError
from tracegen.files import user_path
from tracegen.progress import notice
from tracegen.public.corpus import build_corpus
from tracegen.public.manifest import CORPORA
from tracegen.resources import bundled
from tracegen.traces.channels import sets_in

if TYPE_CHECKING:
    from tracegen.training.settings import TrainSettings

T = TypeVar("T")

_CHANNELS_OF = {"public_counters": "counters+throughput"}
"""The corpora that are there for certain channels. Those take the place of the experiment's."""


def training_settings(call: Invocation) -> "TrainSettings":
    """The checked settings of a training run. A corpus that exists for certain channels chooses those."""
    from tracegen.training.settings import TrainSettings
    from tracegen.training.trainer import check_trainer_settings

    if isinstance(model := call.settings["model"], dict) and "_target_" not in model:
        notice("The model's config has no _target_ that names a class, so it sets up the dilated architecture.")
    settings: TrainSettings = typed(call.settings, TrainSettings, "")
    check_trainer_settings(settings.trainer)
    name: str = typed(
        call.get("data", dict).get("name"), Literal["default", "simulated", "kernelsight", *CORPORA], "data.name"
    )
    if call.path("root") or not (own := _CHANNELS_OF.get(name)):
        return settings
    if "channels" not in call.given or settings.channels == "auto":
        notice(f"data={name} reads the `{own}` channels.")
        return replace(settings, channels=own)
    if not sets_in(str(settings.channels)).keys() <= sets_in(own).keys():
        raise InputError(f"data={name} is for the `{own}` channels; leave out channels=, or use data=public")
    return settings


def training_split(call: Invocation, root: Path | None) -> Split:
    """The split of `root`; by default of the measured traces at hand, or else of the simulated starter."""
    rule = split_rule(call)

    def split_of(root: Path) -> Split:
        split = current_split(root, read_index(root, call.get("max_array_bytes", int)), rule)
        made = split.rule
        if not made or (made.name, made.max_per_class) != (rule.name, rule.max_per_class):
            kind = made.name if made else "own"
            notice(f"Using the corpus's {kind} split as it is; `tracegen split root={root}` makes another.")
        if split.leaked():
            notice(split.leak_summary())
        return split

    return _opened(call, root, split_of)


def training_corpus(call: Invocation, root: Path | None) -> list[Entry]:
    """The same corpus's traces, for cross-validation. It need not have a split, or be large enough for one."""

    def traces_of(place: Path) -> list[Entry]:
        entries = read_index(place, call.get("max_array_bytes", int))
        if not root and call.settings.get("folds") in (None, 1):  # the benchmark may use the corpus's own split
            try:
                current_split(place, entries, split_rule(call))
            except CannotSplit:
                cross_validation(entries, len(PARTS))
        return entries

    return _opened(call, root, traces_of)


def _opened(call: Invocation, root: Path | None, open_: Callable[[Path], T]) -> T:
    """`open_` raises `CannotSplit` for a corpus that is too small. The default then gives way to the simulated one."""
    data: dict[str, Any] = call.get("data", dict)
    name: str = data["name"]
    if root:
        if name != "default" and call.path("root"):
            notice(f"Using the corpus in {root}, so data={name} has no effect.")
        return open_(root)
    if name in CORPORA:
        build_corpus(name, DATA / name, user_path(data["source"]) if data["source"] else None)
        return open_(DATA / name)
    if name == "kernelsight":
        download_kernelsight(KERNELSIGHT)
        # Its own split stays as it is, and any other gets a root beside it.
        return open_(without_split(KERNELSIGHT, split_rule(call).name) if "split" in call.given else KERNELSIGHT)
    if name == "default":
        try:
            if find_recordings(starter := bundled("data/starter")):
                notice(f"Using the measured starter together with {CAPTURED}, as {COMBINED}.")
                combine(starter, CAPTURED, COMBINED)
                return open_(COMBINED)
            if find_traces(CAPTURED):
                return open_(CAPTURED)
            notice(
                f"{CAPTURED} holds no traces; on a GPU, `tracegen capture kernel=ops` fills it. "
                "Without one, data=public gives measured traces."
            )
        except CannotSplit as error:
            notice(f"{error}.")
    notice(f"Using the simulated starter corpus in {ESTIMATED}. Its scores say nothing about a real GPU.")
    _build_starter()
    return open_(ESTIMATED)


def _build_starter() -> None:
    from tracegen.capture.backends import Estimate
    from tracegen.capture.sweep import sweep

    sweep(read_source("ops").workloads(), ESTIMATED, Estimate)
