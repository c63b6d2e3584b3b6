"""A seeded training gives the same losses as ever. A refactor keeps them; only a change to training may renew them."""

import csv
import shutil

import pytest
from builders import REPOSITORY, planted_corpus

RUNS = {
    "experiment=l2_classifier": [6.561754, 3.596068, 6.429135, 3.528395],
    "experiment=launch_classifier": [4.749699, 5.843699, 3.981409, 5.551454],
}


@pytest.mark.parametrize("experiment", RUNS)
def test_the_losses_of_two_epochs(tracegen, tmp_path, experiment, groups_as_stored):
    if "launch" in experiment:
        shutil.copytree(REPOSITORY / "tests/stored/v2/corpus", tmp_path / "c")
    else:
        planted_corpus(tmp_path / "c", bins=16)
    tracegen("train", experiment, "root=c", "out=r", "model.width=8", "fit.min_crops=640", "trainer.max_epochs=2")
    rows = csv.DictReader((tmp_path / "r/metrics.csv").read_text().splitlines())
    losses = [float(row[key]) for row in rows for key in ("train_loss", "val_loss")]
    assert losses == pytest.approx(RUNS[experiment], rel=1e-4)
