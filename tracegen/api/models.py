"""`tracegen.train`, `tracegen.load_model` and `tracegen.evaluate`."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from torch import nn

from tracegen.api.corpora import Corpus
from tracegen.api.evaluate import evaluate_part, write_report
from tracegen.evaluation.scoring import Evaluation
from tracegen.networks.architectures.protocol import Design
from tracegen.networks.architectures.registry import class_of, config_of, design_of
from tracegen.networks.model import Model
from tracegen.system.errors import InputError
from tracegen.system.files import user_path
from tracegen.traces.npz import MAX_ARRAY_BYTES

if TYPE_CHECKING:
    from lightning import Callback
    from lightning.pytorch.loggers import Logger


def train(
    root: str | Path | Corpus | None = None,
    out: str | Path | None = None,
    *,
    model: str | type[nn.Module] | Mapping[str, Any] | Design | None = None,
    logger: "str | Logger | Sequence[Logger] | Literal[False] | None" = None,
    callbacks: "str | Sequence[Callback | str] | None" = None,
    overrides: Sequence[str] = (),
    config_dir: str | Path | None = None,
    **settings: Any,
) -> Model:
    """Train as `tracegen train` does, on the corpus `root` into the folder `out`, and return the best epoch's model.

    Every setting of the command is a keyword. A name chooses from a config group, as in `experiment="l1_classifier"`
    or `model="gru"`, and a dict changes a section, as in `trainer={"max_epochs": 5}`. `model` may also be your own
    class, or `{"_target_": MyNet, "width": 32}`. Lightning loggers and callbacks are added to those of the config.
    `overrides` are words of the command line, such as `"model.width=32"`, and `config_dir` is its `--config-dir`.
    """
    from lightning import Callback
    from lightning.pytorch.loggers import Logger

    from tracegen.api.composing import invocation_from
    from tracegen.api.training_data import training_settings
    from tracegen.cli.train import train_model
    from tracegen.training.tracking import Tracking

    settings |= {key: value for key, value in (("root", _folder(root)), ("out", _folder(out))) if value}
    objects: dict[str, list[Any]] = {"logger": [], "callbacks": []}
    for key, value, kind in (
        ("logger", "none" if logger is False else logger, Logger),
        ("callbacks", callbacks, Callback),
    ):
        if isinstance(value, str | Mapping):
            settings[key] = value
        elif value and isinstance(value, Sequence) and all(isinstance(item, str) for item in value):
            settings[key] = f"[{','.join(map(str, value))}]"
        elif value is not None:
            objects[key] = list(value) if isinstance(value, Sequence) else [value]
        if not all(isinstance(item, kind) for item in objects[key]):
            raise InputError(f"{key} takes the names of configs, or Lightning {kind.__name__} objects; give one kind")
    design = None
    if (isinstance(model, str) and "." not in model) or (isinstance(model, Mapping) and "_target_" not in model):
        settings["model"] = model
    elif model is not None:
        if any(word.lstrip("+").startswith(("model.", "model=")) for word in (*overrides, *settings)):
            raise InputError('give the settings of your class with it, as in model={"_target_": MyNet, "width": 32}')
        design = design_of(model)
    call = invocation_from("train", settings, overrides, config_dir, {"model": config_of(design)} if design else {})
    if design:  # a class in a notebook or a function cannot be found again by its name
        call = replace(call, settings=call.settings | {"model": design})
    checked = training_settings(call)
    if "strategy" in checked.trainer and not call.path("out"):
        raise InputError("each process would choose a folder of its own for the run; name one with out=DIR")
    checkpoint = train_model(call, checked, Tracking(objects["logger"], objects["callbacks"]))
    return Model.load(checkpoint.absolute(), class_of(checked.model))


def load_model(path: str | Path, architecture: str | type[nn.Module] | None = None) -> Model:
    """Load a checkpoint, or the best one in a run's folder.

    Nothing that the file names is imported. If it was trained with your own architecture, give that again, as the
    class or as `module.Class`.
    """
    return Model.load(user_path(path), architecture)


def evaluate(
    model: str | Path | Model,
    root: str | Path | Corpus | None = None,
    *,
    part: Literal["test", "val", "train", "all"] = "test",
    out: str | Path | None = None,
    architecture: str | type[nn.Module] | None = None,
    max_array_bytes: int = MAX_ARRAY_BYTES,
) -> Evaluation:
    """Score a model, a checkpoint or a run's folder on a part of a corpus, by default the one that it was trained on.

    With `out`, the files of `tracegen evaluate` are written into that folder. `architecture` is as in `load_model`.
    """
    model = as_model(model, architecture)
    result = evaluate_part(model, _folder(root), part, max_array_bytes)
    if out:
        write_report(user_path(out), model, result)
    return result


def as_model(model: str | Path | Model, architecture: str | type[nn.Module] | None) -> Model:
    """The model itself, or the one that `load_model` finds at that path."""
    if isinstance(model, Model) and architecture:
        raise InputError("the model is loaded already, with its architecture; leave out architecture=")
    return model if isinstance(model, Model) else load_model(model, architecture)


def _folder(place: str | Path | Corpus | None) -> Path | None:
    if not isinstance(place, str | os.PathLike | Corpus | None):
        raise InputError(f"a {type(place).__name__} is not a corpus; give its folder, or what open_corpus returns")
    return place.root if isinstance(place, Corpus) else user_path(place) if place else None
