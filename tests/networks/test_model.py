from dataclasses import replace

import numpy as np
import pytest
import torch
from builders import planted_corpus

from tracegen.corpus.index import read_index
from tracegen.evaluation.items import Items
from tracegen.networks.batches import condense, slack_for
from tracegen.networks.calibration import _curve
from tracegen.traces.labelling import CODE_L1
from tracegen.traces.steps import Steps
from tracegen.training.crops import Crops
from tracegen.training.examples import load_examples
from tracegen.training.fitting import fit_in_memory
from tracegen.training.settings import FitSettings, TrainSettings

MODEL = {"width": 16, "dilations": [1, 3], "members": 2}
FIT = FitSettings(batch_size=64, min_crops=5120, learning_rate=0.02)
SETTINGS = TrainSettings(model=MODEL, fit=FIT, trainer={"max_epochs": 1, "accelerator": "cpu"})


@pytest.fixture(scope="module")
def corpus(tmp_path_factory):
    root = tmp_path_factory.mktemp("planted")
    planted_corpus(root)
    return load_examples(read_index(root), SETTINGS)


@pytest.fixture(scope="module")
def model(corpus):
    return fit_in_memory(corpus, None, SETTINGS)


def test_idle_and_repeated_steps_are_condensed():
    values = np.array([[np.nan, 1, 1, np.nan, 1, 2, 1]], np.float32)
    rows, _, row = condense([Steps(values, np.isfinite(values[0]).astype(np.float32), np.zeros(7, int))])
    assert (rows.ravel().tolist(), row.tolist()) == ([1, 2, 1], [0, 0, 0, 0, 0, 1, 2])


def test_rows_end_with_their_trace_and_where_a_channel_goes_missing():
    values = np.array([[1, 1, np.nan, 0], [2, 2, 2, 2]], np.float32)
    first, second = (Steps(values, np.array(busy, "f4"), np.zeros(4, int)) for busy in ([1, 1, 0, 0], [0, 1, 1, 1]))
    _, trace, row = condense([first, second])
    assert (trace.tolist(), row.tolist()) == ([0, 1, 1, 1], [0, 0, 0, 0, 1, 1, 2, 3])


def test_similar_bins_merge_into_their_mean_and_sampled_channels_may_swing():
    def rows(channel, factors, missing=()):
        values = np.full((24, len(factors)), 0.4, "f4")
        values[channel] *= factors
        trace = Steps(values, np.array([1, 0.5, 1], "f4"), np.zeros(3, int)).without(missing)
        return condense([trace], slack_for([trace], "counters"))[0][:, channel].tolist()

    assert rows(2, [1, 1.06, 1.3]) == pytest.approx([0.408, 0.52])
    assert rows(14, [1, 1.6, 0.5]) == pytest.approx([0.48, 0.2])
    assert rows(14, [1, 1.6, 0.5], [*range(13), *range(17, 24)]) == pytest.approx([0.4, 0.64, 0.2])
    assert not any(slack_for([], "launch"))


def test_threads_give_the_same_answers_and_leave_pytorch_as_it_was(corpus, model, monkeypatch):
    expected, vectors, before = model.predict(corpus.traces), model.embed(corpus.traces), torch.get_num_threads()
    monkeypatch.setattr("tracegen.networks.model._STEPS_PER_BATCH", {"bins": 64})
    torch.set_num_threads(2)
    try:
        for ours, theirs in zip(model.predict(corpus.traces), expected, strict=True):
            assert ours.probabilities == pytest.approx(theirs.probabilities, abs=1e-5)
        assert model.embed(corpus.traces) == pytest.approx(vectors, abs=1e-4)
        assert torch.get_num_threads() == 2
    finally:
        torch.set_num_threads(before)


def test_an_answer_depends_on_neither_other_traces_nor_labels_nor_pace(corpus, model):
    trace = corpus.traces[7]
    slow = replace(trace[np.repeat(np.arange(len(trace)), 3)], codes=np.zeros(3 * len(trace), int))
    alone, among, slowed = model.predict([trace])[0], model.predict(corpus.traces)[7], model.predict([slow])[0]
    assert among.steps.l2_confidence == pytest.approx(alone.steps.l2_confidence, abs=1e-4)
    assert slowed.steps.l2_confidence[::3] == pytest.approx(alone.steps.l2_confidence, abs=1e-4)


def test_half_of_the_channels_are_enough(corpus, model):
    lost = np.arange(24)[:, None] % 2 == 0
    halved = [replace(trace, values=np.where(lost, np.float32("nan"), trace.values)) for trace in corpus.traces]
    assert [p.trace.l2 for p in model.predict(halved)] == [trace.label.l2 for trace in corpus.traces]


def test_an_idle_or_empty_input_has_an_answer(corpus, model):
    idle = replace(corpus.traces[0], values=np.full((24, 64), np.nan, np.float32), weight=np.zeros(64, np.float32))
    assert np.isfinite(model.predict([idle])[0].steps.l1_confidence).all()
    assert model.predict([]) == []


def test_full_balance_draws_a_rare_class_as_often_as_a_common_one(corpus):
    skewed = corpus.only(corpus.entries[:2] + [e for e in corpus.entries if e.label == corpus.entries[-1].label])
    crops = Crops(skewed, TrainSettings(fit=FitSettings(balance=1, swap=0.5)))
    batches = list(crops.batches(30, np.random.default_rng(0)))
    weight = np.bincount(CODE_L1[torch.cat([b.codes for b in batches])], torch.cat([b.weight for b in batches]))
    assert weight[weight > 0] / weight.sum() == pytest.approx(1 / np.count_nonzero(weight), abs=0.04)


def test_overconfidence_is_corrected_and_the_threshold_reaches_its_accuracy():
    rng = np.random.default_rng(0)
    chance = rng.uniform(0.2, 0.99, 20_000)
    claimed, right, weight = chance**3 / (chance**3 + (1 - chance) ** 3), rng.random(20_000) < chance, np.ones(20_000)
    curve = _curve(claimed, right, weight, 0.85)
    truth = np.arange(20_000) % 2
    items = (Items("l1", truth, truth + ~right, x, 0 * truth, ["g"]) for x in (claimed, curve(claimed)))
    before, after = (x.calibration_error() | x.sure_scores(x.confidence >= curve.threshold) for x in items)
    assert before["calibration_error"] > 0.1 > 0.02 > after["calibration_error"]
    assert after["sure_accuracy"] == pytest.approx(0.85, abs=0.01)
