import csv
import json
import subprocess
import sys
import time

import pytest
import torch
from builders import REPOSITORY, planted_corpus

from tracegen.classify.checkpoint import read_checkpoint
from tracegen.labels.taxonomy import L1, L2

QUICK = ("root=c", "out=run", "fit.min_crops=128", "model.width=16")


def metrics(folder):
    return json.loads((folder / "metrics.json").read_text())


def epoch(path):
    return json.loads(torch.load(path, weights_only=True)["meta"])["epoch"]


@pytest.mark.parametrize(("shuffle", "low", "high"), [(False, 0.95, 1.01), (True, 0, 0.05)])
def test_planted_signatures_are_learnt_and_shuffled_labels_are_not(tracegen, tmp_path, shuffle, low, high):
    planted_corpus(tmp_path / "c", range(len(L2)), groups=6, bins=32, shuffle=shuffle)
    tracegen("train", "root=c", "out=run", "trainer.max_epochs=4")
    tracegen("evaluate", "ckpt=run")
    scores = metrics(tmp_path / "run")
    print("L2 macro-F1 per trace and bin:", scores["trace"]["l2"]["macro_f1"], scores["bin"]["l2"]["macro_f1"])
    assert all(low <= scores[unit]["l2"]["macro_f1"] < high for unit in ("trace", "bin"))
    rows = list(csv.DictReader((tmp_path / "run/predictions.csv").open()))
    assert len(rows) == 73
    assert all(row["l2"].startswith(row["l1"]) for row in rows)


def test_steps_with_only_an_l1_label_teach(tracegen, tmp_path):
    planted_corpus(tmp_path / "c", l1_only=(1, 35))
    tracegen("train", *QUICK, "experiment=l1_classifier", "trainer.max_epochs=15")
    tracegen("evaluate", "ckpt=run", "part=all")
    scores = metrics(tmp_path / "run")
    assert scores["trace"]["l1"]["accuracy"] == 1
    assert scores["data"]["n_trained_on"] == 12
    assert "trained on 12 of these traces" in (tmp_path / "run/report.html").read_text()


def test_kernelsights_own_split_is_used_as_it_is(tracegen, tmp_path):
    paths = planted_corpus(tmp_path / "c")
    (tmp_path / "c/splits").mkdir()
    for part, chosen in {"train": paths[:15], "val": paths[15:17], "test": paths[17:]}.items():
        listing = {"split": part, "seed": 0, "traces": [{"path": path} for path in chosen]}
        (tmp_path / f"c/splits/{part}.json").write_text(json.dumps(listing))
    before = {path: path.stat().st_mtime_ns for path in (tmp_path / "c").rglob("*")}
    tracegen("train", *QUICK, "trainer.max_epochs=1")
    tracegen("evaluate", "ckpt=run/model.ckpt", "out=report")
    assert metrics(tmp_path / "report")["data"]["n_traces"] == 3
    assert {path: path.stat().st_mtime_ns for path in (tmp_path / "c").rglob("*")} == before
    for level, names in (("l1", L1), ("l2", L2)):
        assert len((tmp_path / f"report/confusion_{level}.csv").read_text().splitlines()) == len(names) + 1
        assert (tmp_path / f"report/confusion_{level}.png").read_bytes().startswith(b"\x89PNG")
    assert "http" not in (tmp_path / "report/report.html").read_text().split("base64")[0]


def test_a_seed_repeats_and_a_second_run_sets_the_first_aside(tracegen, tmp_path):
    planted_corpus(tmp_path / "c")
    for seed in (1, 1, 2):
        tracegen("train", *QUICK, "trainer.max_epochs=2", f"seed={seed}")
    assert sorted(path.name for path in (tmp_path / "run").glob("*.ckpt")) == ["last.ckpt", "model.ckpt"]
    first, second, third = (
        read_checkpoint(tmp_path / "run" / folder / "model.ckpt")[0] for folder in ("earlier/1", "earlier/2", "")
    )
    assert first.validation == second.validation != third.validation


def test_a_resume_adds_epochs_and_last_is_never_stale(tracegen, tmp_path):
    planted_corpus(tmp_path / "c")
    tracegen("train", *QUICK, "trainer.max_epochs=2")
    log = tracegen(
        "train", *QUICK, "resume=true", "trainer.max_epochs=30", "fit.learning_rate=50", "fit.patience=2"
    ).err
    assert "Epoch 2/" not in log
    assert "stopping early" in log
    assert epoch(tmp_path / "run/model.ckpt") + 2 <= epoch(tmp_path / "run/last.ckpt") < 30
    assert "architecture" in tracegen("train", *QUICK, "resume=true", "model.width=8", status=2).err


def test_a_killed_run_resumes(tracegen, tmp_path):
    planted_corpus(tmp_path / "c")
    words = [sys.executable, REPOSITORY / "train.py", *QUICK, "trainer.max_epochs=9999", "fit.patience=9999"]
    with subprocess.Popen(words, stderr=subprocess.DEVNULL) as process:
        while process.poll() is None and not (tmp_path / "run/last.ckpt").exists():
            time.sleep(0.05)
        process.kill()
    reached = epoch(tmp_path / "run/last.ckpt")
    log = tracegen("train", *QUICK, "resume=true", f"trainer.max_epochs={reached + 1}").err
    assert log.count("Epoch ") == 1
    assert epoch(tmp_path / "run/last.ckpt") == reached + 1


def test_bad_checkpoints_are_refused(tracegen, tmp_path):
    planted_corpus(tmp_path / "c")
    tracegen("train", *QUICK, "trainer.max_epochs=1")
    good = torch.load("run/model.ckpt", weights_only=True)
    for content, cause in [
        (good | {"meta": good["meta"].replace("hit: l2", "hit: l3")}, "hit: l3"),
        (good | {"meta": good["meta"].replace("loss_mse", "loss_mae")}, "loss_mae"),
        (good | {"meta": good["meta"].replace('"format_version":1', '"format_version":9')}, "upgrade"),
        (good | {"extra": subprocess.Popen}, "never loaded"),
        ({"weights": 1}, "not a tracegen checkpoint"),
    ]:
        torch.save(content, "bad.ckpt")
        assert cause in tracegen("evaluate", "ckpt=bad.ckpt", status=2).err
