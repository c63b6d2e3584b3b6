"""Calibration and cross-validated scores by the origin of labels and by GPU vendor."""

from types import SimpleNamespace

import numpy as np
import pytest

from tracegen.corpus.index import Entry
from tracegen.networks.calibration import UNCALIBRATED, step_curve
from tracegen.networks.predictions import Answers, Prediction
from tracegen.traces.labelling import NAME
from tracegen.traces.steps import Steps
from tracegen.training.cross_validation import held_out_scores
from tracegen.training.examples import Examples

N = 4000
CLAIMED = np.linspace(0.2, 0.99, N, dtype="f4")


def answered(chance, by_name, seed):
    """A trace of two classes, and answers that claim CLAIMED and are right with this chance."""
    trace = Steps(np.zeros((1, N), "f4"), np.ones(N, "f4"), np.arange(N) % 2 * 19, np.full(N, NAME * by_name))
    wrong = np.random.default_rng(seed).random(N) >= chance
    answers = Answers(trace.l1 + wrong, trace.l2 + wrong, CLAIMED, CLAIMED, np.zeros(N, int), np.ones(N, bool))
    return trace, Prediction(answers, answers[0], np.zeros(73, "f4"))


def curve_of(*parts):
    traces, predictions = zip(*(answered(*part, seed) for seed, part in enumerate(parts)), strict=True)
    return step_curve("l1", traces, predictions, list(map(str, range(len(parts)))), 0.85)


def scores_of(parts, devices=None):
    traces, predictions = zip(*(answered(*part, seed) for seed, part in enumerate(parts)), strict=True)
    entries = [SimpleNamespace(group=str(i), vendor=(devices or ["AMD"] * 99)[i]) for i in range(len(parts))]
    folds = np.arange(len(parts)) % 3
    return held_out_scores(Examples(entries, traces, "launch"), predictions, folds, UNCALIBRATED, 0.85)


def test_confidence_follows_the_launches_that_only_a_name_labels():
    named, others = [(CLAIMED**3, True)] * 6, [(CLAIMED, False)] * 20
    assert curve_of(*named, *others)(np.array(0.7)) < 0.45
    assert curve_of(*named[:2], *others)(np.array(0.7)) > 0.6


def test_a_few_stray_name_labels_do_not_decide_the_confidence():
    stray = np.arange(N) == N - 1
    assert curve_of(*[(CLAIMED * ~stray, stray)] * 6)(np.array(0.9)) == pytest.approx(0.9, abs=0.03)


@pytest.mark.parametrize("harder", [True, False])
def test_sure_answers_reach_their_accuracy_for_both_origins(harder):
    curve = curve_of(*[(CLAIMED**3, harder)] * 4, *[(CLAIMED, not harder)] * 4)
    assert (CLAIMED**3)[curve(CLAIMED) >= curve.threshold].mean() == pytest.approx(0.85, abs=0.025)


def test_each_origin_and_vendor_is_scored_apart():
    scores = scores_of([(1, False)] * 3 + [(0, True)] * 3, ["AMD"] * 2 + ["NVIDIA"] * 4)
    slices = ("operator_or_declared", "name", "vendor_AMD", "vendor_NVIDIA")
    assert [scores[f"l1_accuracy_{name}"] for name in slices] == [1, 0, 1, 0.25]
    assert [scores[f"l1_steps_{name}"] / N for name in slices] == [3, 3, 2, 4]


def test_no_fold_chooses_its_own_threshold():
    """Only the first fold is wrong. A threshold that knew this would call none of its answers sure."""
    scores = scores_of([(0, True), (1, True), (1, True)] * 3)
    assert scores["l1_sure_share_name"] > 0.3
    assert scores["l1_sure_accuracy_name"] < 0.2
    assert not any("vendor" in key for key in scores)


@pytest.mark.parametrize(
    ("device", "vendor"),
    [("NVIDIA H100", "NVIDIA"), ("Tesla V100", "NVIDIA"), ("AMD Instinct MI300X", "AMD"), ("", "unknown")],
)
def test_the_vendor_comes_from_the_devices_name(device, vendor):
    assert Entry.vendor.fget(SimpleNamespace(device=device)) == vendor
