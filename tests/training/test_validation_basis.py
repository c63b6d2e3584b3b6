"""What the validation scores of a run rest on, and the best epoch where a level has no score."""

import csv
import json

import pytest
import torch
from builders import planted_corpus
from lightning.pytorch.callbacks import EarlyStopping

from tracegen import InputError, evaluate, train
from tracegen.evaluation.validation import validation_levels
from tracegen.networks.checkpoint import read_checkpoint

QUICK = ("train", "root=c", "out=run", "model.width=8", "fit.min_crops=160", "trainer.max_epochs=2")


def stored(tmp_path):
    return read_checkpoint(tmp_path / "run/model.ckpt")[0]


def test_the_best_epoch_holds_what_evaluate_finds_on_the_validation_part(tracegen, tmp_path):
    planted_corpus(tmp_path / "c", bins=8)
    printed = tracegen(*QUICK)
    assert printed.err.count("Validation at L2 rests on 4 traces, 4 groups, 4 classes.") == 1
    assert "folds=" in printed.out
    found = evaluate(tmp_path / "run", tmp_path / "c", part="val").metrics["bin"]
    keys = ("n", "n_traces", "n_groups", "classes", "untested", "accuracy", "macro_f1", "macro_f1_low", "macro_f1_high")
    for level, scores in validation_levels(stored(tmp_path)).items():
        assert [scores[key] for key in keys] == [found[level][key] for key in keys]
        assert f"{scores['macro_f1']:.3f} ({scores['macro_f1_low']:.2f}-" in printed.out


@pytest.mark.parametrize(
    ("classes", "l1_only", "unscored", "judged"),
    [((1, 19), (1,), "l2", "l1"), ((1, 19), (1, 19), "l2", "l1"), ((0, 1), (), "l1", "l2")],
)
def test_a_level_without_a_score_has_no_figure_and_chooses_no_epoch(
    tracegen, tmp_path, classes, l1_only, unscored, judged
):
    planted_corpus(tmp_path / "c", classes, bins=8, l1_only=l1_only)
    printed = tracegen(*QUICK, f"fit.target={unscored}")
    scores = stored(tmp_path).validation
    assert not any(key.startswith((f"{unscored}_macro_f1", f"{unscored}_accuracy")) for key in scores)
    assert scores["score"] == pytest.approx(scores[f"{judged}_macro_f1"] - scores["loss"] / 100)
    assert f"({unscored.upper()})" not in printed.err and f"chosen by {judged.upper()} macro-F1" in printed.err
    assert f"No score for {unscored.upper()}: " in printed.out
    assert f"val_{unscored}_macro_f1" not in next(csv.reader((tmp_path / "run/metrics.csv").open()))
    with pytest.raises(InputError, match="monitor val_score"):
        train(tmp_path / "c", tmp_path / "run", callbacks=[EarlyStopping(f"val_{unscored}_macro_f1")])


def test_a_resume_does_not_have_to_beat_a_stored_score_of_one_class(tracegen, tmp_path):
    planted_corpus(tmp_path / "c", (1, 19), bins=8, l1_only=(1,))
    tracegen(*QUICK)
    checkpoint = torch.load("run/model.ckpt", weights_only=True)
    validation = {"score": 0.95, "loss": 5, "l1_macro_f1": 0, "l2_macro_f1": 1}
    meta = json.dumps(json.loads(checkpoint["meta"]) | {"validation": validation})
    torch.save(checkpoint | {"meta": meta}, "run/model.ckpt")
    assert "evaluate part=val" in tracegen(*QUICK, "resume=true").out
    assert "the best so far" in tracegen(*QUICK, "resume=true", "trainer.max_epochs=3").err


def test_cross_validation_gives_no_score_for_one_class(tracegen, tmp_path):
    planted_corpus(tmp_path / "c", (1, 19), groups=3, bins=8, l1_only=(1,))
    printed = tracegen(*QUICK, "trainer.max_epochs=1", "folds=3").out
    coarse, fine = validation_levels(stored(tmp_path)).values()
    assert (coarse["n_groups"], fine["n_groups"]) == (6, 3)
    assert "macro_f1_low" in coarse and not fine.keys() & {"macro_f1", "accuracy", "sure_accuracy"}
    assert "No score for L2: the truth has only the class" in printed and "folds=" not in printed
