"""NumPy gives PyTorch's answers from the same checkpoint, and leaves to PyTorch whatever it cannot run."""

import shutil
from pathlib import Path

import msgspec
import numpy as np
import pytest
import torch
from builders import REPOSITORY, kineto_events, write_profile

from tracegen import InputError, Model, predict
from tracegen.analysis import by_model
from tracegen.analysis.inputs import Profile, read_input
from tracegen.networks.architectures.registry import architecture_of
from tracegen.networks.checkpoint import write_model
from tracegen.networks.features import Scaling
from tracegen.networks.network import Network
from tracegen.networks.numpy_model import NumpyModel
from tracegen.system.resources import bundled
from tracegen.traces.channels import channel_names
from tracegen.traces.steps import Steps

LAUNCH = bundled("models") / "launch.ckpt"
STORED = REPOSITORY / "tests/stored"


def random_traces(channel_set, lengths):
    """With missing values, repeated steps and idle ones."""
    rng, traces = np.random.default_rng(0), []
    for length in lengths:
        values = rng.uniform(0, 0.4, (len(channel_names(channel_set)), length)).astype(np.float32)
        values[rng.random(values.shape) < 0.1] = np.nan
        weight = rng.integers(0, 5, length).astype(np.float32)
        traces.append(Steps(values[:, np.sort(rng.integers(0, length, length))], weight, np.zeros(length, int)))
    return traces


def assert_same_answers(path, traces):
    ours, theirs = NumpyModel.load(path), Model.load(path)
    assert ours.meta == theirs.meta
    for got, wanted in zip(ours.predict(traces), theirs.predict(traces), strict=True):
        for unit in ("steps", "trace"):
            for name, column in vars(getattr(wanted, unit)).items():
                np.testing.assert_allclose(getattr(getattr(got, unit), name), column, atol=1e-4, err_msg=name)


def untrained(path, channel_set, steps, settings):
    torch.manual_seed(0)
    values = torch.from_numpy(random_traces(channel_set, [200])[0].values.T)
    scaling = Scaling.of(values, channel_set, torch.zeros(200, dtype=torch.long) if steps == "launches" else None)
    architecture = architecture_of(settings)
    network = Network(architecture, scaling, channel_set)
    network.head.weight.data *= 10  # otherwise all classes are about as likely
    fields = {"channel_set": channel_set, "channels": channel_names(channel_set), "steps": steps, "scaling": scaling}
    fields |= {"familiarity": None}
    write_model(path, msgspec.structs.replace(Model.load(LAUNCH).meta, architecture=architecture, **fields), network)
    return path


@pytest.fixture
def shipped(tmp_path, monkeypatch):
    """An empty folder that stands in for `models/`."""
    (folder := tmp_path / "models").mkdir()
    monkeypatch.setattr(by_model, "bundled", lambda _: folder)
    monkeypatch.setattr(by_model, "shipped_models", by_model.shipped_models.__wrapped__)
    return folder


@pytest.mark.parametrize("path", sorted(bundled("models").glob("*.ckpt")), ids=lambda path: path.name)
def test_every_shipped_model_runs_in_numpy_also_on_several_threads(path):
    assert_same_answers(path, random_traces(Model.load(path).meta.channel_set, [1, 2, 23, 24, 25, 512, *range(30, 42)]))


@pytest.mark.parametrize(
    ("channel_set", "steps", "settings"),
    [
        ("counters", "bins", {"context": 3}),
        ("counters", "bins", {"context": 3, "dilations": [], "stride": 5}),
        ("counters+throughput", "bins", {"width": 15, "dilations": [1, 9], "members": 2}),
        ("launch", "bins", {"width": 8, "dilations": []}),
        ("throughput+launch", "launches", {"width": 15, "dilations": [2], "members": 3, "context": 4}),
    ],
)
def test_other_sizes_and_channels(tmp_path, channel_set, steps, settings):
    path = untrained(tmp_path / "model.ckpt", channel_set, steps, settings)
    assert_same_answers(path, random_traces(channel_set, [1, 3, 9, 10, 100]))


@pytest.mark.parametrize("labels", ["auto", "model"])
@pytest.mark.parametrize("name", ["kineto/b200_eager.json.gz", "nsys/h100_two_gpus.sqlite", "ncu/raw_page.csv"])
def test_real_profiles_get_the_answers_of_pytorch(shared, name, labels):
    ours, theirs = (predict(shared / "profiles" / name, model=model, labels=labels) for model in (None, LAUNCH))
    assert ours.summary["model"] == theirs.summary["model"]
    assert labels == "auto" or ours.summary["sources"]["model"]["launches"] == len(ours.launches.l1)
    for column in ("l1", "l2", "sure_of", "source", "confidence", "l2_confidence"):
        np.testing.assert_allclose(getattr(ours.launches, column), getattr(theirs.launches, column), atol=1e-4)


def test_a_shipped_model_of_counters_runs_in_numpy(shipped, tmp_path):
    profile = read_input(write_profile(tmp_path / "p.json", kineto_events([("k", 9, 5, None)])), 1 << 20, 1 << 20)
    shutil.copy(LAUNCH, shipped)
    untrained(shipped / "counters.ckpt", "counters", "bins", {"context": 3})
    counted = Profile(profile.recording, {"counters": np.ones((24, 1))})
    for given, channel_set in ((profile, "launch"), (counted, "counters")):
        model = by_model.choose_quick(given, None, Path())
        assert (type(model), model.meta.channel_set) == (NumpyModel, channel_set)


@pytest.mark.parametrize("name", ["v1/launch.ckpt", "v2/gru.ckpt", "v2/transformer.ckpt"])
def test_other_architectures_and_older_formats_are_left_to_pytorch(shipped, name):
    shutil.copy(STORED / name, shipped)
    assert [type(model) for model in by_model.shipped_models().values()] == [Model]


@pytest.mark.parametrize("damage", ["cut short", "one byte", "pickled object"])
def test_a_damaged_shipped_model_is_refused(shipped, tmp_path, damage):
    content = bytearray(LAUNCH.read_bytes())
    content[len(content) // 2] ^= 1
    (shipped / "launch.ckpt").write_bytes(content[:1000] if damage == "cut short" else content)
    if damage == "pickled object":
        torch.save(torch.load(LAUNCH) | {"extra": Path("x")}, shipped / "launch.ckpt")
    with pytest.raises(InputError, match="pickled objects" if damage == "pickled object" else "damaged"):
        predict(write_profile(tmp_path / "p.json", kineto_events([("k", 9, 5, None)])))
