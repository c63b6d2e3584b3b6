"""What each format version wrote still opens, whole. The files in `stored/` are made up, and are never rewritten."""

import json
import shutil
from pathlib import Path

import pytest

from tracegen.classify.model import Model
from tracegen.corpus.index import load_steps, read_index
from tracegen.corpus.splits import current_split
from tracegen.traces.versions import FORMAT_VERSION


@pytest.mark.parametrize("version", range(1, FORMAT_VERSION + 1))
def test_corpus_split_and_checkpoints_give_what_they_gave(tmp_path, version):
    folder = shutil.copytree(Path(__file__).parent / f"stored/v{version}", tmp_path / "copy")
    expected = json.loads((folder / "expected.json").read_text())
    entries = read_index(folder / "corpus")
    parts = current_split(folder / "corpus", entries).parts
    assert {name: [entry.path for entry in part] for name, part in parts.items()} == expected["parts"]
    for name, confidence in expected["confidence"].items():
        model = Model.load(folder / f"{name}.ckpt")
        predictions = model.predict(load_steps(entries, model.meta.channel_set, model.meta.steps))
        assert [p.trace.l2_confidence for p in predictions] == pytest.approx(confidence, abs=1e-3)
