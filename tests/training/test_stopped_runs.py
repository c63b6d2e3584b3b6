"""Runs that a limit stops, and trainer settings that Lightning refuses only once it trains."""

import csv
from itertools import count
from types import SimpleNamespace

import lightning as L
import pytest
import torch
from builders import REPOSITORY, planted_corpus, run_python

from tracegen.api.train import train
from tracegen.networks.checkpoint import read_checkpoint

QUICK = ("root=c", "fit.min_crops=128", "fit.batch_size=32", "model.width=16", "trainer.max_epochs=3")
"""Three epochs of four steps."""


@pytest.fixture(autouse=True)
def _corpus(tmp_path):
    planted_corpus(tmp_path / "c", groups=3, bins=8)


@pytest.fixture
def second_per_look(monkeypatch):
    """A timer's clock, which it looks at once a step."""
    monkeypatch.setattr("lightning.pytorch.callbacks.timer.time", SimpleNamespace(monotonic=count().__next__))


def logged(run):
    return [
        {key: float(value or 0) for key, value in row.items()} for row in csv.DictReader((run / "metrics.csv").open())
    ]


def assert_same_run(run, whole):
    assert logged(run) == [pytest.approx(row, rel=1e-5) for row in logged(whole)]
    for name in ("last.ckpt", "model.ckpt"):
        (meta, weights), (whole_meta, whole_weights) = (read_checkpoint(folder / name) for folder in (run, whole))
        assert (meta.epoch, meta.validation) == (whole_meta.epoch, whole_meta.validation)
        torch.testing.assert_close(weights, whole_weights, rtol=0, atol=0)


def files(run):
    return {path: path.read_bytes() for path in run.rglob("*") if path.is_file()}


@pytest.mark.parametrize(
    "setting",
    ["seed=0", "+trainer.check_val_every_n_epoch=3", "+trainer.val_check_interval=0.5", "callbacks=every_epoch"],
)
def test_a_run_stopped_by_max_steps_ends_as_an_uninterrupted_one(tracegen, tmp_path, setting):
    words, run = ("train", *QUICK, setting, "resume=true"), tmp_path / "run"
    assert "stopped" not in tracegen(*words, "out=whole").err
    for steps in (2, 2, 4, 5, 11):
        said = tracegen(*words, "out=run", f"+trainer.max_steps={steps}").err
        assert f"at step {steps}, with {steps // 4} of 3 epochs" in said
        assert "resume=true and a larger trainer.max_steps" in said
        assert read_checkpoint(run / "model.ckpt")[0].calibration
    assert "stopped" not in tracegen(*words, "out=run").err
    assert_same_run(run, tmp_path / "whole")
    assert {path.name for path in run.glob("epochs/*")} == {path.name for path in tmp_path.glob("whole/epochs/*")}


@pytest.mark.usefixtures("second_per_look")
@pytest.mark.parametrize(
    "limit",
    [
        ["+trainer.max_time=00:00:00:03"],
        ["+callbacks.timer={_target_:lightning.pytorch.callbacks.Timer,duration:'00:00:00:03'}"],
        ["+trainer.max_time=00:00:00:03", "+trainer.accumulate_grad_batches=2"],
    ],
)
def test_jobs_shorter_than_an_epoch_finish_a_run(tracegen, tmp_path, limit):
    tracegen("train", *QUICK, *limit[1:], "out=whole")
    jobs = (tracegen("train", *QUICK, *limit, "out=run", "resume=true").err for _ in range(12))
    assert next(number for number, said in enumerate(jobs, 1) if "To finish the run" not in said) > 3
    ends = [read_checkpoint(tmp_path / run / "last.ckpt")[1] for run in ("run", "whole")]
    torch.testing.assert_close(*ends, rtol=0, atol=0)
    assert [row["epoch"] for row in logged(tmp_path / "run")] == [0, 1, 2]


@pytest.mark.usefixtures("second_per_look")
@pytest.mark.parametrize("patience", [["fit.patience=2"], ["callbacks=early_stopping"]])
def test_a_cut_epoch_does_not_count_towards_patience(tracegen, tmp_path, patience):
    words = ("train", *QUICK, *patience, "trainer.max_epochs=9", "fit.learning_rate=1e-30", "resume=true")
    assert "To finish the run" not in tracegen(*words, "out=whole").err
    tracegen(*words, "out=run", "+trainer.max_steps=5")
    tracegen(*words, "out=run", "+trainer.max_time=00:00:00:01")
    tracegen(*words, "out=run")
    assert_same_run(tmp_path / "run", tmp_path / "whole")


@pytest.mark.usefixtures("blank_figures")
def test_a_run_stopped_in_its_first_epoch_can_be_evaluated(tracegen, tmp_path):
    tracegen("train", *QUICK, "out=run", "+trainer.max_steps=3")
    assert "damaged" not in tracegen("evaluate", "ckpt=run").err
    assert (tmp_path / "run/report.html").read_text().count("The model is that of a") == 1
    tracegen("train", *QUICK, "out=run", "resume=true", "fit.min_crops=64", "fit.batch_size=64")
    assert [row["epoch"] for row in logged(tmp_path / "run")] == [0, 1, 2]
    assert not (tmp_path / "run/report.html").exists()


def test_stopped_folds_say_so_and_offer_no_resume(tracegen):
    said = tracegen("train", *QUICK, "out=run", "folds=3", "+trainer.max_steps=1").err
    assert said.count("stopped training at step 1,") == 4
    assert "resume" not in said


@pytest.mark.slow
def test_several_processes_resume_within_an_epoch(tmp_path):
    words = (*QUICK, "fit.batch_size=16", "trainer=ddp", "trainer.accelerator=cpu", "trainer.devices=2", "resume=true")
    for more in (["out=whole"], ["out=run", "+trainer.max_steps=2"], ["out=run"]):
        result = run_python(REPOSITORY / "train.py", *words, *more, cwd=tmp_path, timeout=600)
        assert result.returncode == 0, result.stderr
        assert result.stderr.count("stopped training") == len(more) - 1
    assert_same_run(tmp_path / "run", tmp_path / "whole")


def test_a_refused_setting_is_one_line_and_leaves_the_earlier_run(tracegen, tmp_path):
    tracegen("train", *QUICK, "out=run", "trainer.max_epochs=1")
    before = files(tmp_path / "run")
    for words in (
        ["+trainer.val_check_interval=100"],
        ["+trainer.val_check_interval=100", "resume=true"],
        ["+trainer.limit_train_batches=0.01"],
        ["+trainer.limit_train_batches=0.01", "folds=3"],
        ["+trainer.limit_train_batches=0"],
        ["+trainer.limit_val_batches=0.01", "+trainer.check_val_every_n_epoch=2"],
        ["+trainer.check_val_every_n_epoch=0"],
        ["+trainer.accumulate_grad_batches=0"],
        ["+trainer.min_epochs=few"],
        ["+trainer.max_steps=0"],
        ["+trainer.val_check_interval=0"],
        ["+trainer.max_time=5"],
        ["+trainer.profiler=3"],
    ):
        said = tracegen("train", *QUICK, "out=run", *words, status=2).err
        assert words[0][1:] in said.splitlines()[-1]
        assert files(tmp_path / "run") == before


def test_an_error_in_a_users_code_is_not_blamed_on_the_settings(tmp_path):
    class Faulty(L.Callback):
        def on_train_start(self, trainer, learner):
            raise ValueError("mine")

    with pytest.raises(ValueError, match=r"^mine$"):
        train(
            tmp_path / "c",
            tmp_path / "run",
            callbacks=[Faulty()],
            overrides=[*QUICK[1:], "+trainer.val_check_interval=2"],
        )
