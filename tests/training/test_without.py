import json
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from builders import kineto_events, planted_corpus, write_profile

import tracegen as api
from tracegen.api.composing import invocation_from
from tracegen.api.training_data import training_settings
from tracegen.traces.channels import channel_names
from tracegen.training.ablation import channels_matching

pytestmark = pytest.mark.usefixtures("blank_figures")
TINY = ("trainer.max_epochs=1", "fit.min_crops=160", "model.width=8")
NAMES = channel_names("counters")
SMS, FMA = "SMs Active [Throughput %]", "pipe: fma"
SASS = [name for name in NAMES if name.startswith("sass_")]
WITHOUT, LEFT_OUT = f"without=[sass_*,{SMS}]", (SMS, *SASS)


@pytest.fixture
def _two_corpora(tmp_path):
    """`a` and `b` differ in the channels `LEFT_OUT` alone."""
    rng, rows = np.random.default_rng(1), list(map(NAMES.index, LEFT_OUT))
    planted_corpus(tmp_path / "a", bins=16)
    for path in planted_corpus(tmp_path / "b", bins=16):
        arrays = dict(np.load(tmp_path / "b" / path, allow_pickle=True))
        arrays["data"][rows] *= rng.random((len(rows), 16), np.float32)
        np.savez(tmp_path / "b" / path, **arrays)


@pytest.mark.parametrize(
    ("value", "names"),
    [
        ("sass_*", SASS),
        (FMA, [FMA]),
        (SMS, [SMS]),
        (f"'{SMS}'", [SMS]),
        ("*[Throughput %]", [name for name in NAMES if name.endswith("%]")]),
        (f"[{SMS}]", [SMS]),
        (f"[{FMA}, {SMS}]", [FMA, SMS]),
        (f"""["{SMS}",'{FMA}',sass_*]""", [FMA, SMS, *SASS]),
        ("pipe: ?ma", [FMA, "pipe: tma"]),
        ("[]", []),
        ("null", []),
    ],
)
def test_names_and_globs_work_as_a_shell_passes_them(value, names):
    settings = training_settings(invocation_from("train", {}, [f"without={value}"], None, {}))
    assert list(channels_matching(settings.without, "counters")) == names


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["without=fma"], "'fma' in without= matches no channel"),
        (["without=[sass_*,launch: *]"], "'launch: *' in without= matches no channel"),
        (["without=[sass_*"], "matches no channel"),
        (["without=*"], "leaves no channel"),
        (["without=[pipe*,*l2,atom*,stall*,*_*,*%]]", "channels=counters"], "leaves no channel"),
    ],
)
def test_bad_patterns_are_refused_with_the_names(tracegen, tmp_path, words, message):
    planted_corpus(tmp_path / "a", bins=8)
    printed = tracegen("train", "root=a", *words, status=2).err
    assert message in printed and SMS in printed and not Path("runs").exists()


def test_names_with_commas_and_no_brackets_get_a_remedy(tracegen):
    assert "'without=[a,b]'" in tracegen("train", "without=sass_*,pipe*", status=2).err


@pytest.mark.usefixtures("_two_corpora")
@pytest.mark.parametrize("words", [(), ("folds=3",)])
def test_a_left_out_channel_changes_neither_training_nor_any_answer(tracegen, words):
    for root in "ab":
        assert (
            "Leaving out 8 channels" in tracegen("train", f"root={root}", f"out={root}_run", WITHOUT, *TINY, *words).err
        )
    first, second = api.load_model("a_run"), api.load_model("b_run")
    assert first.meta == second.meta and first.meta.without == LEFT_OUT
    torch.testing.assert_close(first.network.state_dict(), second.network.state_dict(), rtol=0, atol=0)
    ours, theirs = (api.evaluate(first, root, part="all") for root in "ab")
    assert not np.array_equal(ours.traces[0].values, theirs.traces[0].values, equal_nan=True)
    for one, other in zip(ours.predictions, theirs.predictions, strict=True):
        np.testing.assert_equal(vars(one.steps), vars(other.steps))
        np.testing.assert_equal(one.probabilities, other.probabilities)
    shares = dict(zip(NAMES, first.meta.familiarity.channel_shares, strict=True))
    assert tuple(name for name in NAMES if not shares[name]) == LEFT_OUT
    kept = ours.traces[0].values.copy()
    kept[0] = 0
    assert (
        first.predict([replace(ours.traces[0], values=kept)])[0].probabilities != ours.predictions[0].probabilities
    ).any()


@pytest.mark.usefixtures("_two_corpora")
def test_every_model_of_the_benchmark_loses_the_channels(tracegen, monkeypatch):
    from tracegen.benchmark import run

    given = []

    def watched(train, val, settings):
        given.extend([*train.traces, *val.traces])
        predict = run.BASELINES["majority"](train, val, settings)
        return lambda traces: given.extend(traces) or predict(traces)

    monkeypatch.setitem(run.BASELINES, "trees", watched)
    tracegen("benchmark", "root=a", "out=o", "models=[trees]", "folds=1", "leave_out=false", WITHOUT)
    lacking = np.all([np.isnan(trace.values).all(1) for trace in given], 0)
    assert tuple(np.array(NAMES)[lacking]) == LEFT_OUT
    assert json.loads(Path("o/benchmark.json").read_text())["model"]["without"] == list(LEFT_OUT)


def test_a_resume_needs_the_same_channels_however_they_are_written(tracegen, tmp_path):
    planted_corpus(tmp_path / "a", bins=8)
    assert api.train("a", "run", without=[SMS, "sass_*"], overrides=TINY).meta.without == LEFT_OUT
    again = ("train", "out=run", "resume=true", *TINY, "trainer.max_epochs=2")
    assert "was trained with without=" in tracegen(*again, status=2).err
    tracegen(*again, f"without=[{','.join(LEFT_OUT)}]")
    shutil.copy("run/config.yaml", "saved.yaml")
    tracegen("train", "--config-dir", ".", "--config-name", "saved", "resume=true", "trainer.max_epochs=3")
    last = api.load_model("run/last.ckpt").meta
    assert (last.epoch, last.without) == (3, LEFT_OUT)


def test_predict_does_not_miss_a_channel_that_the_model_left_out(tracegen):
    def profile(i, operator):
        return write_profile(Path(f"p{i}.json"), kineto_events([(f"k{i}", 0, 9 + i, operator)]))

    tracegen("import", *(profile(i, ("aten::mm", "aten::relu")[i % 2]) for i in range(8)), "root=c")
    tracegen("train", "root=c", "out=run", "experiment=launch_classifier", "without=[*registers*,*block*]", *TINY)
    tracegen("predict", profile(9, None), "ckpt=run", "out=o")
    summary = json.loads(Path("o/summary.json").read_text())
    missing = summary["missing_channels"]["launch"]
    assert missing and not any("registers" in name for name in missing) and not summary["model"]["too_few_channels"]
