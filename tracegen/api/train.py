"""The commands `train` and `benchmark`, and `tracegen.train`."""

import copy
import shlex
import sys
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal

import lightning as L
from lightning.pytorch.loggers import Logger
from torch import nn

from tracegen.api.composing import invocation_from
from tracegen.api.corpora import Corpus, folder_of
from tracegen.api.parent import SHIPPED, load_parent, require_suitable, shipped_parent, starting_from
from tracegen.api.places import newest, run_folder
from tracegen.api.runs import corpus_of, run_config, setting_in
from tracegen.api.settings import Invocation, typed
from tracegen.api.tracking import saved_config, tracking_of
from tracegen.api.training_data import init_of, training_corpus, training_root, training_settings, training_split
from tracegen.corpus.index import read_index
from tracegen.corpus.splits import CannotSplit
from tracegen.networks.architectures.registry import Architecture, architecture_of, config_of, described
from tracegen.networks.checkpoint import LAST, read_checkpoint
from tracegen.networks.meta import ModelMeta
from tracegen.networks.model import Model
from tracegen.system.console import notice
from tracegen.system.errors import InputError
from tracegen.system.files import user_path
from tracegen.system.process import command_line
from tracegen.training import fitting
from tracegen.training.cross_validation import train_on_all
from tracegen.training.settings import FitSettings, TrainSettings


def train_run(call: Invocation, settings: TrainSettings) -> Path:
    """Train as the settings say, and return the checkpoint's path."""
    return _run(call, settings, _named_parent(call, settings), (), ())[0]


def _named_parent(
    call: Invocation, settings: TrainSettings, architecture: str | type[nn.Module] | None = None
) -> Model | None:
    """The model of `init=FILE`. The shipped one is chosen later, by the corpus."""
    architecture = architecture or typed(call.settings.get("architecture"), str | None, "architecture")
    if (init := init_of(call)) and init != SHIPPED:
        return load_parent(user_path(init), settings, architecture)
    if architecture:
        raise InputError("architecture= names the class of the model in init=FILE; to choose a network, give model=")
    return None


def _run(
    call: Invocation,
    settings: TrainSettings,
    parent: Model | None,
    loggers: Sequence[Logger],
    callbacks: Sequence[L.Callback],
) -> tuple[Path, TrainSettings]:
    """Returns the checkpoint's path and the settings that held. `loggers` and `callbacks` add to the config's."""
    resume: bool = call.get("resume", bool)
    folds: int | None = call.get("folds", int | None)
    if folds and resume:
        raise InputError("a run with folds= cannot be resumed; leave out resume=true")
    out, root = call.path("out"), call.path("root")
    if out and call.job is not None:
        out /= str(call.job)
    if resume and not out:
        if not (last := newest(LAST)):
            raise InputError(f"there is no runs/*/{LAST} to resume; name the run with out=DIR")
        out = last.parent
    if resume and out and (out / LAST).exists():
        stored = read_checkpoint(out / LAST)[0]
        root = root or corpus_of(out / LAST, stored)
        if stored.ancestors and not init_of(call):
            raise InputError(f"{out}: is a fine-tuning run; repeat its init= and other settings, as in its config.yaml")
        if not stored.ancestors:
            call, settings = _with_stored_size(call, settings, stored)
            call, settings = _with_stored_fit(call, settings, out / LAST)
    if init_of(call):
        root = root or training_root(call, None)
        entries = read_index(root, call.get("max_array_bytes", int))
        parent = parent or shipped_parent(settings, entries)
        require_suitable(parent, entries, out)
        call, settings = starting_from(parent, call, settings)

    with run_folder(out) as out:
        tracking = tracking_of(call, out, loggers, callbacks)
        if folds:
            entries = training_corpus(call, root, folds)
            config = saved_config(call, out, entries[0].location.root, str(settings.channels), None)
            return train_on_all(entries, folds, out, settings, replace(tracking, config=config)), settings
        try:
            split = training_split(call, root)
        except CannotSplit as error:  # its remedy is a whole command
            again = f"tracegen train init={shlex.quote(init)} " if (init := init_of(call)) else "tracegen train "
            raise CannotSplit(error.args[0].replace("tracegen train ", again)) from None
        config = saved_config(call, out, split.parts["train"][0].location.root, str(settings.channels), split.rule)
        # Lightning starts its other processes with this command line.
        with command_line([*call.argv, f"out={out}"] if call.argv else sys.argv):
            tracking = replace(tracking, config=config)
            return fitting.train(split, out, settings, resume=resume, tracking=tracking), settings


def train(
    root: str | Path | Corpus | None = None,
    out: str | Path | None = None,
    *,
    model: str | type[nn.Module] | Mapping[str, Any] | Architecture | None = None,
    init: str | Path | Model | None = None,
    architecture: str | type[nn.Module] | None = None,
    logger: str | Logger | Sequence[Logger] | Literal[False] | None = None,
    callbacks: str | Sequence[L.Callback | str] | None = None,
    overrides: Sequence[str] = (),
    config_dir: str | Path | None = None,
    **settings: Any,
) -> Model:
    """Train as `tracegen train` does, on the corpus `root` into the folder `out`, and return the best epoch's model.

    Every setting of the command is a keyword. A name chooses from a config group, as in `experiment="l1_classifier"`
    or `model="gru"`, and a dict changes a section, as in `trainer={"max_epochs": 5}`. `model` may also be your own
    class, or `{"_target_": MyNet, "width": 32}`. Lightning loggers and callbacks are added to those of the config.
    `overrides` are words of the command line, such as `"model.width=32"`, and `config_dir` is its `--config-dir`.
    `init` is a model to fine-tune: loaded, as a path, or `"shipped"`. `architecture` is as in `load_model`, for a path.
    """

    settings |= {key: value for key, value in (("root", folder_of(root)), ("out", folder_of(out))) if value}
    parent = init if isinstance(init, Model) else None
    if parent and architecture:
        raise InputError("the model of init= is loaded already, with its architecture; leave out architecture=")
    if not isinstance(init, str | Path | Model | None):
        raise InputError(f"init= cannot take this {type(init).__name__}; give a path, or a model from load_model")
    if init:
        settings["init"] = (parent.path or "MODEL") if parent else init
    objects: dict[str, list[Any]] = {"logger": [], "callbacks": []}
    for key, value, kind in (
        ("logger", "none" if logger is False else logger, Logger),
        ("callbacks", callbacks, L.Callback),
    ):
        if isinstance(value, str | Mapping):
            settings[key] = value
        elif value and isinstance(value, Sequence) and all(isinstance(item, str) for item in value):
            settings[key] = f"[{','.join(map(str, value))}]"
        elif value is not None:
            objects[key] = list(value) if isinstance(value, Sequence) else [value]
        if not all(isinstance(item, kind) for item in objects[key]):
            raise InputError(f"{key} takes the names of configs, or Lightning {kind.__name__} objects; give one kind")
    network = None
    if (isinstance(model, str) and "." not in model) or (isinstance(model, Mapping) and "_target_" not in model):
        settings["model"] = model
    elif model is not None:
        if any(word.lstrip("+").startswith(("model.", "model=")) for word in (*overrides, *settings)):
            raise InputError('give the settings of your class with it, as in model={"_target_": MyNet, "width": 32}')
        network = architecture_of(model)
    section = {"model": config_of(network)} if network else {}
    call = invocation_from("train", settings, overrides, config_dir, section)
    if network:  # a class in a notebook or a function cannot be found again by its name
        call = replace(call, settings=call.settings | {"model": network})
    checked = training_settings(call)
    if "strategy" in checked.trainer and not call.path("out"):
        raise InputError("each process would choose a folder of its own for the run; name one with out=DIR")
    parent = parent or _named_parent(call, checked, architecture)
    checkpoint, checked = _run(call, checked, parent, objects["logger"], objects["callbacks"])
    return Model.load(checkpoint.absolute(), checked.model.encoder)


def benchmark_run(call: Invocation, training: TrainSettings) -> tuple[dict[str, Any], Path]:
    """Train and score our model and the baselines. Returns what `benchmark.json` holds, and the folder it is in."""
    from tracegen.benchmark.run import BenchmarkSettings, benchmark
    from tracegen.report.benchmark import write_benchmark

    settings: BenchmarkSettings = typed(call.settings, BenchmarkSettings, "")
    if any(key.partition(".")[0] in ("logger", "callbacks") for key in call.given):
        raise InputError("the benchmark trains many models and logs none; leave out logger= and callbacks=")
    if init_of(call) or call.settings.get("architecture"):
        raise InputError(
            "the benchmark trains every model on the same traces alone, and so takes no init= or architecture=; "
            "run `train init=` and `evaluate`, and give their predictions.csv as predictions=FILE"
        )
    predictions = call.path("predictions")
    entries = training_corpus(call, call.path("root"), settings.folds_for(predictions))
    result = benchmark(entries, settings, training, predictions)
    with run_folder(call.path("out")) as out:
        write_benchmark(out, result)
    return result, out


def _with_stored_size(call: Invocation, settings: TrainSettings, stored: ModelMeta) -> tuple[Invocation, TrainSettings]:
    """The command and its settings, with the run's own value for each `model.*` setting that the user did not give.

    This applies to dilated networks, whose default size has differed between releases.
    """

    before, now = stored.architecture, settings.model
    if not isinstance(call.settings["model"], dict) or not before.name == now.name == "dilated":
        return call, settings
    kept = now.settings | {key: value for key, value in before.settings.items() if f"model.{key}" not in call.given}
    if kept != before.settings or kept == now.settings:
        return call, settings
    notice(f"The run keeps the architecture that it began with: {described(before)}.")
    config = copy.deepcopy(call.config)
    if config is not None:
        config.model = config_of(before)
    call = replace(call, settings=call.settings | {"model": config_of(before)}, config=config)
    return call, replace(settings, model=before)


def _with_stored_fit(call: Invocation, settings: TrainSettings, last: Path) -> tuple[Invocation, TrainSettings]:
    """The command and its settings, with the run's own learning rate and batch size in place of the defaults.

    Those defaults have differed between releases too.
    """
    saved, usual = run_config(last), FitSettings()
    kept: dict[str, Any] = {}
    for name in ("learning_rate", "batch_size"):
        then, now = setting_in(saved, f"fit.{name}"), getattr(settings.fit, name)
        if f"fit.{name}" not in call.given and now == getattr(usual, name) and then not in (None, now):
            kept[name] = typed(then, type(now), f"fit.{name}")
    if not kept:
        return call, settings
    notice(f"The run keeps its {' and '.join(f'fit.{name}={value}' for name, value in kept.items())}.")
    config = copy.deepcopy(call.config)
    if config is not None:
        config.fit.update(kept)
    return replace(call, config=config), replace(settings, fit=replace(settings.fit, **kept))
