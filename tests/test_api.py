"""The names at the top of the package."""

import gzip
import json

import hydra
import lightning as L
import numpy as np
import pytest
from builders import code_blocks, kineto_events, planted_corpus, recording, run_python, write_profile
from torch.utils.data import DataLoader, Subset

import tracegen as api
from tracegen.corpus.layout import Location
from tracegen.corpus.store import store
from tracegen.traces.launches import COLUMNS

EVENTS = kineto_events([("gemm", 100, 30, "aten::mm"), ("=k", 140, 10, "aten::relu")])
QUICK = {"trainer": {"max_epochs": 1}, "fit": {"min_crops": 320}}


@pytest.fixture(scope="module")
def corpus(tmp_path_factory):
    root = tmp_path_factory.mktemp("corpus")
    planted_corpus(root, bins=512)
    return api.open_corpus(str(root))


def test_the_package_is_lazy(tmp_path):
    script = (
        "import sys, tracegen\n"
        "assert not {'torch', 'numpy', 'hydra'} & set(sys.modules)\n"
        "tracegen.open_corpus, tracegen.read_profile, tracegen.Workload\n"
        "assert 'torch' not in sys.modules"
    )
    result = run_python("-c", script, cwd=tmp_path)
    assert result.returncode == 0, result.stderr
    assert all(getattr(api, name).__doc__ for name in api.__all__)
    assert not hasattr(api, "predcit")


def test_the_examples_in_the_docs_run(tracegen, tmp_path, forked_workers):
    (tmp_path / "profile.json.gz").write_bytes(gzip.compress(json.dumps({"traceEvents": EVENTS}).encode()))
    tracegen("capture", "kernel=ops", "backend=estimate", "only=matmul_[gb]*/dt-fp16")
    names = {}
    for block in code_blocks("python.md", "python"):
        exec(block, names)
    assert names["result"].time_ns["matmul"] == 30_000
    assert names["vectors"].shape == (len(names["dataset"]), 64)
    assert (tmp_path / "runs/gru/curves.png").exists()
    for name in ("result", "recording", "corpus", "dataset", "model", "scores", "first"):
        assert len(repr(names[name])) < 300, name
    assert len(repr(names["model"].meta)) < 300


def test_several_profiles_give_one_frame(tmp_path):
    paths = [str(write_profile(tmp_path / f"{name}.json", EVENTS)) for name in "ab"]
    assert list(api.predict(paths[0]).to_frame()) == list(COLUMNS) and COLUMNS[-4:-2] == ("step", "phase")
    for results in (api.predict(paths), api.predict(*paths), api.predict(tmp_path)):
        rows = results.to_frame()[["file", "name", "l1"]].values.tolist()
        assert rows == [[path, *own] for path in paths for own in (["gemm", "matmul"], ["=k", "activation"])]
    with pytest.raises(api.InputError, match="nowhere"):
        api.predict([paths[0], "nowhere"])


@pytest.mark.parametrize("workers", [{}, {"num_workers": 1, "multiprocessing_context": "spawn"}])
def test_a_data_loader_batches_a_part_as_it_is(corpus, workers):
    dataset = corpus.dataset("train")
    batch = next(iter(DataLoader(dataset, batch_size=8, **workers)))
    assert (batch["values"].shape, batch["l2"].shape) == ((8, 24, 512), (8, 512))
    assert batch["trace_l2"].tolist() == [entry.label.l2 for entry in corpus.split.parts["train"][:8]]
    stored = np.load(dataset.entries[3].location.tensor)["data"]
    assert batch["values"][3].numpy() == pytest.approx(stored)
    assert ((batch["weight"] > 0) == (batch["l1"] >= 0)).all()


def test_traces_of_launches_are_padded_and_missing_is_marked(tmp_path):
    shape = [8, 1, 1, 128, 1, 1, np.nan, 0, 50]
    for n in (1, 3):
        spans = [(10 * i, 10 * i + 5) for i in range(n)]
        store(Location(tmp_path, "m", f"v{n}"), recording(spans, ["aten::mm"] * n, shape=[shape] * n))
    dataset = api.open_corpus(tmp_path).dataset(steps="launches")
    batch = next(iter(DataLoader(dataset, batch_size=2)))
    assert (batch["l1"].tolist(), batch["weight"].tolist()) == ([[0, -1, -1], [0, 0, 0]], [[5, 0, 0], [5, 5, 5]])
    assert (~batch["present"][1, :, 0]).nonzero().tolist() == [[7]]
    assert not (tmp_path / "splits").exists()
    with pytest.raises(api.InputError, match="choose from train, val, test, all"):
        api.open_corpus(tmp_path).dataset("validation")


def test_training_takes_a_class_and_callbacks_inside_a_users_hydra_program(corpus, tmp_path):
    class Local(api.Windowed):
        def __init__(self, inputs, width):
            super().__init__(width, reach=0)

        def encode(self, x, mask):
            return x[..., : self.width]

    class Watch(L.Callback):
        def on_train_epoch_end(self, trainer, learner):
            self.seen = set(trainer.callback_metrics)

    watch = Watch()
    with hydra.initialize_config_dir(str(tmp_path), version_base="1.3"):
        model = api.train(corpus, tmp_path / "r", model={"_target_": Local, "width": 5}, callbacks=[watch], **QUICK)
        assert hydra.compose(overrides=["+a=1"]).a == 1
    assert {"train_loss", "val_loss"} <= watch.seen
    dataset = corpus.dataset("val")
    assert model.embed(Subset(dataset, [2, 0])) == pytest.approx(model.embed(dataset)[[2, 0]], abs=1e-5)
    before = set((tmp_path / "r").iterdir())
    assert api.evaluate(str(tmp_path / "r"), architecture=Local).metrics == api.evaluate(model, corpus).metrics
    assert set((tmp_path / "r").iterdir()) == before


def test_python_and_the_command_train_the_same_model(tracegen, corpus):
    model = api.train(
        corpus,
        "a",
        experiment="l1_classifier",
        seed=np.int64(3),
        model={"width": 8, "dilations": ()},
        logger=False,
        **QUICK,
    )
    words = ("experiment=l1_classifier", "seed=3", "model.width=8", "trainer.max_epochs=1", "fit.min_crops=320")
    tracegen("train", f"root={corpus.root}", "out=b", *words)
    assert model.meta == api.Model.load("b/model.ckpt").meta
    with pytest.raises(api.InputError, match=r"did you mean trainer\.max_epochs"):
        api.train(corpus, max_epochs=1)
    with pytest.raises(api.InputError, match="Callback objects"):
        api.train(corpus, callbacks=[L.Callback])
    with pytest.raises(api.InputError, match=r"corpus\.dataset"):
        model.embed(corpus)
