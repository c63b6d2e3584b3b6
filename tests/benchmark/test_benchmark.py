import csv
import json

import numpy as np
import pytest
from builders import listed, planted_corpus, write_kernelsight_trace
from hypothesis import given
from hypothesis import strategies as st
from sklearn.ensemble import ExtraTreesClassifier
from sklearn.metrics import f1_score

from tracegen.benchmark.measures import edit_counts, segment_counts
from tracegen.benchmark.run import BenchmarkSettings, benchmark
from tracegen.corpus.index import read_index
from tracegen.corpus.splits import cross_validation
from tracegen.evaluation.confusion import Confusion, accuracy, class_counts, macro_f1
from tracegen.labels.taxonomy import L2
from tracegen.training.settings import TrainSettings

QUICK = ("root=c", "out=b", "seeds=2", "trainer.max_epochs=1", "model.width=16")
LEARNING = ("fit.min_crops=1920", "fit.batch_size=64", "fit.learning_rate=0.02", "model.context=0")
PAIRS = st.lists(st.tuples(st.integers(0, 3), st.integers(0, 3)), min_size=1, max_size=30).map(np.array)


def result(folder):
    return json.loads((folder / "b/benchmark.json").read_text())


def value(scores, model, measure="trace.l2.macro_f1", part="all"):
    return scores["slices"][part]["models"][model][measure]["value"]


@pytest.fixture
def small_forests(monkeypatch):
    """Forests get five trees. The list collects the rows that each one is fitted on."""
    fit, seen = ExtraTreesClassifier.fit, []

    def watched(self, rows, labels):
        seen.append(rows)
        return fit(self.set_params(n_estimators=5, n_jobs=1), rows, labels)

    monkeypatch.setattr(ExtraTreesClassifier, "fit", watched)
    return seen


@given(PAIRS)
def test_macro_f1_is_scikit_learns_over_the_true_classes(pairs):
    truth, answer = pairs.T
    expected = f1_score(truth, answer, labels=np.unique(truth), average="macro")
    assert macro_f1(class_counts(truth, answer, 4)) == pytest.approx(expected)
    assert Confusion.of(truth, answer, 4).macro_f1 == (pytest.approx(expected) if len(set(truth)) > 1 else None)


@pytest.mark.parametrize(
    ("answer", "f1", "edit"),
    [("0000111122", 1, 1), ("0001111222", 1, 1), ("0000000122", 2 / 3, 1), ("0100111122", 6 / 8, 3 / 5),
     ("1111111111", 0, 1 / 3), ("2222000011", 0, 1 / 3)],
)  # fmt: skip
def test_segment_scores(answer, f1, edit):
    pair = [np.array(list(map(int, text))) for text in ("0000111122", answer)]
    assert (macro_f1(segment_counts(*pair)), accuracy(edit_counts(*pair))) == pytest.approx((f1, edit))


def test_folds_test_every_trace_once_and_never_leak(tmp_path):
    paths = planted_corpus(tmp_path)
    splits = cross_validation(read_index(tmp_path), 5)
    assert sorted(entry.path for split in splits for entry in split.parts["test"]) == sorted(paths)
    for split in splits:
        assert sum(len({entry.group for entry in part}) for part in split.parts.values()) == 20
        assert len({entry.label for entry in split.parts["test"]}) == 4


def test_the_result_is_what_its_json_holds(tmp_path):
    planted_corpus(tmp_path, bins=4)
    scores = benchmark(read_index(tmp_path), BenchmarkSettings(models=("majority",), folds=1), TrainSettings(), None)
    assert json.loads(json.dumps(scores)) == scores


def test_every_slice_and_file_is_written(tracegen, tmp_path):
    paths = planted_corpus(tmp_path / "c", bins=16)
    for i in range(3):
        labels = np.repeat([1, 19], [11, 5])
        write_kernelsight_trace(tmp_path / "c", "cutlass_fmha", f"q{i}", np.tile(labels / 20, (24, 1)), labels)
    (tmp_path / "c/splits").mkdir()
    (tmp_path / "c/splits/iid.json").write_text(json.dumps({"traces": [{"path": path} for path in paths[:4]]}))
    printed = tracegen("benchmark", *QUICK, *LEARNING, "folds=3", "models=[majority,logistic,tracegen]")
    scores = result(tmp_path)
    sizes = {name: part["n_traces"] for name, part in scores["slices"].items() if not name.startswith("fold")}
    assert sizes == {
        "all": 23, "mean of folds": 23, "composed": 3, "tag iid": 4, "half of the channels": 23,
        "without cutlass": 3, "without kernelbench": 20,
    }  # fmt: skip
    assert value(scores, "majority") < 0.2 < 0.9 < min(value(scores, "logistic"), value(scores, "tracegen"))
    ours = scores["slices"]["all"]["models"]["tracegen"]["step.l1.accuracy"]
    assert len(ours["seeds"]) == 2
    assert ours["low"] <= ours["value"] <= ours["high"]
    assert "against logistic" in printed.out
    assert (tmp_path / "b/benchmark.png").read_bytes().startswith(b"\x89PNG")
    rows = csv.DictReader((tmp_path / "b/benchmark.csv").open())
    assert {"set.l2.f1", "traces_per_s"} < {row["measure"] for row in rows}


@pytest.mark.usefixtures("blank_figures")
def test_the_rhythm_baseline_exposes_a_corpus_that_idle_time_gives_away(tracegen, tmp_path, small_forests):
    for i, (label, period) in enumerate([(1, 2), (19, 8)] * 4):
        busy = np.arange(64) % period == 0
        write_kernelsight_trace(tmp_path / "c", "m", f"v{i}", np.ones((24, 1)) * busy, np.where(busy, label, -1))
    tracegen("benchmark", *QUICK, "folds=4", "models=[rhythm]")
    assert value(result(tmp_path), "rhythm") == 1


@pytest.mark.slow
@pytest.mark.usefixtures("blank_figures")
def test_the_strong_baselines_learn_planted_signatures(tracegen, tmp_path):
    planted_corpus(tmp_path / "c", groups=10)
    tracegen("benchmark", *QUICK, "folds=1", "models=[trees,minirocket]")
    assert value(result(tmp_path), "trees") == value(result(tmp_path), "minirocket") == 1


@pytest.mark.parametrize("share", [0, 0.5])
@pytest.mark.usefixtures("blank_figures")
def test_the_trees_learn_with_missing_channels_as_often_as_our_model(tracegen, tmp_path, small_forests, share):
    planted_corpus(tmp_path / "c", groups=20, bins=8)
    tracegen("benchmark", *QUICK, "folds=1", "models=[trees]", "leave_out=false", f"fit.drop_channels={share}")
    incomplete = [np.isnan(rows[:, :24]).any(1).mean() for rows in small_forests]
    assert share / 3 <= min(incomplete) <= max(incomplete) <= 1.2 * share


@pytest.mark.usefixtures("blank_figures")
def test_someone_elses_predictions_are_scored_on_the_corpus_split(tracegen, tmp_path):
    planted_corpus(tmp_path / "c", bins=4)
    tracegen("split", "root=c")
    truth = {entry.path: L2[entry.label.l2] for entry in read_index(tmp_path / "c")}
    first, *others = listed(tmp_path / "c", "test")
    rows = [f"{path};;{truth[path]}" for path in others] + [f"{first};{step}.0;loss_mse" for step in range(4)]

    def score(rows, status=0):
        (tmp_path / "p.csv").write_text("\r\n".join(["Path;step;l2", *rows]), "utf-16")
        return tracegen("benchmark", *QUICK, "models=[]", "predictions=p.csv", status=status).err

    score(rows)
    assert value(result(tmp_path), "predictions", "trace.l1.accuracy") == 0.75
    assert others[0] in score(rows[1:], 2)
    for row, cause in {
        ";;gemm": "not a class",
        ";4;loss_mse": "not in the trace",
        ";0;loss_hinge": "contradicts",
    }.items():
        assert cause in score([*rows, first + row], 2)


@pytest.mark.parametrize(("classes", "groups", "cause"), [((1,), 5, "only the class"), ((1, 19), 1, "too few groups")])
def test_a_corpus_that_cannot_be_split_is_refused(tracegen, tmp_path, classes, groups, cause):
    planted_corpus(tmp_path / "c", classes, groups)
    assert cause in tracegen("benchmark", *QUICK, status=2).err
