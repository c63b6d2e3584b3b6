"""A score says what it rests on, and a level with one class gets none."""

import csv
import json
from dataclasses import replace

import numpy as np
import pytest
from builders import planted_corpus
from sklearn.metrics import f1_score

from tracegen import evaluate, train
from tracegen.evaluation.basis import few_groups, gaps
from tracegen.evaluation.bootstrap import RESAMPLES
from tracegen.evaluation.items import Items
from tracegen.labels.taxonomy import L1, L2

QUICK = {"model": {"width": 8}, "fit": {"min_crops": 160}, "trainer": {"max_epochs": 1}}


def items_of(*traces):
    """Each trace is its group, its true classes and its answers. Classes are digits, and `-` is unlabelled."""
    groups, *sides = zip(*traces, strict=True)
    truth, answer = (np.array([-1 if c == "-" else int(c) for c in "".join(side)]) for side in sides)
    trace = np.repeat(np.arange(len(traces)), list(map(len, sides[0])))
    return Items("l1", truth, answer, np.full(len(truth), 0.9), trace, groups)


def test_only_labelled_traces_count_and_one_group_has_no_interval():
    items = items_of(("a", "01-", "000"), ("a", "11", "11"), ("b", "--", "01"))
    assert items.basis(np.arange(len(L1)) < 3) == {
        "n": 4, "n_traces": 2, "n_groups": 1, "classes": list(L1[:2]), "untested": [L1[2]], "no_score": None,
    }  # fmt: skip
    assert [items.scores()[f"accuracy{end}"] for end in ("", "_low", "_high")] == [0.75, None, None]


def test_the_interval_is_that_of_drawing_whole_groups():
    rng = np.random.default_rng(1)
    traces = [(f"g{i % 6}", *("".join(map(str, rng.integers(0, 3, 2 + i))) for _ in "ta")) for i in range(12)]
    items = items_of(*traces)
    scores = []
    for draw in np.random.default_rng(0).multinomial(6, [1 / 6] * 6, RESAMPLES):
        weight = draw[items.trace % 6]
        scores.append(np.average(items.truth == items.answer, weights=weight))
    found = items.scores()
    assert [found["accuracy_low"], found["accuracy_high"]] == pytest.approx(np.quantile(scores, [0.025, 0.975]))
    assert found["macro_f1"] == pytest.approx(f1_score(items.truth, items.answer, average="macro"))
    assert found["macro_f1_low"] < found["macro_f1"] < found["macro_f1_high"]


@pytest.mark.parametrize(("truth", "reason"), [("00", "only the class matmul"), ("--", "nothing has an L1 label")])
def test_fewer_than_two_classes_get_no_figure_at_all(truth, reason):
    items = items_of(("a", truth, "00"), ("b", truth, "01"))
    assert set((items.scores() | items.calibration_error() | items.sure_scores(items.answer == 0)).values()) == {None}
    assert items.confusion().macro_f1 is items.confusion().accuracy is None
    assert reason in gaps({"L1": items.basis(np.ones(len(L1)))})[0]


def test_confidence_is_pooled_like_the_scores():
    items = items_of(("a", "01010101", "01010101"), ("b", "01", "10"))
    everything = np.ones(10, bool)
    assert items.sure_scores(everything)["sure_accuracy"] == items.scores()["accuracy"] == 0.8
    assert items.sure_scores(everything, pooled=False)["sure_accuracy"] == 0.5
    assert items.calibration_error()["calibration_error"] == pytest.approx(0.1)
    assert items.sure_scores(items.trace == 0)["sure_accuracy_low"] is None


@pytest.mark.parametrize(("groups", "advised"), [(9, True), (10, False)])
def test_few_groups_point_to_folds(groups, advised):
    items = items_of(*((str(i), "01", "01") for i in range(groups)))
    one_class = replace(items, truth=np.where(items.trace, -1, 0))
    assert ("folds=" in (few_groups([x.basis(np.ones(len(L1))) for x in (items, one_class)]) or "")) == advised


@pytest.mark.usefixtures("blank_figures")
def test_evaluate_withholds_the_score_of_one_class_everywhere(tracegen, tmp_path):
    planted_corpus(tmp_path / "c", bins=8, l1_only=(1, 35, 57))
    result = evaluate(train(tmp_path / "c", tmp_path / "run", **QUICK))
    printed = tracegen("evaluate", "ckpt=run").out
    stored, page = ((tmp_path / "run" / name).read_text() for name in ("metrics.json", "report.html"))
    metrics, reason = json.loads(stored), f"the truth has only the class {L2[19]}"
    assert metrics == result.metrics
    for unit in ("trace", "bin"):
        coarse, fine = metrics[unit]["l1"], metrics[unit]["l2"]
        assert (coarse["n_traces"], coarse["n_groups"], len(coarse["classes"])) == (4, 4, 4)
        assert coarse["macro_f1_low"] <= coarse["macro_f1_high"]
        assert (fine["n_traces"], fine["no_score"], fine["sure_accuracy"]) == (1, reason, None)
        for scores in (fine, fine["majority"], fine["by_origin"]["operator_or_declared"]):
            assert scores["accuracy"] is scores["macro_f1"] is None
    assert not any(row["f1"] for row in csv.DictReader((tmp_path / "run/per_class.csv").open()) if row["level"] == "l2")
    assert all(reason in text for text in (printed, page, repr(result)))
    assert "4 traces, 4 groups, 4 classes" in repr(result)
    assert all("folds=" in text and "commonest in the model's training data" in text for text in (printed, page))
    assert max(len(line) for line in printed.splitlines() if not line.startswith("Report")) <= 100
    assert metrics["data"]["root"] == "c"
    assert str(tmp_path) not in stored + page
