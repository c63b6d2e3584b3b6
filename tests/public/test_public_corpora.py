"""The main job on the real public profiles."""

import csv
import json
from collections import Counter, defaultdict

import pytest
from builders import REPOSITORY, run_python

from tracegen.corpus.index import read_index
from tracegen.corpus.splits import current_split
from tracegen.public.corpus import build_corpus
from tracegen.public.manifest import CORPORA, MANIFEST, public_files
from tracegen.traces.recording_file import read_recording


def test_the_manifest_is_the_shared_one(shared):
    assert MANIFEST.read_text().splitlines() == (shared / "public/manifest.csv").read_text().splitlines()
    assert len({file.name for file in public_files()}) == 128
    assert [sum(map(belongs, public_files())) for belongs in CORPORA.values()] == [50, 79]


@pytest.fixture(scope="module")
def folder(tmp_path_factory, shared):
    folder = tmp_path_factory.mktemp("public")
    for name in CORPORA:
        build_corpus(name, folder / "data" / name, shared)
    return folder


@pytest.mark.slow
@pytest.mark.parametrize("name", CORPORA)
def test_every_file_is_whole_and_no_group_is_in_two_parts(folder, name):
    files = {file.credit: file for file in filter(CORPORA[name], public_files())}
    launches, total_ns, parts = Counter(), Counter(), defaultdict(set)
    for part, entries in current_split(folder / "data" / name, read_index(folder / "data" / name)).parts.items():
        for entry in entries:
            recording = read_recording(entry.location.recording)
            file = files[recording.provenance.credit]
            launches[file] += len(recording)
            total_ns[file] += recording.duration_ns.sum()
            parts[file.group].add(part)
    assert all(launches[f] == f.launches and f.total_ns in (None, total_ns[f]) for f in files.values())
    assert set(map(len, parts.values())) == {1}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("experiment", "data", "channels", "unit"),
    [
        ("l1_classifier", "public_counters", "counters+throughput", "bin"),
        ("launch_classifier", "public_counters", "counters+throughput", "launch"),
        ("l2_classifier", "public", "launch", "bin"),
        ("launch_classifier", "public", "launch", "launch"),
    ],
)
def test_train_then_evaluate_writes_confusion_matrices(folder, shared, experiment, data, channels, unit):
    settings = (f"experiment={experiment}", f"data={data}", f"data.source={shared}", "trainer.max_epochs=1")
    for script, *words in (("train.py", *settings), ("evaluate.py",)):
        result = run_python(REPOSITORY / script, *words, cwd=folder)
        assert result.returncode == 0, result.stderr
    run = max((folder / "runs").iterdir())
    metrics = json.loads((run / "metrics.json").read_text())
    assert (metrics["data"]["source"], metrics["model"]["channels"], metrics["warnings"]) == ("measured", channels, [])
    for stem, counted in (("confusion_l1", "trace"), (f"confusion_l1_{unit}", unit)):
        _, *rows = csv.reader((run / f"{stem}.csv").read_text().splitlines())
        assert sum(int(cell) for row in rows for cell in row[1:]) == metrics[counted]["l1"]["n"] > 0
        assert (run / f"{stem}.png").read_bytes().startswith(b"\x89PNG")
    if data == "public":
        assert metrics[unit]["l1"]["macro_f1"] > 2 * metrics[unit]["l1"]["majority"]["macro_f1"]
