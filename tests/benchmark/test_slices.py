"""What the benchmark's scores rest on, and the mark on those of a split that leaks."""

import csv
import json

import numpy as np
import pytest
from builders import planted_corpus, write_kernelsight_trace

from tracegen.benchmark import plan
from tracegen.corpus.index import read_index
from tracegen.labels.taxonomy import L1, L2
from tracegen.report.benchmark import _figure, headline_slice

QUICK = ("benchmark", "root=c", "out=b", "models=[majority]", "leave_out=false")


def written(folder):
    rows = [row for row in csv.DictReader((folder / "b/benchmark.csv").open()) if row["n_traces"]]
    return json.loads((folder / "b/benchmark.json").read_text()), rows


def write_trace(root, variant, labels):
    return write_kernelsight_trace(root, "kernelbench", variant, np.ones((24, len(labels))), np.array(labels))


@pytest.mark.usefixtures("blank_figures")
def test_a_fold_of_one_class_has_no_score_and_is_in_no_mean(tracegen, tmp_path):
    for i, labels in enumerate([[1, 1, 19], [1, 1, 1, 19], [35, 35], [-1, -1]]):
        write_trace(tmp_path / "c", f"L1_P{i}", labels)
    printed = tracegen(*QUICK).out
    result, rows = written(tmp_path)
    slices = {name.rpartition(": ")[2]: part for name, part in result["slices"].items()}
    assert set(slices["L1_P2"]["models"]["majority"].values()) == {None}
    assert slices["L1_P2"]["basis"]["step.l2"]["no_score"] == f"the truth has only the class {L2[35]}"
    assert slices["L1_P0"]["basis"]["step.l1"]["untested"] == [L1[4]]
    scores = {name: part["models"]["majority"]["step.l1.accuracy"] for name, part in slices.items()}
    assert scores["L1_P0"]["low"] is None
    assert scores["mean of folds"]["value"] == pytest.approx((scores["L1_P0"]["value"] + scores["L1_P1"]["value"]) / 2)
    assert [slices[name]["basis"]["step.l1"]["n_groups"] for name in ("all", "mean of folds")] == [3, 2]
    assert "no fold has two classes" in slices["mean of folds"]["basis"]["trace.l1"]["no_score"]
    assert headline_slice(result, "step.l1.macro_f1") == "all"
    assert all(bool(row["value"]) != bool(row["no_score"]) for row in rows)
    assert "no score" in printed and "leaks" not in printed and "commonest class" in printed
    assert max(map(len, printed.splitlines())) <= 100
    assert result["data"]["root"] == "c"


@pytest.mark.usefixtures("blank_figures")
def test_folds_of_one_group_are_averaged_where_each_has_a_score(tracegen, tmp_path):
    for i, labels in enumerate([[1, 1, 19], [1, 19, 19], [1, 1, 1, 19]]):
        write_trace(tmp_path / "c", f"L1_P{i}", labels)
    tracegen(*QUICK)
    result = written(tmp_path)[0]
    assert [headline_slice(result, f"{unit}.l1.accuracy") for unit in ("step", "trace")] == ["mean of folds", "all"]


@pytest.mark.parametrize("twin", ["train", "val"])
@pytest.mark.usefixtures("blank_figures")
def test_every_output_of_a_split_that_leaks_says_so(tracegen, tmp_path, twin):
    paths = planted_corpus(tmp_path / "c", classes=(1, 19), groups=3, bins=8)
    parts = {"train": paths[::3], "val": paths[1::3], "test": paths[2::3]}
    parts[twin].append(write_trace(tmp_path / "c", "L1_P2/dt-fp16_s43", [1] * 8))
    (tmp_path / "c/splits").mkdir()
    for part, chosen in parts.items():
        (tmp_path / f"c/splits/{part}.json").write_text(json.dumps({"traces": [{"path": path} for path in chosen]}))
    printed = tracegen(*QUICK, "folds=1").out
    result, rows = written(tmp_path)
    assert all(text in printed for text in ("which leaks", "measure (leaks)", "half of the channels, leaks", "folds=N"))
    assert all(part["leaks"] for part in result["slices"].values())
    assert {row["split"] for row in rows} == {"leaks"}
    assert all("leaks" in axes.get_title() for axes in _figure(result).axes if "F1" in axes.get_title())


def test_a_family_is_left_out_with_a_split_for_the_models_steps(tmp_path, monkeypatch):
    planted_corpus(tmp_path, bins=4)
    write_kernelsight_trace(tmp_path, "cutlass_gemm", "v", np.ones((24, 4)), np.full(4, 1))
    split, rules = plan.unstored_split, []
    monkeypatch.setattr(plan, "unstored_split", lambda entries, rule: rules.append(rule) or split(entries, rule))
    plan.without_each_source(read_index(tmp_path), "launches")
    assert [rule.steps for rule in rules] == ["launches"] * 2
