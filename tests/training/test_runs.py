"""What a run logs and saves, a user's own architecture on the command line, and runs under Slurm."""

import csv
import json
import sys

import pytest
import torch
import yaml
from builders import REPOSITORY, planted_corpus, run_python
from lightning.pytorch.utilities import rank_zero_only

from tracegen.networks.checkpoint import read_checkpoint

QUICK = ("root=c", "out=run", "fit.min_crops=128", "fit.batch_size=64", "model.width=16")
OWN_NET = """
from pathlib import Path
from torch import nn

Path("imported").touch()

class Net(nn.Module):
    reach = 0
    def __init__(self, inputs, width):
        super().__init__()
        self.width, self.layer = width, nn.Linear(inputs, width)
    def forward(self, rows, trace):
        return self.layer(rows)

class Other(Net): ...
"""


@pytest.fixture(autouse=True)
def _corpus(tmp_path, monkeypatch):
    planted_corpus(tmp_path / "c", groups=3, bins=8)
    monkeypatch.setattr(sys, "path", [*sys.path])
    yield
    sys.modules.pop("own_net", None)


def logged(run):
    return list(csv.DictReader((run / "metrics.csv").open()))


def own_net(folder):
    (folder / "conf/model").mkdir(parents=True)
    (folder / "own_net.py").write_text(OWN_NET)
    (folder / "conf/model/own.yaml").write_text("_target_: own_net.Net\nwidth: 8\n")


def test_each_epoch_is_logged_once_across_a_resume_and_drawn(tracegen, tmp_path):
    run = tmp_path / "run"
    tracegen("train", *QUICK, "trainer.max_epochs=2")
    before = logged(run)
    with (run / "metrics.csv").open("a") as log:  # as after a kill between the log and the checkpoint
        log.write("2,0,15,9,0,0,9,0\n3,0.0")
    tracegen("train", *QUICK, "trainer.max_epochs=4", "resume=true")
    rows, meta = logged(run), read_checkpoint(run / "model.ckpt")[0]
    assert (rows[:2], [row["epoch"] for row in rows]) == (before, list("0123"))
    assert float(rows[3]["train_loss"]) < float(rows[0]["train_loss"])
    assert float(rows[meta.epoch - 1]["val_l2_macro_f1"]) == meta.validation["l2_macro_f1"]
    tracegen("evaluate", "ckpt=run", "out=report")
    page = (tmp_path / "report/report.html").read_text()
    assert "<h2>Training</h2>" in page and (tmp_path / "report/curves.png").exists()
    table = list(csv.reader((tmp_path / "report/confusion_l2.csv").open()))[1:]
    used = {i for r, row in enumerate(table) for c, n in enumerate(row[1:]) if int(n) for i in (r, c)}
    assert f"leaves out {73 - len(used)} of the 73 classes" in page


@pytest.mark.usefixtures("blank_figures")
def test_the_log_of_another_run_is_not_drawn(tracegen, tmp_path):
    tracegen("train", *QUICK, "trainer.max_epochs=1")
    (tmp_path / "run/metrics.csv").write_text("epoch,train_loss,val_loss\n0,1,1\n")
    assert "not the log of this model" in tracegen("evaluate", "ckpt=run").err
    assert not (tmp_path / "run/curves.png").exists()


def test_a_resume_keeps_the_count_of_epochs_without_improvement(tracegen, tmp_path):
    words = ("train", *QUICK, "fit.learning_rate=1e-30", "fit.patience=3", "resume=true")
    tracegen(*words, "trainer.max_epochs=3")
    assert "stopping early" in tracegen(*words, "trainer.max_epochs=30").err
    assert "raise fit.patience" in tracegen(*words, "trainer.max_epochs=30").err
    assert len(logged(tmp_path / "run")) == 4


@pytest.mark.parametrize("out", ["run", "it's ${HOME} [é]::x"])
def test_the_saved_config_repeats_the_run(tracegen, tmp_path, out):
    tracegen("train", *QUICK, f"out={out}", "model=gru", "seed=5", "trainer.max_epochs=1", "+trainer.precision=32")
    config = yaml.safe_load((tmp_path / out / "config.yaml").read_text())
    assert (config["seed"], config["model"]["width"], config["trainer"]["precision"]) == (5, 16, 32)
    tracegen("train", "--config-dir", out, "--config-name", "config")
    assert logged(tmp_path / out) == logged(tmp_path / out / "earlier/1")


def test_a_users_files_and_the_settings_of_earlier_epochs_are_kept(tracegen, tmp_path):
    run, mine = tmp_path / "run", {"config.yaml": "db: prod\n", "metrics.csv": "epoch,mine\n0,1\n"}
    run.mkdir()
    for name, text in mine.items():
        (run / name).write_text(text)
    assert "stays as it is" in tracegen("train", *QUICK, "trainer.max_epochs=1", "seed=7").err
    assert "settings differ" in tracegen("train", *QUICK, "trainer.max_epochs=2", "resume=true").err
    seeds = [
        yaml.safe_load((folder / "tracegen_config.yaml").read_text())["seed"] for folder in (run / "earlier/1", run)
    ]
    assert (seeds, {name: (run / name).read_text() for name in mine}) == ([7, 0], mine)


def test_loggers_and_callbacks_are_groups(tracegen, tmp_path):
    run = tmp_path / "run"
    tracegen("train", *QUICK, "trainer.max_epochs=2", "logger=tensorboard", "callbacks=every_epoch")
    assert any(b"val_loss" in path.read_bytes() for path in run.glob("tensorboard/events.*"))
    assert [read_checkpoint(run / f"epochs/{i}.ckpt")[0].epoch for i in range(len(logged(run)))] == [1, 2]
    words = ("callbacks=early_stopping", "+callbacks.early_stopping.min_delta=99", "logger=none")
    tracegen("train", *QUICK, *words)
    assert "stopped early" in tracegen("train", *QUICK, *words, "resume=true").err
    assert read_checkpoint(run / "last.ckpt")[0].epoch == 4
    assert "not logged" in tracegen("train", *QUICK, *words, "callbacks.early_stopping.monitor=val_los", status=2).err
    assert sorted(path.name for path in run.iterdir()) == ["config.yaml", "earlier", "last.ckpt", "model.ckpt"]


@pytest.mark.usefixtures("blank_figures")
def test_a_checkpoint_never_imports_the_architecture_that_it_names(tracegen, tmp_path):
    own_net(tmp_path)
    words = ("train", "--config-dir", "conf", "model=own", *QUICK, "resume=true")
    tracegen(*words, "trainer.max_epochs=1")
    assert "architecture=own_net.Net" in tracegen(*words, "trainer.max_epochs=2").out
    (tmp_path / "imported").unlink()
    del sys.modules["own_net"]
    for command in (("evaluate",), ("predict", next(tmp_path.glob("c/**/tensor_input.npz")))):
        assert "architecture=MODULE.CLASS" in tracegen(*command, "ckpt=run", status=2).err
    assert not (tmp_path / "imported").exists()
    assert "not own_net.Other" in tracegen("evaluate", "ckpt=run", "architecture=own_net.Other", status=2).err
    tracegen("evaluate", "ckpt=run", "architecture=own_net.Net")
    assert json.loads((tmp_path / "run/metrics.json").read_text())["model"]["architecture"] == "own_net.Net"
    tracegen("train", "--config-dir=conf", "model=own", *QUICK, "trainer.max_epochs=1", "folds=3")
    assert [row.keys() for row in logged(tmp_path / "run")] == [{"epoch", "learning_rate", "step", "train_loss"}]


@pytest.mark.slow
def test_a_sweep_of_several_processes_finds_the_users_configs(tmp_path):
    own_net(tmp_path)
    ddp = ("trainer=ddp", "trainer.accelerator=cpu", "trainer.devices=2", "trainer.max_epochs=2")
    words = ("-m", "--config-dir", "conf", "model=own,gru,transformer", *QUICK, *ddp)
    result = run_python(REPOSITORY / "train.py", *words, cwd=tmp_path, timeout=600)
    assert result.returncode == 0, result.stderr
    for job, name in enumerate(("own_net.Net", "gru", "transformer")):
        assert json.loads(torch.load(tmp_path / f"run/{job}/model.ckpt")["meta"])["architecture"]["name"] == name
        assert len(logged(tmp_path / f"run/{job}")) == 2


@pytest.fixture
def slurm(monkeypatch):
    """A Slurm job whose layout Lightning does not take."""
    monkeypatch.setenv("SLURM_NTASKS", "4")
    for name in ("SLURM_NTASKS_PER_NODE", "SLURM_JOB_NAME", "SLURM_NNODES"):
        monkeypatch.delenv(name, raising=False)


def test_one_process_in_slurm_needs_no_tasks_per_node(tracegen, slurm):
    assert "Model: run/model.ckpt" in tracegen("train", *QUICK, "trainer.max_epochs=1").out


@pytest.mark.parametrize(("per_node", "cause"), [(None, "--ntasks=4"), ("4", "does not fit the Slurm job")])
def test_several_processes_in_slurm_are_refused_with_a_remedy(tracegen, tmp_path, monkeypatch, slurm, per_node, cause):
    if per_node:
        for name, value in (("NTASKS_PER_NODE", per_node), ("PROCID", "0"), ("LOCALID", "0"), ("NODEID", "0")):
            monkeypatch.setenv(f"SLURM_{name}", value)
    message = tracegen("train", *QUICK, "trainer=ddp", "trainer.accelerator=cpu", "trainer.devices=2", status=2).err
    assert cause in message
    assert "srun --ntasks-per-node=N" in message
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize("layout", ["SLURM_NTASKS", "SLURM_NTASKS_PER_NODE"])
def test_every_slurm_task_logs_and_prints_its_own_run(tracegen, tmp_path, monkeypatch, slurm, layout):
    monkeypatch.setenv(layout, "4")
    monkeypatch.setenv("SLURM_PROCID", "1")
    monkeypatch.setattr(rank_zero_only, "rank", 1)  # as Lightning sets it on import
    assert "Model: run/model.ckpt" in tracegen("train", *QUICK, "trainer.max_epochs=1").out
    assert (tmp_path / "run/metrics.csv").exists()
