"""The contract that every architecture keeps, for bins and for launches."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from builders import planted_corpus, recording
from torch import nn

from tracegen import InputError, Windowed, load_model
from tracegen.corpus.index import read_index
from tracegen.corpus.layout import Location
from tracegen.corpus.store import store
from tracegen.networks.architectures.registry import ARCHITECTURES, architecture_of
from tracegen.networks.checkpoint import write_model
from tracegen.networks.features import Scaling
from tracegen.networks.network import Network, checked_reach
from tracegen.training.crops import Crops
from tracegen.training.examples import load_examples
from tracegen.training.fitting import fit_in_memory
from tracegen.training.module import Learner
from tracegen.training.settings import FitSettings, TrainSettings

KERNELS = {"aten::mm": (256, 168, 65536), "aten::relu": (128, 16, 0), "aten::sum": (512, 32, 16)}
"""Block, registers and shared memory."""


class Noisy(Windowed):
    """A user's class with layers that act differently in training, a lazy one, and a default that JSON cannot hold."""

    def __init__(self, inputs, width=16, activation=nn.ReLU):
        super().__init__(width, reach=2)
        self.layers = nn.Sequential(nn.LazyLinear(width), nn.BatchNorm1d(width), activation(), nn.Dropout(0.1))

    def encode(self, x, mask):
        return self.layers(x.flatten(0, 1)).unflatten(0, x.shape[:2])


MODELS = {name: {"_target_": name, "width": 16} for name in ARCHITECTURES} | {"own": {"_target_": Noisy}}
MODELS["dilated"] |= {"dilations": [1, 9], "members": 2}


def planted_launches(root):
    rng = np.random.default_rng(0)
    for i in range(12):
        operators = rng.choice(list(KERNELS), 40).tolist()
        shapes = [
            [rng.integers(8, 999), 1, 1, KERNELS[name][0], 1, 1, *KERNELS[name][1:], 50] for name in operators
        ]  # fmt: skip
        spans = [(10_000 * n, 10_000 * n + rng.integers(2000, 9000)) for n in range(40)]
        store(Location(root, "planted", f"p{i}"), recording(spans, operators, group=f"g{i}", shape=shapes))


@pytest.fixture(scope="module", params=["bins", "launches"])
def steps(request):
    return request.param


@pytest.fixture(scope="module")
def corpus(tmp_path_factory, steps):
    root = tmp_path_factory.mktemp(steps)
    (planted_corpus if steps == "bins" else planted_launches)(root)
    return load_examples(read_index(root), TrainSettings(steps=steps))


@pytest.fixture(scope="module", params=MODELS)
def settings(request, steps):
    fit = FitSettings(batch_size=16, min_crops=960, learning_rate=0.02, splice=0)
    trainer = {"max_epochs": 1, "accelerator": "cpu"}
    return TrainSettings(steps=steps, model=MODELS[request.param], fit=fit, trainer=trainer)


@pytest.fixture(scope="module")
def model(corpus, settings):
    return fit_in_memory(corpus.only(corpus.entries[::2]), corpus.only(corpus.entries[1::4]), settings)


def confidences(model, traces):
    return np.hstack([prediction.steps.l2_confidence for prediction in model.predict(traces)])


def test_it_labels_traces_that_it_has_not_seen(corpus, model):
    unseen = corpus.traces[3::4]
    truth, answers = np.hstack([t.l1 for t in unseen]), np.hstack([p.steps.l1 for p in model.predict(unseen)])
    assert (truth == answers)[truth >= 0].mean() > 0.95


def test_a_trace_gets_the_same_answers_and_vector_alone_and_among_others(corpus, model):
    traces = [trace[:length] for trace, length in zip(corpus.traces, (1, 2, 15, 16, 31, 40), strict=False)]
    alone = np.hstack([confidences(model, [trace]) for trace in traces])
    assert confidences(model, traces) == pytest.approx(alone, abs=1e-4)
    assert model.embed(traces) == pytest.approx(np.vstack([model.embed([trace]) for trace in traces]), abs=1e-4)


def test_missing_channels_and_empty_input_have_answers(corpus, model):
    blank = replace(corpus.traces[0], values=np.full_like(corpus.traces[0].values, np.nan))
    assert np.isfinite(confidences(model, [blank])).all()
    assert model.embed([]).shape == (0, model.embed([blank]).shape[1])


def test_its_checkpoint_gives_the_same_answers(corpus, model, tmp_path):
    write_model(tmp_path / "model.ckpt", model.meta, model.network)
    loaded = load_model(str(tmp_path), Noisy if isinstance(model.network.encoder, Noisy) else None)
    assert loaded.meta == model.meta
    assert (confidences(loaded, corpus.traces) == confidences(model, corpus.traces)).all()


def test_every_weight_that_inference_uses_gets_a_gradient_from_the_crops(corpus, settings):
    torch.manual_seed(0)
    crops = Crops(corpus, settings, checked_reach(settings.model, corpus.channel_set))
    scaling = Scaling.of(torch.from_numpy(crops.values), corpus.channel_set)
    learner = Learner(Network(settings.model, scaling, corpus.channel_set), settings.fit)
    for batch in crops.batches(8, np.random.default_rng(0)):
        learner.losses(learner.network(batch.values, batch.trace).softmax(-1), batch).sum().backward()
    for name, weights in learner.network.named_parameters():
        if weights.dim() > 1 and not name.startswith(("encoder.stem.0", "encoder.layers.0.weight")):
            assert (weights.grad != 0).float().mean() > 0.8, name  # an unread neighbour is a third of a block


def test_windows_cover_each_trace_evenly():
    class Lengths(Windowed):
        def encode(self, x, mask):
            return torch.stack([x[..., 0], mask.sum(1, keepdim=True).expand_as(mask)], -1)

    trace = torch.tensor([3] * 1 + [4] * 5 + [9] * 6 + [11] * 11)
    rows, lengths = Lengths(2, reach=2)(torch.arange(23.0)[:, None], trace).T.tolist()
    assert (rows, lengths) == (list(range(23)), [1] + [5] * 5 + [3] * 6 + [4] * 8 + [3] * 3)


@pytest.mark.parametrize(
    ("forward", "reach", "cause"),
    [
        (lambda rows, trace: rows[:, :3], 0, r"returns \[12, 3\] for 12 rows, where \[12, 4\]"),
        (lambda rows, trace: (rows, rows), 0, "returns a tuple"),
        (lambda rows, trace: rows[:, :4].roll(1, 0), 1, "one trace change the output of another"),
        (lambda rows, trace: (trace[:, None] == trace).float() @ rows[:, :4], 1, "raise its reach"),
        (lambda rows, trace: rows[:, :4].log(), 0, "NaN"),
        (lambda rows, trace: rows[:, :4], None, "must set self.reach"),
    ],
)
def test_a_class_that_breaks_the_protocol_is_refused(forward, reach, cause):
    class Broken(nn.Module):
        def __init__(self, inputs):
            super().__init__()
            self.width, self.reach, self.forward = 4, reach, forward

    with pytest.raises(InputError, match=cause):
        checked_reach(architecture_of(Broken), "counters")


@pytest.mark.parametrize(
    ("config", "cause"),
    [
        ({"_target_": "lstm"}, "dilated, gru, transformer"),
        ({"_target_": "dilated", "members": 0}, "model.members=0"),
        ({"_target_": "dilated", "dilations": 2}, r"write \[a\] or \[a,b\]"),
        ({"_target_": "dilated", "dilations": [1, 0]}, "positive whole numbers"),
        ({"_target_": "gru", "width": 7}, "even number"),
        ({"_target_": "gru", "layers": "two"}, "model.layers=two"),
        ({"_target_": "transformer", "heads": 5}, "model.heads=5"),
        ({"_target_": "gru", "inputs": 5}, "sets model.inputs itself"),
        ({"_target_": Noisy, "activation": {"_target_": "torch.nn.GELU"}}, "cannot be stored"),
    ],
)
def test_bad_settings_are_refused(config, cause):
    with pytest.raises(InputError, match=cause):
        checked_reach(architecture_of(config), "counters")
