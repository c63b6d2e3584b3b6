import contextlib
import json
import shutil
from pathlib import Path

import pytest
from builders import kineto_events, listed, write_ncu, write_profile

from tracegen.corpus.importing import ImportSettings, import_profile
from tracegen.corpus.index import Entry, read_index
from tracegen.networks.checkpoint import read_checkpoint
from tracegen.readers.profile import read_profile
from tracegen.system.files import write_json
from tracegen.traces.channels import channel_names
from tracegen.traces.formulas import METRICS, THROUGHPUT

pytestmark = pytest.mark.usefixtures("blank_figures")

QUICK = ("out=run", "fit.min_crops=64", "fit.batch_size=64", "model.width=16", "trainer.max_epochs=1")
LEARNING = (*QUICK, "fit.min_crops=3200", "fit.learning_rate=0.02")


def add(root, path, **stated):
    import_profile(root, read_profile(path), path.stem, ImportSettings(**stated))


def counters_corpus(root, files=12):
    """Two classes that only `throughput: sm` tells apart. Names label every other pair of files."""
    for i in range(files):
        name, label, sm = (("gemm", "matmul", 90), ("relu_kernel", "activation", 10))[i % 2]
        launch = (f"{name}<{i}>", 1000 + i, {THROUGHPUT["sm"]: sm + i / 10, METRICS["l2_hit_pct"]: 50})
        add(root, write_ncu(Path(f"{i}.csv"), [launch]), **({"names": True} if i % 4 < 2 else {"label": label}))


@pytest.fixture(scope="module")
def _twelve_files(tmp_path_factory):
    with contextlib.chdir(folder := tmp_path_factory.mktemp("counters")):
        counters_corpus(Path("c"))
    return folder


@pytest.fixture
def twelve_files(_twelve_files, tmp_path):
    """A `counters_corpus` in `c`, beside the files that it was imported from."""
    shutil.copytree(_twelve_files, tmp_path, dirs_exist_ok=True)


def long_pytorch_profile(path, start=0):
    return write_profile(Path(path), kineto_events([("k", start + 10 * i, 5, "aten::mm") for i in range(600)]))


def test_one_pytorch_profile_leaves_a_corpus_of_counters_what_it_is(tracegen, tmp_path, twelve_files):
    add(Path("c"), long_pytorch_profile("p.json"))
    log = tracegen("train", "root=c", "folds=3", *LEARNING).err
    assert "channels=auto chose `counters+throughput`: of the 13 labelled groups, 12 have `counters`" in log
    assert "Leaving out 2 of the 14 traces" in log
    meta = read_checkpoint(tmp_path / "run/model.ckpt")[0]
    assert meta.channels == channel_names("counters") + channel_names("throughput")

    assert "operator or declared" in tracegen("evaluate", "ckpt=run", "root=c", "part=all").out
    metrics = json.loads((tmp_path / "run/metrics.json").read_text())
    assert (metrics["data"]["n_without_channels"], metrics["trace"]["l1"]["accuracy"]) == (2, 1)
    assert [scores["n"] for scores in metrics["bin"]["l1"]["by_origin"].values()] == [6 * 512, 6 * 512]
    assert "Scores by the origin of the labels" in (tmp_path / "run/report.html").read_text()

    only_throughput = write_ncu(tmp_path / "q.csv", [("k", 1000, {THROUGHPUT["sm"]: 90})])
    tracegen("predict", only_throughput, "ckpt=run", "out=p")
    assert ",matmul," in (tmp_path / "p/launches.csv").read_text()
    assert "has none of the" in tracegen("predict", "p.json", "ckpt=run", status=2).err


def test_a_few_files_of_counters_among_profiles_give_launch_shapes(tracegen):
    counters_corpus(Path("c"), 2)
    for i in range(3):
        add(Path("c"), write_profile(Path(f"p{i}.json"), kineto_events([(f"k{i}", i, 5, "aten::mm")])))
    log = tracegen("benchmark", "root=c", "models=[majority]", "out=b").err
    assert "chose `launch`: hardware counters are in 2 of the 5 labelled groups" in log


def test_the_benchmark_scores_name_labels_apart(tracegen, tmp_path, twelve_files):
    add(Path("c"), long_pytorch_profile("p.json"))
    tracegen("benchmark", "root=c", "models=[majority,logistic]", "folds=3", "channels=throughput", "out=b")
    result = json.loads((tmp_path / "b/benchmark.json").read_text())
    assert (result["data"]["n_traces"], result["data"]["n_without_channels"]) == (12, 2)
    for name in ("name labels", "operator or declared labels"):
        assert result["slices"][name]["n_traces"] == 6
        assert result["slices"][name]["models"]["logistic"]["step.l1.accuracy"]["value"] == 1


@pytest.mark.parametrize("channels", ["launch+throughput", "[launch,throughput]"])
def test_launches_with_several_sets_train_without_loading_the_test_part(tracegen, monkeypatch, channels, twelve_files):
    load, loaded = Entry.load, set()
    monkeypatch.setattr(Entry, "load", lambda self, *how: loaded.add(self.path) or load(self, *how))
    tracegen("train", "root=c", "steps=launches", f"channels={channels}", *LEARNING, "fit.min_crops=3200")
    meta = read_checkpoint(Path("run/model.ckpt"))[0]
    assert (meta.channel_set, meta.validation["l1_macro_f1"]) == ("throughput+launch", 1)
    assert loaded == {*listed(Path("c"), "train"), *listed(Path("c"), "val")}


def test_channels_that_no_trace_has_are_refused(tracegen):
    for i, label in enumerate(["conv", "loss"] * 3):
        add(Path("c"), write_ncu(Path(f"{i}.csv"), [(f"k{i}", 1 + i, {})]), label=label)
    assert "has only `launch` channels" in tracegen("train", "root=c", "channels=throughput", status=2).err


def test_folds_train_on_a_default_corpus_that_is_too_small_to_split(tracegen, tmp_path):
    counters_corpus(Path("data/captured"), 2)
    assert "too few groups" in tracegen("train", "folds=3", *QUICK, status=2).err
    counters_corpus(Path("data/captured"), 4)
    tracegen("train", "folds=3", *QUICK)
    meta = read_checkpoint(tmp_path / "run/model.ckpt")[0]
    assert (meta.source, len(meta.trained_on.traces)) == ("measured", 4)
    assert "4 measured traces" in tracegen("benchmark", "models=[majority]").out
    assert not (tmp_path / "data/estimated").exists()


def test_auto_leaves_no_part_empty_and_a_resumed_run_keeps_its_channels(tracegen, tmp_path, monkeypatch):
    counters_corpus(Path("c"), 4)
    add(Path("c"), long_pytorch_profile("p.json"))
    paths = [entry.path for entry in read_index(Path("c"))]
    for part, members in {"train": paths[:2], "test": paths[2:4], "val": paths[4:]}.items():
        write_json(tmp_path / f"c/splits/{part}.json", {"traces": [{"path": path} for path in members]})
    assert "chose `launch`: the val part has no labelled trace with" in tracegen("train", "root=c", *QUICK).err
    assert "folds=3" in tracegen("train", "root=c", "channels=throughput", status=2).err
    monkeypatch.setattr("tracegen.training.fitting.choose_channels", lambda *_: "throughput")
    tracegen("train", "root=c", *QUICK, "resume=true", "trainer.max_epochs=2")
    assert read_checkpoint(tmp_path / "run/last.ckpt")[0].channel_set == "launch"


def test_training_traces_are_still_known_after_their_group_changes(tracegen, tmp_path, twelve_files):
    assert "of the training labels come from names" in tracegen("train", "root=c", *QUICK).out
    trained = len(listed(Path("c"), "train"))
    tracegen("import", *(f"{i}.csv" for i in range(12)), "root=c", "group=one job")
    tracegen("evaluate", "ckpt=run", "part=all")
    data = json.loads((tmp_path / "run/metrics.json").read_text())["data"]
    assert [data["n_trained_on"], data["n_sharing_a_training_group"]] == [trained, 12]
    assert "cannot split 1 group" in tracegen("evaluate", "ckpt=run", status=2).err
