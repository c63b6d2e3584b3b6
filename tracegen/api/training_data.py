"""Which corpus a command trains on, and which of its channels."""

import shlex
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from tracegen.api.corpora import split_rule
from tracegen.api.places import CAPTURED, COMBINED, DATA, DEMO, ESTIMATED, KERNELSIGHT
from tracegen.api.settings import Invocation, listed_names, typed
from tracegen.api.sources import built_in_sources, gather
from tracegen.benchmark.plan import number_of_folds
from tracegen.corpus.assign import SplitRule
from tracegen.corpus.download import download_kernelsight, without_split
from tracegen.corpus.index import Entry, read_index
from tracegen.corpus.layout import find_recordings, find_traces
from tracegen.corpus.splits import Split, current_split, require_two_classes, stored_rules
from tracegen.corpus.starter import combine
from tracegen.public.corpus import build_corpus
from tracegen.public.manifest import CORPORA
from tracegen.system.console import notice
from tracegen.system.errors import InputError
from tracegen.system.files import user_path
from tracegen.system.resources import bundled
from tracegen.traces.channels import sets_in
from tracegen.traces.steps import StepKind

if TYPE_CHECKING:
    from tracegen.training.settings import TrainSettings

_CHANNELS_OF = {"public_counters": "counters+throughput"}
"""The corpora that are there for certain channels. Those take the place of the experiment's."""


def training_settings(call: Invocation) -> "TrainSettings":
    """The checked settings of a training run. A corpus that exists for certain channels chooses those."""
    from tracegen.training.settings import TrainSettings
    from tracegen.training.trainer import check_trainer_settings

    if isinstance(model := call.settings["model"], dict) and "_target_" not in model:
        notice("The model's config has no _target_ that names a class, so it sets up the dilated architecture.")
    without = listed_names(call.settings.get("without"), "without")
    settings: TrainSettings = typed(call.settings | {"without": without}, TrainSettings, "")
    check_trainer_settings(settings.trainer)
    name: str = typed(
        call.get("data", dict).get("name"), Literal["default", "simulated", "kernelsight", *CORPORA], "data.name"
    )
    if call.path("root") or init_of(call) or not (channels := _CHANNELS_OF.get(name)):
        return settings
    if "channels" not in call.given or settings.channels == "auto":
        notice(f"data={name} reads the `{channels}` channels.")
        return replace(settings, channels=channels)
    if not sets_in(str(settings.channels)).keys() <= sets_in(channels).keys():
        raise InputError(f"data={name} is for the `{channels}` channels; leave out channels=, or use data=public")
    return settings


def init_of(call: Invocation) -> str | None:
    """The setting `init`, which the config of an earlier release's run lacks."""
    init: str | None = typed(call.settings.get("init"), str | None, "init")
    return None if init in ("", "null") else init


def training_split(call: Invocation, root: Path | None) -> Split:
    """The split of the corpus to train on. One is made if it has none, and one by another rule is refused."""
    root = training_root(call, root)
    split = _split_as_asked(call, root, read_index(root, call.get("max_array_bytes", int)))
    notice(f"Using the {split.rule.name if split.rule else 'own'} split of {root}, with {split.sizes()} traces.")
    if split.leaked():
        notice(split.leak_summary())
    return split


def training_corpus(call: Invocation, root: Path | None, folds: int | None) -> list[Entry]:
    """The traces to benchmark or cross-validate on. `split=` is applied if `folds` leads to the corpus's own split."""
    if (asked := _asked_rule(call)) and folds != 1 and _kind(asked) != _kind(SplitRule()):
        raise InputError(
            f"{_kind(asked)} applies only to `train` without folds=, and to `benchmark folds=1`; "
            "use one of those, or leave it out"
        )
    root = training_root(call, root)
    entries = read_index(root, call.get("max_array_bytes", int))
    if asked and not number_of_folds(entries, folds):
        _split_as_asked(call, root, entries)
    return entries


def _asked_rule(call: Invocation) -> SplitRule | None:
    """The rule that the settings insist on. None for `split=auto`, which takes whichever split the corpus has."""
    split: dict[str, Any] = call.get("split", dict)
    return None if (split["name"], split.get("max_per_class")) == ("auto", None) else split_rule(call)


def _kind(rule: SplitRule | None) -> str:
    """The rule as settings, without the seed, which in `train` is also that of the model."""
    if not rule:
        return "a split of its own"
    return f"split={rule.name}" + (f" split.max_per_class={rule.max_per_class}" if rule.max_per_class else "")


def _split_as_asked(call: Invocation, root: Path, entries: list[Entry]) -> Split:
    if asked := _asked_rule(call):
        for stored in stored_rules(root):
            if stored and call.settings["split"]["name"] == "auto":
                asked = replace(asked, name=stored.name)
            if _kind(stored) != _kind(asked):
                any_split = "split.name=auto" + " split.max_per_class=null" * bool(asked.max_per_class)
                raise InputError(
                    f"{root}: has {_kind(stored)}, and not {_kind(asked)}; replace it with `tracegen split "
                    f"{_kind(asked)} root={shlex.quote(str(root))}`, or use it with {any_split}"
                )
    require_two_classes(entries, call.get("steps", StepKind))
    return current_split(root, entries, split_rule(call))


def training_root(call: Invocation, root: Path | None) -> Path:
    """The corpus that `root` or `data=` names, downloaded or built if need be; or else the default one."""
    data: dict[str, Any] = call.get("data", dict)
    name: str = data["name"]
    if root:
        if name != "default" and call.path("root"):
            notice(f"Using the corpus in {root}, so data={name} has no effect.")
        return root
    if name in CORPORA:
        build_corpus(name, DATA / name, user_path(data["source"]) if data["source"] else None)
        return DATA / name
    if name == "kernelsight":
        download_kernelsight(KERNELSIGHT)
        # Its own split stays as it is, and any other gets a root beside it.
        return without_split(KERNELSIGHT, asked.name) if (asked := _asked_rule(call)) else KERNELSIGHT
    return _demo_corpus() if name == "simulated" else _default_corpus()


def _default_corpus() -> Path:
    """The user's measured traces, else their simulated ones, else the measured starter, else the demo's."""
    has_captured, has_estimated = bool(find_traces(CAPTURED)), bool(find_traces(ESTIMATED))
    if has_estimated and not has_captured:
        notice(f"Using the simulated traces in {ESTIMATED}. Their scores say nothing about a real GPU.")
        return ESTIMATED
    if has_estimated:
        notice(f"Using the measured traces. For the simulated ones, give root={ESTIMATED}.")
    if find_recordings(starter := bundled("data/starter")):
        notice(f"Using the measured starter{f' together with {CAPTURED}' * has_captured}, as {COMBINED}.")
        combine(starter, CAPTURED, COMBINED)
        return COMBINED
    if has_captured:
        return CAPTURED
    notice(
        f"{CAPTURED} holds no traces; on a GPU, `tracegen capture kernel=kernelsight` fills it. "
        "Without one, data=public_counters gives measured traces."
    )
    return _demo_corpus()


def _demo_corpus() -> Path:
    from tracegen.capture.backends import Estimate
    from tracegen.capture.sweep import sweep

    notice(f"Using the built-in workloads, simulated in {DEMO}. Their scores say nothing about a real GPU.")
    sweep(gather(built_in_sources())[0], DEMO, Estimate)
    return DEMO
