"""`init=`: the model that a run starts from, and the settings that follow from it."""

import copy
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from omegaconf import MISSING, OmegaConf, open_dict
from torch import nn

from tracegen.api.composing import compose, escaped, plain
from tracegen.api.settings import Invocation
from tracegen.api.sweeps import checkpoint_at
from tracegen.api.training_data import training_settings
from tracegen.corpus.index import Entry, common_source
from tracegen.corpus.selection import choose_channels
from tracegen.networks.architectures.registry import ARCHITECTURES, Architecture, architecture_of, config_of, described
from tracegen.networks.checkpoint import BEST, LAST, read_checkpoint
from tracegen.networks.model import Model
from tracegen.system.console import notice
from tracegen.system.errors import InputError
from tracegen.system.resources import bundled
from tracegen.traces.channels import SHAPE_SET, sets_in
from tracegen.training.ablation import channels_matching
from tracegen.training.settings import TrainSettings

SHIPPED = "shipped"


def load_parent(path: Path, settings: TrainSettings, architecture: str | type[nn.Module] | None) -> Model:
    """The model in a file or a run's folder. A class of the user's comes from `architecture`, or else from `model=`."""
    path = checkpoint_at(path, architecture)
    if ARCHITECTURES.keys().isdisjoint({settings.model.name, read_checkpoint(path)[0].architecture.name}):
        architecture = architecture or settings.model.encoder
    return Model.load(path, architecture)


def shipped_parent(settings: TrainSettings, entries: list[Entry]) -> Model:
    """The shipped model of the channels that the settings or the corpus choose, or else the launch model."""
    paths = {path.stem: path for path in sorted(bundled("models").glob("*.ckpt"))}
    if SHAPE_SET not in paths:
        raise InputError(f"{bundled('models')} lacks the launch model; install tracegen again, or give init=FILE")
    channels = str(settings.channels)
    if channels == "auto":
        channels = choose_channels(entries) if len(paths) > 1 and settings.steps == "bins" else SHAPE_SET
    return Model.load(next((paths[name] for name in sets_in(channels) if name in paths), paths[SHAPE_SET]))


def require_suitable(parent: Model, entries: list[Entry], out: Path | None) -> None:
    """Refuse a parent that cannot learn from these traces, or that a run into `out` would move away."""
    meta, root, name = parent.meta, entries[0].location.root, parent.path or "the model of init="
    if meta.source == "simulated" != common_source(entries):
        raise InputError(
            f"{name}: was trained on simulated traces, which are never mixed with the measured ones of {root}; "
            "start from a measured model, or leave out init="
        )
    if not any(entry.offers(meta.channel_set, meta.steps) for entry in entries):
        raise InputError(
            f"{name}: reads `{meta.channel_set}` channels in {meta.steps}, which no trace of {root} has; "
            "start from another model, or leave out init="
        )
    if parent.path and out:
        path, folder = parent.path.resolve(), out.resolve()
        if path in (folder / BEST, folder / LAST) or path.parent == folder / "epochs":
            raise InputError(
                f"{out}: holds the model of init=, which the new run has to leave there; give another out="
            )


def starting_from(parent: Model, call: Invocation, settings: TrainSettings) -> tuple[Invocation, TrainSettings]:
    """The command and its settings with the parent's architecture, steps and channels, and defaults for its kind."""
    meta, stored = parent.meta, parent.meta.architecture
    # By the class that the user named, so that the run's config never holds a module from a checkpoint.
    architecture = architecture_of(stored.settings | {"_target_": stored.encoder or stored.name})
    usual, launches = (compose("train", words) for words in ([], ["experiment=launch_classifier"]))
    for key, theirs, ours in _chosen(parent, architecture, call, settings, [usual, launches]):
        if theirs != ours:
            raise InputError(
                f"{key}={ours} contradicts the model of init=, which has {key}={theirs}; "
                f"leave out {key}= and any experiment= that sets it, or leave out init="
            )
    config = copy.deepcopy(call.config)
    assert config is not None
    with open_dict(config):
        only_steps = "steps" in call.given and "experiment" not in call.given
        if meta.steps == "launches" and (settings.steps == "bins" or only_steps):
            for section in ("fit", "trainer"):
                for key, value in usual[section].items():
                    if f"{section}.{key}" not in call.given and call.settings[section].get(key) == value:
                        config[section][key] = launches[section][key]
        if "fit.learning_rate" in call.given and "fit.fine_tuning_rate" not in call.given:
            config.fit.fine_tuning_rate = settings.fit.learning_rate
        config.update(steps=meta.steps, channels=meta.channel_set, without=list(meta.without) or None)
        config.model = OmegaConf.create(_literal(config_of(architecture)))
        call = replace(call, settings=plain(config) | {"model": architecture}, config=config)
        if call.settings["init"] != SHIPPED:  # a model without a file has to be given again
            config.init = escaped(str(parent.path.resolve())) if parent.path else MISSING
    settings = training_settings(call)
    fit = replace(settings.fit, learning_rate=settings.fit.fine_tuning_rate)
    notice(
        f"Starting from {parent.path or 'the given model'}, at a learning rate of {fit.learning_rate:g}: "
        f"{described(architecture)}, which reads `{meta.channel_set}` channels in {meta.steps}."
    )
    return call, replace(settings, fit=fit, parent=parent)


def _chosen(
    parent: Model, architecture: Architecture, call: Invocation, settings: TrainSettings, defaults: list[dict[str, Any]]
) -> Iterator[tuple[str, Any, Any]]:
    """Each setting that the parent fixes and the user chose too, with the parent's value and the user's.

    A value counts as chosen if it was given, or if it is none of the `defaults` and so comes from the user's files.
    """
    meta, given = parent.meta, call.given
    if given & {"steps", "experiment"} or settings.steps != defaults[0]["steps"]:
        yield "steps", meta.steps, settings.steps
    if settings.channels != "auto":
        yield "channels", meta.channel_set, settings.channels
    if settings.without or "without" in given:
        yield "without", list(meta.without), list(channels_matching(settings.without, meta.channel_set))
    is_named = "model" in given or isinstance(call.settings["model"], Architecture)
    if is_named or settings.model.name != "dilated":
        yield "model", architecture.name, settings.model.name
    for key, value in settings.model.settings.items():
        is_default = is_named or any(value == default["model"].get(key) for default in defaults)
        if f"model.{key}" in given or not is_default:
            yield f"model.{key}", architecture.settings.get(key), value


def _literal(value: Any) -> Any:
    """A checkpoint's setting in which OmegaConf finds no `${...}` to resolve."""
    if isinstance(value, dict):
        return {key: _literal(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(_literal, value))
    return escaped(value) if isinstance(value, str) else value
