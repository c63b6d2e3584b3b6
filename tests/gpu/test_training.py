import json

import pytest
from builders import planted_corpus

pytestmark = [pytest.mark.gpu, pytest.mark.holds_gpu]


def test_a_model_trains_on_the_gpu_and_scores_on_the_cpu(tracegen, tmp_path):
    planted_corpus(tmp_path / "c")
    tracegen("train", "root=c", "out=run", "trainer=gpu", "trainer.max_epochs=2")
    tracegen("evaluate", "ckpt=run")
    assert json.loads((tmp_path / "run/metrics.json").read_text())["trace"]["l2"]["accuracy"] == 1
