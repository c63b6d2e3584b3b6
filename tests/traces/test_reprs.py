"""Results print as one short line that says what they hold, however large they are."""

import json

import numpy as np
import pytest
from builders import planted_corpus, recording

from tracegen.benchmark.intervals import resampled
from tracegen.benchmark.measures import Guess, Tally, accuracy
from tracegen.benchmark.run import BenchmarkSettings, benchmark
from tracegen.corpus.index import read_index
from tracegen.evaluation.confusion import Confusion
from tracegen.readers.profile import read_profile
from tracegen.traces.launches import Launches
from tracegen.traces.steps import make_steps
from tracegen.training.settings import TrainSettings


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
    results = [
        r, r.transfers, r.samples, r.spans, steps, Launches.unlabelled(r, []), Guess.throughout(0, 1, len(r)),
        Confusion.of(steps.l2, steps.l2, 73),
    ]  # fmt: skip
    assert [type(result) for result in results if not is_short(result)] == []
    assert f"{len(r):,} launches" in repr(r)


def test_the_figures_in_them():
    made = recording([(0, 10), (10, 20)], ["aten::mm", None], source="simulated")
    assert "simulated" in repr(made)
    assert repr(make_steps(made, "launch", "launches")) == "<Steps: 10 channels x 2 steps, 1 labelled>"
    confusion = Confusion.of(np.array([0, 0, 1, 1]), np.array([0, 0, 1, 0]), 3)
    assert repr(confusion) == "<Confusion: 3 classes, 4 items, accuracy 0.750, macro-F1 0.733>"
    assert repr(Confusion(np.zeros((2, 2), np.int64))) == "<Confusion: 2 classes, 0 items>"


def test_the_benchmarks_results(tmp_path):
    planted_corpus(tmp_path, bins=4)
    result = benchmark(read_index(tmp_path), BenchmarkSettings(models=("majority",), folds=1), TrainSettings())
    assert "majority on 20 measured traces" in repr(result)
    assert json.loads(json.dumps(result)) == result
    tally = Tally(np.ones((50, 3, 12)), accuracy)
    scores = resampled({"ours": [{"accuracy": tally}]}, ["group"] * 50, np.ones(50, bool))
    assert all(map(is_short, (result, tally, scores)))
