import csv
import json
import subprocess
import sys
import time

import numpy as np
import pytest
import torch
from builders import REPOSITORY, planted_corpus, run_python, write_kernelsight_trace

from tracegen import evaluate, train
from tracegen.labels.taxonomy import L1, L2
from tracegen.networks.architectures.registry import ARCHITECTURES
from tracegen.networks.calibration import UNCALIBRATED
from tracegen.networks.checkpoint import read_checkpoint

QUICK = ("root=c", "out=run", "fit.min_crops=256", "fit.batch_size=64", "model.width=16")
LEARNING = (*QUICK, "fit.min_crops=2560", "fit.learning_rate=0.02", "trainer.max_epochs=1")


def metrics(folder):
    return json.loads((folder / "metrics.json").read_text())


def epoch(path):
    return json.loads(torch.load(path, weights_only=True)["meta"])["epoch"]


@pytest.mark.parametrize("model", [pytest.param(m, marks=[pytest.mark.slow] * (m != "dilated")) for m in ARCHITECTURES])
@pytest.mark.parametrize(("shuffle", "low", "high"), [(False, 0.95, 1.01), (True, 0, 0.05)])
def test_planted_signatures_are_learnt_and_shuffled_labels_are_not(tmp_path, model, shuffle, low, high):
    planted_corpus(tmp_path / "c", range(len(L2)), groups=6, bins=32, shuffle=shuffle)
    fit = {"min_crops": 9600, "batch_size": 160, "learning_rate": 0.01}
    result = evaluate(train(tmp_path / "c", tmp_path / "run", model=model, fit=fit, trainer={"max_epochs": 1}))
    print(result)
    assert all(low <= result.metrics[unit]["l2"]["macro_f1"] < high for unit in ("trace", "bin"))
    assert len(result.per_trace()) == 73
    assert all(row["l2"].startswith(row["l1"]) for row in result.per_trace())


@pytest.mark.usefixtures("blank_figures")
def test_steps_with_only_an_l1_label_teach(tracegen, tmp_path):
    planted_corpus(tmp_path / "c", l1_only=(1, 35))
    tracegen("train", *LEARNING, "experiment=l1_classifier")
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


@pytest.mark.usefixtures("blank_figures")
def test_a_seed_repeats_and_a_second_run_sets_the_first_aside(tracegen, tmp_path):
    planted_corpus(tmp_path / "c")
    for seed in (1, 1, 2):
        tracegen("train", *QUICK, "trainer.max_epochs=2", f"seed={seed}")
        if seed == 1 and not (tmp_path / "run/earlier").exists():
            tracegen("evaluate", "ckpt=run")
    names = {path.name for path in (tmp_path / "run").iterdir()}
    assert names == {"earlier", "last.ckpt", "model.ckpt", "config.yaml", "metrics.csv"}
    assert metrics(tmp_path / "run/earlier/1")["data"]["n_traces"] == 4
    first, second, third = (
        read_checkpoint(tmp_path / "run" / folder / "model.ckpt")[0] for folder in ("earlier/1", "earlier/2", "")
    )
    assert first.validation == second.validation != third.validation


def test_a_resume_adds_epochs_and_last_is_never_stale(tracegen, tmp_path):
    planted_corpus(tmp_path / "c")
    words = ("train", *QUICK, "fit.weight_decay=0")  # with decay, the rate below would overflow the weights
    tracegen(*words, "trainer.max_epochs=2")
    log = tracegen(*words, "resume=true", "trainer.max_epochs=30", "fit.learning_rate=50", "fit.patience=2").err
    assert "Epoch 2/" not in log
    assert "stopping early" in log
    assert epoch(tmp_path / "run/model.ckpt") + 2 <= epoch(tmp_path / "run/last.ckpt") < 30
    assert "architecture" in tracegen("train", *QUICK, "resume=true", "model.width=8", status=2).err
    other = ("resume=true", "trainer.max_epochs=30", "experiment=l1_classifier")
    assert "fit.target l2, not l1" in tracegen("train", *QUICK, *other, status=2).err


@pytest.mark.parametrize("rate", ["5e3", "1e20"])
def test_a_run_that_diverges_says_so(tracegen, tmp_path, rate):
    planted_corpus(tmp_path / "c")
    assert "lower fit.learning_rate" in tracegen("train", *QUICK, f"fit.learning_rate={rate}", status=2).err


def test_epochs_without_validation_are_never_the_best(tracegen, tmp_path):
    planted_corpus(tmp_path / "c")
    words = ("train", *QUICK, "+trainer.check_val_every_n_epoch=2")
    assert "no epoch would be validated" in tracegen(*words, "trainer.max_epochs=1", status=2).err
    assert "bf16-mixed" in tracegen("train", *QUICK, "+trainer.precision=bf16-true", status=2).err
    assert not (tmp_path / "run").exists()
    tracegen(*words, "trainer.max_epochs=3")
    assert [epoch(tmp_path / f"run/{name}.ckpt") for name in ("model", "last")] == [2, 3]


@pytest.mark.slow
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
        (good | {"meta": good["meta"].replace('"format_version":3', '"format_version":9')}, "upgrade"),
        (good | {"extra": subprocess.Popen}, "never loaded"),
        (good | {"meta": good["meta"].replace('"width":16', '"width":16000000')}, "do not fit"),
        ({"weights": 1}, "not a tracegen checkpoint"),
    ]:
        torch.save(content, "bad.ckpt")
        assert cause in tracegen("evaluate", "ckpt=bad.ckpt", status=2).err


@pytest.mark.slow
@pytest.mark.usefixtures("blank_figures")
def test_two_processes_count_every_validation_trace_once(tracegen, tmp_path):
    planted_corpus(tmp_path / "c", classes=(1, 19, 35))
    ddp = ("trainer=ddp", "trainer.accelerator=cpu", "trainer.devices=2", "trainer.max_epochs=2")
    result = run_python(REPOSITORY / "train.py", *QUICK, *ddp, cwd=tmp_path, timeout=300)
    assert result.returncode == 0, result.stderr
    assert result.stdout.count("Model: ") == 1
    tracegen("evaluate", "ckpt=run", "part=val")
    alone, together = metrics(tmp_path / "run"), read_checkpoint(tmp_path / "run/model.ckpt")[0].validation
    assert alone["data"]["n_traces"] == 3  # so that the processes get unequal shares
    assert together["steps"] == alone["bin"]["l1"]["n"]
    assert together["l2_macro_f1"] == pytest.approx(alone["bin"]["l2"]["macro_f1"])


def test_a_sweep_trains_each_job_into_its_own_folder(tracegen, tmp_path):
    planted_corpus(tmp_path / "c")
    tracegen("train", "--multirun", *QUICK, "trainer.max_epochs=1", "seed=3,4")
    assert [read_checkpoint(tmp_path / f"run/{job}/model.ckpt")[0].seed for job in (0, 1)] == [3, 4]


@pytest.mark.slow
def test_a_sweep_of_several_processes_trains_each_job_into_its_own_folder(tmp_path):
    planted_corpus(tmp_path / "c")
    words = (*QUICK, "trainer=ddp", "trainer.accelerator=cpu", "trainer.devices=2", "trainer.max_epochs=1", "seed=3,4")
    result = run_python("-m", "tracegen", "train", "--multirun", *words, cwd=tmp_path, timeout=300)
    assert result.returncode == 0, result.stderr
    assert [read_checkpoint(tmp_path / f"run/{job}/model.ckpt")[0].seed for job in (0, 1)] == [3, 4]


def test_folds_train_on_everything_and_store_no_path(tracegen, tmp_path):
    paths = planted_corpus(tmp_path / "c")
    tracegen("train", *LEARNING, "folds=3")
    meta = read_checkpoint(tmp_path / "run/model.ckpt")[0]
    assert (len(meta.trained_on.traces), meta.corpus) == (len(paths), "")
    assert meta.validation["l2_macro_f1"] > 0.9
    assert meta.calibration != UNCALIBRATED
    assert "root=DIR" in tracegen("evaluate", "ckpt=run", status=2).err
    assert "trainer=cpu" in tracegen("train", *QUICK, "folds=3", "trainer=ddp", status=2).err


@pytest.mark.usefixtures("blank_figures")
def test_twin_classes_leave_the_model_sure_of_l1_alone(tracegen, tmp_path):
    add, sub, gemm = map(L2.index, ("elementwise_add", "elementwise_sub", "matmul_gemm"))
    for i, label in enumerate([add, sub, gemm] * 30):
        data = np.full((24, 8), 0.8 if label == gemm else 0.2)
        write_kernelsight_trace(tmp_path / "c", "kernelbench", f"L1_P{i}", data, np.full(8, label))
    tracegen("train", *LEARNING)
    tracegen("evaluate", "ckpt=run")
    rows = csv.DictReader((tmp_path / "run/predictions.csv").open())
    assert {(row["l1"], row["sure_of"]) for row in rows} == {("elementwise", "l1"), ("matmul", "l2")}
    assert metrics(tmp_path / "run")["trace"]["l2"]["calibration_error"] < 0.15
    assert '<td>elementwise</td><td class="n">6</td>' in (tmp_path / "run/report.html").read_text()
