from pathlib import Path

import pytest
import torch
from forked import fork_workers

from tracegen.corpus.layout import find_traces
from tracegen.labels.taxonomy import label_named
from tracegen.simulation.estimate import estimate
from tracegen.traces.labelling import CODE_L2, launch_labels
from tracegen.workloads.base import Program, Skip, Workload


def gigabytes(n):
    return torch.empty(n, 250_000_000, device="meta")


def of(function, *inputs, declared=None):
    return estimate(Workload("test", "", "test", lambda device: Program(lambda: function(*inputs)), declared))


def test_a_problem_that_does_not_fit_is_skipped(tracegen, tmp_path, monkeypatch):
    fork_workers(monkeypatch)
    source = Path(__file__).parents[1] / "faults/too_large.py"
    printed = tracegen("capture", "kernel=kernelbench", f"source={source}", "backend=estimate", "root=c")
    assert "does not fit the simulated GPU" in printed.out + printed.err
    assert "640 GB" in printed.out + printed.err
    assert not find_traces(tmp_path / "c")


@pytest.mark.parametrize(
    ("function", "inputs"),
    [
        (torch.relu, [gigabytes(50)]),
        (lambda x: x.expand(100, -1).relu().sum(), [gigabytes(1)]),
        (lambda *weights: [w.sum() for w in weights], [gigabytes(30) for _ in range(3)]),
    ],
)
def test_results_and_all_weights_count(function, inputs):
    with pytest.raises(Skip, match="does not fit"):
        of(function, *inputs)


@pytest.mark.parametrize(
    ("function", "size"),
    [(torch.relu_, 80), (lambda x: x.t().expand(9, -1, -1).sum(), 80), (lambda x: x.relu().exp().sin().cos(), 25)],
)
def test_views_and_freed_results_take_no_room(function, size):
    assert len(of(function, gigabytes(size)))


def test_a_workload_declares_its_class_in_any_letter_case():
    codes = launch_labels(of(torch.relu, gigabytes(1), declared="Loss_MSE"), declared_wins=True)[0]
    assert set(CODE_L2[codes]) == {label_named("loss_mse").l2}
