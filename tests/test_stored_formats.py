"""What each format version wrote still opens, whole. The files in `stored/` are made up, and are never rewritten."""

import csv
import json
import shutil
from pathlib import Path

import pytest
import torch
from builders import listed, recording

from tracegen.corpus.index import load_steps, read_index
from tracegen.corpus.layout import Location
from tracegen.corpus.splits import current_split
from tracegen.corpus.store import store
from tracegen.evaluation.seen import seen_of
from tracegen.networks.model import Model
from tracegen.system.errors import InputError
from tracegen.traces.versions import StoredFormat

STORED = Path(__file__).parent / "stored"


@pytest.mark.parametrize("version", sorted(path.parent.name for path in STORED.glob("*/corpus")))
def test_corpus_split_and_checkpoints_give_what_they_gave(tmp_path, version, groups_as_stored):
    folder = shutil.copytree(STORED / version, tmp_path / "copy")
    expected = json.loads((folder / "expected.json").read_text())
    entries = read_index(folder / "corpus")
    parts = current_split(folder / "corpus", entries).parts
    assert {name: [entry.path for entry in part] for name, part in parts.items()} == expected["parts"]
    for name, confidence in expected["confidence"].items():
        model = Model.load(folder / f"{name}.ckpt")
        predictions = model.predict(load_steps(entries, model.meta.channel_set, model.meta.steps))
        assert [p.trace.l2_confidence for p in predictions] == pytest.approx(confidence, abs=1e-3)


def test_the_twins_in_a_version_2_corpus_are_found_and_its_split_is_mended(tmp_path):
    root = shutil.copytree(STORED / "v2/corpus", tmp_path / "c")
    entries = read_index(root)
    split = current_split(root, entries)
    assert len({entry.group for entry in entries}) < len({entry.stored_group for entry in entries})
    assert (split.leaked(), sum(map(len, split.parts.values()))) == (0, len(entries))
    assert (root / "splits/earlier/1/test.json").read_bytes() == (STORED / "v2/corpus/splits/test.json").read_bytes()


def test_a_version_3_checkpoint_gives_what_it_gave_and_knows_what_it_saw():
    model, entries = Model.load(STORED / "v3/dilated.ckpt"), read_index(STORED / "v2/corpus")
    predictions = model.predict(load_steps(entries, model.meta.channel_set, model.meta.steps))
    confidence = [0.0168, 0.0165, 0.0158, 0.0154, 0.0158, 0.0164]
    assert [p.trace.l2_confidence for p in predictions] == pytest.approx(confidence, abs=2e-4)
    assert (model.meta.trained_on, model.meta.validated_on) == (seen_of(entries[:4]), seen_of(entries[5:]))


def test_a_version_1_corpus_takes_new_traces(tracegen, tmp_path):
    root = shutil.copytree(STORED / "v1/corpus", tmp_path / "c")
    old = {path: path.read_bytes() for path in root.rglob("*.npz")}
    for variant, operator in (("a", "aten::mm"), ("b", "aten::relu")):
        store(Location(root, "new", variant), recording([(0, 9)], [operator], group=variant, source="simulated"))
    tracegen(
        "train", "root=c", "channels=launch", "out=run", "trainer.max_epochs=1", "fit.min_crops=160", "model.width=8"
    )
    parts = {name: listed(root, name) for name in ("train", "val", "test")}
    before = json.loads((STORED / "v1/expected.json").read_text())["parts"]
    assert sum(map(len, parts.values())) == 8 and all(set(before[name]) <= set(parts[name]) for name in parts)
    assert all(path.read_bytes() == content for path, content in old.items())


def test_a_version_1_run_resumes(tracegen, tmp_path):
    shutil.copytree(STORED / "v1", tmp_path, dirs_exist_ok=True)
    before = Model.load("run/last.ckpt")
    words = ("channels=launch", "model.width=4", "fit.min_crops=160", "fit.learning_rate=1e-9", "trainer.max_epochs=2")
    command = ("train", "root=corpus", "out=run", "resume=true", *words)
    assert "context" in tracegen(*command, "model.context=2", status=2).err
    assert "keeps the architecture that it began with" in tracegen(*command).err
    after = Model.load("run/last.ckpt")
    assert [(model.meta.format_version, model.meta.epoch) for model in (before, after)] == [(1, 1), (3, 2)]
    assert all(map(torch.allclose, before.network.parameters(), after.network.parameters()))


@pytest.mark.parametrize(
    "words",
    [
        ("--config-dir=run", "--config-name=config"),
        ("out=run", "model=gru", "model.width=4", "fit.min_crops=160"),
    ],
)
def test_a_version_2_run_resumes_to_the_loss_that_it_would_have_had(tracegen, tmp_path, groups_as_stored, words):
    shutil.copytree(STORED / "v2", tmp_path, dirs_exist_ok=True)
    tracegen("train", *words, "root=corpus", "resume=true", "trainer.max_epochs=2")
    assert "learning_rate: 0.005" in (tmp_path / "run/config.yaml").read_text()
    rows = csv.DictReader((tmp_path / "run/metrics.csv").read_text().splitlines())
    losses = [float(row[key]) for row in rows for key in ("train_loss", "val_loss")]
    assert losses == pytest.approx([5.662456, 1.786506, 5.431163, 1.783832], rel=1e-4)
    assert Model.load("run/last.ckpt").meta.epoch == 2


def test_a_file_gets_the_upgrades_after_its_version_and_a_newer_one_is_refused():
    stored = StoredFormat(tuple(lambda fields, to=to: fields | {"seen": [*fields["seen"], to]} for to in (2, 3)))
    seen = [stored.upgraded(Path("f"), {"format_version": version, "seen": []})["seen"] for version in (1, 2, 3)]
    assert (stored.version, seen) == (3, [[2, 3], [3], []])
    for version in (4, 0, "1", None):
        with pytest.raises(InputError, match="upgrade tracegen"):
            stored.upgraded(Path("f"), {"format_version": version})
