"""The scripts in examples/ run as their first lines say."""

import runpy
import sys

import pytest
from builders import REPOSITORY, kineto_events, planted_corpus, write_profile

RUNS = {
    "01_label_a_profile.py": ("a.json", "attention            0.020 ms"),
    "02_compare_profiles.py": ("a.json b.json", "b has no steps."),
    "03_train_and_evaluate.py": (
        "c trainer.max_epochs=1 fit.min_crops=160",
        "measured traces (val), macro-F1 per bin:",
    ),
    "04_your_own_training_loop.py": ("c", "L1 accuracy on 4 measured validation traces: 1.000"),
}


@pytest.mark.parametrize("script", sorted((REPOSITORY / "examples").glob("*.py")), ids=lambda path: path.name)
def test_an_example_prints_its_answer(script, tmp_path, monkeypatch, capsys):
    words, answer = RUNS[script.name]
    monkeypatch.chdir(tmp_path)
    for name, duration in (("a", 30), ("b", 60)):
        events = kineto_events([("gemm", 100, duration, "aten::mm"), ("my_attn_v2", 200, 20, None)])
        write_profile(tmp_path / f"{name}.json", events)
    planted_corpus(tmp_path / "c", bins=8)
    monkeypatch.setattr(sys, "argv", [str(script), *words.split()])
    runpy.run_path(str(script), run_name="__main__")
    assert answer in capsys.readouterr().out
