"""Labels the launches that no rule explains."""

from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, TypedDict

import numpy as np

from tracegen.analysis.inputs import Profile
from tracegen.networks.numpy_model import NumpyModel
from tracegen.system.errors import InputError
from tracegen.system.resources import bundled
from tracegen.traces.channels import channel_names, sets_in
from tracegen.traces.labelling import N_CODES
from tracegen.traces.launches import SOURCES, SURE_OF, Launches
from tracegen.traces.recording import WINDOW, vendor_of
from tracegen.traces.steps import Steps

if TYPE_CHECKING:
    from tracegen.networks.model import Model

_WINDOWS_AT_ONCE = 64
_UNSCORED = 0.49
"""The most confidence on a vendor's GPUs whose validation data had one class, and so gave no score."""


class ModelFacts(TypedDict):
    """The model for the launches that no rule explains. The summary's `sources` says whether there were any."""

    source: str
    channels: str
    threshold: float
    unreliable_on: str | None
    """The GPU's vendor, if the model did not prove itself on that vendor's GPUs in cross-validation."""
    least_channels: int
    """The model is unsure of a launch that has fewer of the channels that it was trained on."""
    too_few_channels: bool
    """Whether the whole file has fewer, or lacks one by which the model knows a kernel."""


class Labelling(TypedDict):
    """How the launches were labelled. `name_rules` is None if no rules were used."""

    name_rules: dict[str, int] | None
    model: ModelFacts
    missing_channels: dict[str, list[str]]
    """By set, the channels that the file lacks, except those that the model was trained without."""


@cache
def shipped_models() -> "dict[str, Model | NumpyModel]":
    """Load the models that come with tracegen, once, and return them by the name of their channel set."""
    return {model.meta.channel_set: model for model in map(_load, sorted(bundled("models").glob("*.ckpt")))}


def _load(path: Path) -> "Model | NumpyModel":
    if model := NumpyModel.load(path):
        return model
    from tracegen.networks.model import Model  # only now, since it imports PyTorch

    return Model.load(path)


def choose_quick(profile: Profile, given: "Model | None", path: Path) -> "Model | NumpyModel":
    """Return the model to label `profile` with: `given`, or else a shipped one, which runs in NumPy if it can.

    A shipped model of counters is used if the profile has at least half of them, and otherwise the launch model. Raises
    `InputError`, which names `path`, if the profile has none of the channels that the model reads.
    """
    model: Model | NumpyModel | None = given
    if model is None:
        shipped = shipped_models()
        enough = 2 * len(profile.missing("counters")) <= len(channel_names("counters"))
        if not (model := (enough and shipped.get("counters")) or shipped.get("launch")):
            raise InputError(f"{bundled('models')} holds no model; install tracegen again, or give ckpt=FILE")
    if set(profile.sets).isdisjoint(sets_in(model.meta.channel_set)):
        raise InputError(
            f"{path}: has none of the `{model.meta.channel_set}` channels that the model reads; "
            "leave out ckpt= (in Python, model=), "
            "or profile the program with Nsight Compute, as `tracegen record` does"
        )
    return model


def _failed_vendors(profile: Profile, model: "Model | NumpyModel") -> dict[str, float]:
    """The profile's GPU vendor and the accuracy there, if cross-validation tried it and did not find 0.5 or more.

    The accuracy is that of the sure answers, or of all if none was sure.
    """
    r = profile.recording
    uses_hip = any(kind == "api" and name.startswith("hip") for kind, name in r.spans.labels)
    vendor = vendor_of(r.gpu_names or ("AMD" if uses_hip else ""))
    steps, overall, if_sure = (f"l1_{measure}_vendor_{vendor}" for measure in ("steps", "accuracy", "sure_accuracy"))
    scores = model.meta.vendor_scores
    accuracy = scores.get(if_sure, scores.get(overall, _UNSCORED if steps in scores else 1))
    return {vendor: accuracy} if vendor != "unknown" and accuracy < 0.5 else {}


def label(launches: Launches, profile: Profile, model: "Model | NumpyModel") -> None:
    """Fill in, in place, the model's class and confidence for every launch that has no label yet.

    Each device's launches are cut into windows, as in a corpus. A model trained on time bins gets one launch per bin.
    Every answer is unsure on GPUs of a vendor that the model failed on in cross-validation, and no confidence is above
    the accuracy that it had there.
    """
    if (launches.source >= 0).all():
        return
    r, values = profile.recording, profile.read_as(model.meta.channel_set).astype(np.float32)
    everything = Steps(values, np.maximum(r.duration_ns, 1).astype(np.float32), np.full(len(r), N_CODES - 1))
    by_device = np.argsort(r.device, kind="stable")
    devices = np.split(by_device, np.flatnonzero(np.diff(r.device[by_device])) + 1)
    windows = [rows[first : first + WINDOW] for rows in devices for first in range(0, len(rows), WINDOW)]
    windows = [rows for rows in windows if (launches.source[rows] < 0).any()]
    for first in range(0, len(windows), _WINDOWS_AT_ONCE):
        some = windows[first : first + _WINDOWS_AT_ONCE]
        for rows, prediction in zip(some, model.predict([everything[rows] for rows in some]), strict=True):
            open_ = np.flatnonzero(launches.source[rows] < 0)
            at, answers = rows[open_], prediction.steps[open_]
            launches.l1[at], launches.l2[at], launches.sure_of[at] = answers.l1, answers.l2, answers.sure_of
            launches.confidence[at], launches.l2_confidence[at] = answers.l1_confidence, answers.l2_confidence
            launches.source[at] = SOURCES.index("model")
    for accuracy in _failed_vendors(profile, model).values():
        guessed = launches.source == SOURCES.index("model")
        launches.sure_of[guessed] = SURE_OF.index("neither")
        for confidence in (launches.confidence, launches.l2_confidence):
            confidence[guessed] = np.minimum(confidence[guessed], accuracy)


def describe(profile: Profile, model: "Model | NumpyModel", name_rules: dict[str, int] | None) -> Labelling:
    """Return the entries of `summary.json` on labelling. `name_rules` is what `by_rules.label` returned."""
    meta, trained = model.meta, model.meta.training_data
    missing = {
        name: [channel for channel in profile.missing(name) if channel not in meta.without]
        for name in (*profile.sets, *sets_in(meta.channel_set))
    }
    present = [channel not in missing[name] for name in sets_in(meta.channel_set) for channel in channel_names(name)]
    return {
        "name_rules": name_rules,
        "model": {
            "source": meta.source,
            "channels": meta.channel_set,
            "threshold": meta.calibration["step.l1"].threshold,
            "unreliable_on": next(iter(_failed_vendors(profile, model)), None),
            "least_channels": trained.least_channels,
            "too_few_channels": not trained.can_judge(np.array([present]), meta.by_kernel)[0],
        },
        "missing_channels": missing,
    }
