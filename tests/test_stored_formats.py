"""What each format version wrote still opens, whole. The files in `stored/` are made up, and are never rewritten."""

import json
import shutil
from pathlib import Path

import pytest

from tracegen.classify.model import Model
from tracegen.corpus.index import load_steps, read_index
from tracegen.corpus.splits import current_split
from tracegen.errors import InputError
from tracegen.traces.versions import StoredFormat

STORED = Path(__file__).parent / "stored"


@pytest.mark.parametrize("version", sorted(path.name for path in STORED.iterdir()))
def test_corpus_split_and_checkpoints_give_what_they_gave(tmp_path, version):
    folder = shutil.copytree(STORED / version, tmp_path / "copy")
    expected = json.loads((folder / "expected.json").read_text())
    entries = read_index(folder / "corpus")
    parts = current_split(folder / "corpus", entries).parts
    assert {name: [entry.path for entry in part] for name, part in parts.items()} == expected["parts"]
    for name, confidence in expected["confidence"].items():
        model = Model.load(folder / f"{name}.ckpt")
        predictions = model.predict(load_steps(entries, model.meta.channel_set, model.meta.steps))
        assert [p.trace.l2_confidence for p in predictions] == pytest.approx(confidence, abs=1e-3)


def test_a_file_gets_the_upgrades_after_its_version_and_a_newer_one_is_refused():
    stored = StoredFormat(tuple(lambda fields, to=to: fields | {"seen": [*fields["seen"], to]} for to in (2, 3)))
    seen = [stored.upgraded(Path("f"), {"format_version": version, "seen": []})["seen"] for version in (1, 2, 3)]
    assert (stored.version, seen) == (3, [[2, 3], [3], []])
    for version in (4, 0, "1", None):
        with pytest.raises(InputError, match="upgrade tracegen"):
            stored.upgraded(Path("f"), {"format_version": version})
