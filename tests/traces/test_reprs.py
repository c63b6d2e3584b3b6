"""Results print as one short line that says what they hold, however large they are."""

import numpy as np
import pytest
from builders import recording

from tracegen.evaluation.confusion import Confusion
from tracegen.readers.profile import read_profile
from tracegen.traces.launches import Launches
from tracegen.traces.steps import make_steps


def is_short(result):
    return len(repr(result)) < 300 and "\n" not in repr(result) and type(result).__name__ in repr(result)


@pytest.mark.parametrize(
    "name",
    [
        "profiles/kineto/h100_bert_small.json.gz",
        "profiles/ncu/raw_page.csv",
        "public/nsys/a100_cnn_gpu_metrics.sqlite.gz",
    ],
)
def test_everything_made_from_a_real_profile(shared, name):
    r = read_profile(shared / name)
    steps = make_steps(r, "launch", "launches")
    results = [r, steps, Launches.unlabelled(r), Confusion.of(steps.l2, steps.l2, 73)]
    assert [type(result) for result in results if not is_short(result)] == []
    assert f"{len(r):,} launches" in repr(r)


def test_the_figures_in_them():
    made = recording([(0, 10), (10, 20)], ["aten::mm", None], source="simulated")
    assert "simulated" in repr(made)
    assert repr(make_steps(made, "launch", "launches")) == "<Steps: 10 channels x 2 steps, 1 labelled>"
    confusion = Confusion.of(np.array([0, 0, 1, 1]), np.array([0, 0, 1, 0]), 3)
    assert repr(confusion) == "<Confusion: 3 classes, 4 items, accuracy 0.750, macro-F1 0.733>"
    assert repr(Confusion(np.zeros((2, 2), np.int64))) == "<Confusion: 2 classes, 0 items>"
