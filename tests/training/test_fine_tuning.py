import json
import shutil
import sys
from pathlib import Path

import msgspec
import numpy as np
import pytest
import torch
from builders import REPOSITORY, documented_files, kineto_events, listed, planted_corpus, write_profile

import tracegen as api
from tracegen.api import parent as parents
from tracegen.evaluation.seen import trace_digests
from tracegen.labels.taxonomy import L2, PARENT
from tracegen.networks.checkpoint import write_model
from tracegen.networks.model import Model

pytestmark = pytest.mark.usefixtures("blank_figures")
TINY = ("trainer.max_epochs=1", "fit.min_crops=160")
LEARNING = ("trainer.max_epochs=2", "fit.min_crops=1600", "fit.batch_size=64", "fit.learning_rate=0.02")
STORED = REPOSITORY / "tests/stored"
OLD, NEW = (1, 19), (35, 57)


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    """`old` has the groups L1_P0 to L1_P9, which `parent` was trained on. `wide` has those and 14 more."""
    home = tmp_path_factory.mktemp("fine_tuning")
    planted_corpus(home / "old", OLD, bins=8)
    planted_corpus(home / "wide", OLD + NEW, groups=6, bins=8)
    shutil.copytree(home / "wide", home / "new")
    for number in range(12):
        shutil.rmtree(home / f"new/kernels/kernelbench/_out/L1_P{number}")
    api.train(home / "old", home / "parent", without="sass_*", overrides=[*LEARNING, "model=gru", "model.width=16"])
    return home


@pytest.fixture
def here(home, tmp_path, monkeypatch):
    shutil.copytree(home, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    return tmp_path


def same_weights(one, other):
    ours, theirs = one.network.state_dict(), other.network.state_dict()
    return all(torch.equal(ours[name], theirs[name]) for name in ours)


def seen_by(root, parts=("train", "val")):
    return {path for part in parts for path in listed(root, part)}


def write_split(root, **parts):
    (root / "splits").mkdir(exist_ok=True)
    for part, paths in parts.items():
        (root / f"splits/{part}.json").write_text(json.dumps({"traces": [{"path": path} for path in sorted(paths)]}))


def paths_in(root):
    return sorted(path.relative_to(root).as_posix() for path in root.rglob("tensor_input.npz"))


def import_programs(tracegen, count):
    def profile(i):
        launches = [(f"k{i}", 0, 900 + i, ("aten::mm", "aten::relu")[i % 2]), (f"t{i}", 1000, 5, "aten::softmax")]
        return write_profile(Path(f"p{i}.json"), kineto_events(launches))

    tracegen("import", *map(profile, range(count)), "root=c")


def test_a_child_learns_new_classes_and_keeps_what_its_parent_had(tracegen, here):
    printed = tracegen("train", "init=parent", "root=new", "out=child", *LEARNING).err
    parent, child = api.load_model("parent"), api.load_model("child")
    for name in ("architecture", "scaling", "steps", "channel_set", "without"):
        assert getattr(child.meta, name) == getattr(parent.meta, name)
    assert "Before fine-tuning" in printed and child.meta.epoch and child.meta.calibration != parent.meta.calibration
    before, after = (api.evaluate(model, "new").metrics["bin"]["l2"] for model in (parent, child))
    assert (before["accuracy"], after["accuracy"]) == (0, 1)
    assert set(before["untrained"]) == {L2[label] for label in NEW} and not after["untrained"]
    assert tuple(np.flatnonzero(child.meta.trace_counts["l2"])) == OLD + NEW
    assert all(
        theirs in ours for ours, theirs in zip(*(m.meta.familiarity.places for m in (child, parent)), strict=True)
    )
    assert sum(map(len, child.meta.familiarity.places)) > sum(map(len, parent.meta.familiarity.places))
    assert str(here) not in torch.load("child/model.ckpt")["meta"]


def test_training_starts_at_the_parents_weights_and_leaves_the_object_alone(here):
    parent = api.load_model("parent")
    api.train("new", "child", init=parent, overrides=TINY, fit={"learning_rate": 1e-6})
    last = api.load_model("child/last.ckpt")
    torch.testing.assert_close(last.network.state_dict(), parent.network.state_dict(), atol=1e-5, rtol=0)
    assert not same_weights(last, parent) and same_weights(parent, api.load_model("parent"))


@pytest.mark.parametrize("words", [(), ("folds=3",)])
def test_a_parent_that_validates_better_is_kept(tracegen, here, words):
    planted_corpus(here / "more", OLD, groups=12, bins=8)
    harmful = ("fit.learning_rate=30", "fit.weight_decay=0.6")
    printed = tracegen("train", "init=parent", "root=more", "out=child", *TINY, *harmful, *words).err
    parent, child = api.load_model("parent"), api.load_model("child")
    assert "weights are kept" in printed and same_weights(parent, child) and child.meta.epoch == 0
    assert child.meta.step_counts == parent.meta.step_counts and child.meta.calibration != parent.meta.calibration
    if not words:
        assert api.evaluate(child, part="val", out="report").metrics["bin"]["l2"]["macro_f1"] == pytest.approx(
            child.meta.validation["l2_macro_f1"]
        )


def test_no_generation_is_tested_on_what_an_ancestor_saw(tracegen, here):
    tracegen("train", "init=parent", "root=new", "out=child", *TINY)
    planted_corpus(here / "third", OLD + NEW, groups=12, bins=8)
    fresh = sorted(set(paths_in(here / "third")) - set(paths_in(here / "wide")))
    write_split(here / "third", train=fresh[::2], val=fresh[1::2], test=paths_in(here / "wide"))
    tracegen("train", "init=child", "root=third", "out=grandchild", *TINY)
    result, seen = api.evaluate("grandchild"), seen_by(here / "old") | seen_by(here / "new")
    assert {entry.path for entry in result.entries} == set(paths_in(here / "wide")) - seen
    data = result.metrics["data"]
    assert not data["leaks"] and data["n_left_out_seen_in_training"] + data["n_left_out_seen_in_validation"] == len(
        seen
    )
    assert api.evaluate("grandchild", "old", part="train").metrics["data"]["leaks"]


def test_validation_leaves_out_what_the_parent_was_trained_on(tracegen, here):
    trained, fresh = listed(here / "old", "train"), paths_in(here / "new")
    write_split(here / "wide", train=fresh[::3], val=[*fresh[1::3], *trained], test=fresh[2::3])
    rest = set(paths_in(here / "wide")) - {*fresh, *trained}
    write_split(here / "wide", train=[*fresh[::3], *rest])
    assert "Leaving out 6 val traces" in tracegen("train", "init=parent", "root=wide", "out=child", *TINY).err
    meta = api.load_model("child").meta
    assert set(meta.validated_on.traces) == trace_digests(fresh[1::3]) and not meta.validation_leaks
    assert meta.validation["l1_traces"] == len(api.evaluate("child", part="val").entries) == 4
    write_split(here / "wide", val=trained, test=[*fresh[1::3], *fresh[2::3]])
    assert "folds=3" in tracegen("train", "init=parent", "root=wide", *TINY, status=2).err


def test_folds_score_only_what_the_parent_never_saw(tracegen, here):
    tracegen("train", "init=parent", "root=wide", "out=child", "folds=3", *TINY)
    meta = api.load_model("child").meta
    assert (meta.validation["l1_traces"], len(meta.trained_on.traces)) == (24 - len(seen_by(here / "old")), 24)
    assert (
        "2 groups that the model of init= never saw"
        in tracegen("train", "init=parent", "root=old", "folds=3", status=2).err
    )


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["model=dilated"], "model=dilated contradicts"),
        (["model=gru", "model.width=8"], "model.width=8 contradicts"),
        (["experiment=launch_classifier"], "steps=launches contradicts"),
        (["channels=throughput"], "channels=throughput contradicts"),
        (["without=pipe*"], "contradicts"),
        (["without=null"], "without=[] contradicts"),
        (["out=parent"], "give another out="),
        (["init=absent"], "absent: no such checkpoint"),
        (["init=shipped"], "which no trace of new has"),
        (["init=null", "architecture=a.B"], "to choose a network, give model="),
    ],
)
def test_what_does_not_fit_the_parent_is_refused_and_nothing_is_moved(tracegen, here, words, message):
    before = sorted(here.rglob("*"))
    assert message in tracegen("train", "init=parent", "root=new", *words, status=2).err
    assert sorted(here.rglob("*")) == before


def test_the_benchmark_takes_no_parent(tracegen, here):
    assert "predictions=FILE" in tracegen("benchmark", "init=parent", "root=new", status=2).err


def test_a_stopped_run_resumes_to_the_same_model_and_its_config_repeats_it(tracegen, here):
    words = ("root=new", *LEARNING, "fit.min_crops=320")
    tracegen("train", "init=parent", "out=whole", *words)
    tracegen("train", "init=parent", "out=cut", *words, "+trainer.max_steps=7")
    assert "repeat its init=" in tracegen("train", "out=cut", "resume=true", *words, status=2).err
    assert (
        "was trained with init="
        in tracegen("train", "init=whole/last.ckpt", "out=cut", "resume=true", *words, status=2).err
    )
    tracegen("train", "init=parent", "out=cut", "resume=true", *words)
    tracegen("train", "--config-dir", "whole", "--config-name", "config", "out=again")
    whole = api.load_model("whole/last.ckpt")
    for run in ("cut", "again"):
        assert same_weights(api.load_model(f"{run}/last.ckpt"), whole)
        assert api.load_model(run).meta == api.load_model("whole").meta


def test_a_run_from_a_model_without_a_file_is_not_repeated_without_it(tracegen, here):
    loaded = api.load_model("parent")
    api.train("new", "child", init=Model(loaded.meta, loaded.network), overrides=TINY)
    assert "init" in tracegen("train", "--config-dir", "child", "--config-name", "config", "out=again", status=2).err


def test_shipped_brings_the_settings_of_launches_and_stays_unsure_on_amd(tracegen):
    import_programs(tracegen, 8)
    tracegen("train", "init=shipped", "root=c", "out=child", *TINY, "fit.swap=0")
    config, meta = Path("child/config.yaml").read_text(), api.load_model("child").meta
    for line in ("init: shipped", "steps: launches", "target: l1", "batch_size: 32", "swap: 0\n", "members: 4"):
        assert line in config
    shipped = api.load_model(REPOSITORY / "models/launch.ckpt").meta
    assert meta.vendor_scores["l1_accuracy_vendor_AMD"] == shipped.validation["l1_accuracy_vendor_AMD"]
    assert set(meta.ancestors[0].trained_on.profiles) == set(shipped.trained_on.profiles) != set()


def test_shipped_takes_the_model_of_counters_for_a_corpus_of_counters(tracegen, here, monkeypatch):
    (here / "models").mkdir()
    shutil.copy(REPOSITORY / "models/launch.ckpt", "models")
    shutil.copy("parent/model.ckpt", "models/counters.ckpt")
    monkeypatch.setattr(parents, "bundled", lambda name: here / name)
    import_programs(tracegen, 8)
    chosen = [api.train(root, init="shipped", overrides=TINY).meta.channel_set for root in ("new", "c")]
    assert chosen == ["counters", "launch"]


def test_too_few_programs_to_split_get_a_remedy_that_works(tracegen):
    import_programs(tracegen, 2)
    assert "import more profiles" in tracegen("train", "init=shipped", "root=c", status=2).err
    for number, operator in enumerate(("aten::conv2d", "aten::layer_norm", "aten::sum")):
        tracegen("import", write_profile(Path(f"{number}.json"), kineto_events([(operator, 0, 9, operator)])), "root=d")
    remedy = tracegen("train", "init=shipped", "root=d", status=2).err.split("`")[-2].split()
    tracegen(*remedy[1:], "out=child", *TINY)
    assert api.load_model("child").meta.ancestors


def test_a_simulated_parent_never_learns_from_measured_traces(tracegen, here):
    parent = api.load_model("parent")
    write_model(here / "simulated.ckpt", msgspec.structs.replace(parent.meta, source="simulated"), parent.network)
    assert "never mixed" in tracegen("train", "init=simulated.ckpt", "root=new", status=2).err


@pytest.mark.parametrize("name", ["v1/counters.ckpt", "v1/launch.ckpt", "v2/run/model.ckpt", "v2/transformer.ckpt"])
def test_parents_of_earlier_versions_work_and_leave_no_name_in_the_child(tracegen, here, name):
    content = torch.load(STORED / name)
    torch.save(content | {"meta": content["meta"].replace('"simulated"', '"measured"')}, "old.ckpt")
    parent = api.load_model("old.ckpt")
    if parent.meta.channel_set == "launch":
        import_programs(tracegen, 8)
    words = ("init=old.ckpt", "root=c" if parent.meta.channel_set == "launch" else "root=new", "out=child")
    tracegen("train", *words, *TINY)
    tracegen("train", *words, *TINY, "resume=true", "trainer.max_epochs=2")
    child = api.load_model("child")
    assert child.meta.scaling == parent.meta.scaling and api.evaluate(child).entries
    remembered = child.meta.ancestors[0].trained_on
    assert set(remembered.traces) == trace_digests(parent.meta.trained_on.traces)
    assert all(digest.startswith("hidden-") for digest in (*remembered.traces, *remembered.groups))


def test_an_old_parents_validation_traces_are_found_in_the_split_or_it_is_refused(tracegen, here):
    content = torch.load("parent/model.ckpt")
    meta = json.loads(content["meta"])
    del meta["trained_on"], meta["validated_on"], meta["ancestors"]
    trained, validated = (listed(here / "old", part) for part in ("train", "val"))
    meta |= {"format_version": 2, "corpus": str(here / "old"), "training_traces": trained, "training_groups": []}
    torch.save(content | {"meta": json.dumps(meta)}, "old.ckpt")
    fresh = paths_in(here / "new")
    write_split(here / "wide", train=fresh[::2], val=fresh[1::2], test=set(paths_in(here / "wide")) - set(fresh))
    words = ("train", "init=old.ckpt", "root=wide", *TINY)
    tracegen(*words, "out=child")
    shutil.rmtree(here / "old")
    assert set(api.load_model("child").meta.ancestors[0].validated_on.traces) == trace_digests(validated)
    assert "validation traces are unknown" in tracegen(*words, status=2).err


def test_your_own_architecture_has_to_be_named_again(tracegen, here, monkeypatch):
    documented_files("training.md", here)
    tracegen("train", "--config-dir", "conf", "model=mine", "model.width=8", "root=old", "out=own", *TINY)
    model = api.load_model("own", "my_net.MyNet")
    renamed = type(model.meta.architecture)("elsewhere.MyNet", model.meta.architecture.settings)
    write_model(here / "own.ckpt", msgspec.structs.replace(model.meta, architecture=renamed), model.network)
    (here / "elsewhere.py").write_text("")
    words = ("train", "init=own.ckpt", "root=new", *TINY)
    assert "architecture=MODULE.CLASS" in tracegen(*words, status=2).err
    tracegen(*words, "architecture=my_net.MyNet", "out=a")
    tracegen(*words, "--config-dir", "conf", "model=mine", "out=b")
    tracegen("train", "--config-dir", "a", "--config-name", "config", "out=c")
    child = api.train("new", init="own.ckpt", architecture=model.meta.architecture.encoder, overrides=TINY)
    assert all(same_weights(child, api.load_model(run, "my_net.MyNet")) for run in "abc")
    assert "elsewhere" not in sys.modules and "elsewhere" not in Path("a/config.yaml").read_text()
    monkeypatch.delitem(sys.modules, "my_net")


def test_a_kept_parent_names_the_new_classes_that_it_has_not_learnt(tracegen, here, monkeypatch):
    monkeypatch.setattr("tracegen.training.module.epoch_score", lambda scores, target: 0.5)
    printed = " ".join(tracegen("train", "root=new", "init=parent", "out=run", *TINY).err.split())
    new = ", ".join(api.L1[PARENT[label]] for label in NEW)
    assert f"They have not learnt {new}; add training traces, or let L1 decide" in printed
    assert Model.load("run").meta.epoch == 0
