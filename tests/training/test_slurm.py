"""Training inside a Slurm job whose layout Lightning does not take."""

import pytest
from builders import planted_corpus
from lightning.pytorch.utilities import rank_zero_only

QUICK = ("train", "root=c", "out=run", "fit.min_crops=1", "model.width=16", "trainer.max_epochs=1")


@pytest.fixture(autouse=True)
def _job(tmp_path, monkeypatch):
    planted_corpus(tmp_path / "c", classes=(1, 19), groups=3, bins=8)
    monkeypatch.setenv("SLURM_NTASKS", "4")
    for name in ("SLURM_NTASKS_PER_NODE", "SLURM_JOB_NAME", "SLURM_NNODES"):
        monkeypatch.delenv(name, raising=False)


def test_one_process_needs_no_tasks_per_node(tracegen):
    assert "Model: run/model.ckpt" in tracegen(*QUICK).out


@pytest.mark.parametrize(("per_node", "cause"), [(None, "--ntasks=4"), ("4", "does not fit the Slurm job")])
def test_several_processes_are_refused_with_a_remedy(tracegen, tmp_path, monkeypatch, per_node, cause):
    if per_node:
        for name, value in (("NTASKS_PER_NODE", per_node), ("PROCID", "0"), ("LOCALID", "0"), ("NODEID", "0")):
            monkeypatch.setenv(f"SLURM_{name}", value)
    message = tracegen(*QUICK, "trainer=ddp", "trainer.accelerator=cpu", "trainer.devices=2", status=2).err
    assert cause in message
    assert "srun --ntasks-per-node=N" in message
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize("layout", ["SLURM_NTASKS", "SLURM_NTASKS_PER_NODE"])
def test_every_task_logs_and_prints_its_own_run(tracegen, tmp_path, monkeypatch, layout):
    monkeypatch.setenv(layout, "4")
    monkeypatch.setenv("SLURM_PROCID", "1")
    monkeypatch.setattr(rank_zero_only, "rank", 1)  # as Lightning sets it on import
    assert "Model: run/model.ckpt" in tracegen(*QUICK).out
    assert (tmp_path / "run/metrics.csv").exists()
