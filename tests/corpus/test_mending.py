"""The remedy that an error gives for a damaged file mends it."""

import json
import re
import shutil
import zipfile
from pathlib import Path

import numpy as np
import pytest
from builders import kineto_events, planted_corpus, recording, write_profile

from tracegen.capture.backends import Estimate, Outcome
from tracegen.capture.writer import Tally, TraceWriter
from tracegen.corpus.index import read_index
from tracegen.corpus.layout import Location, find_recordings, find_traces
from tracegen.corpus.mending import damage_of, mend
from tracegen.corpus.splits import read_tags
from tracegen.corpus.store import store, store_captured
from tracegen.system.errors import InputError
from tracegen.traces.recording_file import read_recording
from tracegen.workloads import ops

DAMAGE = {
    "cut short": lambda path: path.write_bytes(path.read_bytes()[:200]),
    "missing arrays": lambda path: np.savez(path, other=np.zeros(1)),
    "odd arrays": lambda path: np.savez(path, **{key: value[None] for key, value in dict(np.load(path)).items()}),
}
FILES = ("recording", "tensor", "labels")
each_damage = pytest.mark.parametrize("damage", DAMAGE.values(), ids=DAMAGE)


def arrays(place):
    return [{key: value.tobytes() for key, value in np.load(getattr(place, name)).items()} for name in FILES]


@pytest.fixture
def profile(tmp_path):
    return write_profile(tmp_path / "p.json", kineto_events([("sgemm_nn", 100, 10, None), ("k", 120, 5, "aten::relu")]))


@each_damage
@pytest.mark.parametrize("name", FILES)
@pytest.mark.parametrize("stated", ["group=g label=conv", "labels=names", "label=loss_mse"])
def test_importing_again_mends_a_trace_and_keeps_its_settings(tracegen, profile, damage, name, stated):
    tracegen("import", profile, "root=c", *stated.split())
    (place,) = find_traces(Path("c"))
    before = arrays(place)
    damage(getattr(place, name))
    assert damage_of(place)
    assert "1 updated" in tracegen("import", profile, "root=c").out
    assert arrays(place) == before


def test_settings_that_the_damage_took_are_not_dropped_in_silence(tracegen, profile):
    tracegen("import", profile, "root=c", "group=g")
    (place,) = find_traces(Path("c"))
    for name in FILES:
        getattr(place, name).write_bytes(b"")
    assert "give them again" in tracegen("import", profile, "root=c").err
    assert len(read_index(Path("c"))) == 1


@pytest.mark.parametrize("name", FILES)
def test_merging_again_mends_a_trace(tracegen, profile, name):
    tracegen("import", profile, "root=other", "group=g")
    store(Location(Path("other"), "m", "v"), recording([(0, 9)]))
    tracegen("import", "other", "root=c")
    for place in find_traces(Path("c")):
        DAMAGE["cut short"](getattr(place, name))
    assert "is damaged" in tracegen("import", "other", "root=c").err
    assert list(map(arrays, find_traces(Path("c")))) == list(map(arrays, find_traces(Path("other"))))


@pytest.mark.slow
def test_capturing_again_mends_a_trace(tracegen):
    command = ("capture", "kernel=gather", "only=gather", "backend=estimate", "root=c")
    tracegen(*command)
    (place,) = find_traces(Path("c"))
    for name in FILES:
        assert "1 were there already" in tracegen(*command).out
        DAMAGE["cut short"](getattr(place, name))
        assert tracegen(*command).out.startswith("1 new" if name == "recording" else "0 new")
        assert len(read_index(Path("c"))[0].load("launch", "launches"))


@each_damage
def test_a_damaged_recording_is_kept_and_counts_as_missing(tmp_path, damage):
    place = Location(tmp_path, "m", "v")
    store(place, recording([(0, 9)]))
    mend(tmp_path, [place])
    damage(place.recording)
    tensor = place.tensor.read_bytes()
    mend(tmp_path, [place])
    assert find_traces(tmp_path) == find_recordings(tmp_path) == []
    assert (tmp_path / "earlier/1/tensor_input.npz.damaged").read_bytes() == tensor


def test_a_file_that_may_not_be_read_is_no_damage(tracegen, profile, monkeypatch):
    tracegen("import", profile, "root=c")
    (place,) = find_traces(Path("c"))
    before, open_zip = place.recording.stat().st_ino, zipfile.ZipFile

    def forbidding(file, *arguments, **options):  # permissions do not bind root, who may run the tests
        if file == place.recording:
            raise PermissionError(13, "Permission denied")
        return open_zip(file, *arguments, **options)

    monkeypatch.setattr(zipfile, "ZipFile", forbidding)
    mend(Path("c"), [place])
    assert "change its permissions" in tracegen("import", profile, "root=c", status=2).err
    assert place.recording.stat().st_ino == before
    with pytest.raises(InputError, match="may not be read"):
        read_recording(place.recording)


def test_a_recording_of_a_later_version_is_no_damage(tmp_path):
    place = Location(tmp_path, "m", "v")
    store(place, recording([(0, 9)]))
    own = dict(np.load(place.recording))
    header = json.dumps(json.loads(own["header"].tobytes()) | {"format_version": 99})
    np.savez(place.recording, **own | {"header": np.frombuffer(header.encode(), np.uint8)})
    mend(tmp_path, [place])
    assert find_recordings(tmp_path) == find_traces(tmp_path) == [place]


def test_the_remedies_for_damaged_split_files_work(tracegen):
    planted_corpus(Path("c"))
    tracegen("split", "root=c")
    for spoil in (
        lambda: Path("c/splits/val.json").write_text("{"),
        lambda: shutil.rmtree(find_traces(Path("c"))[0].folder),
    ):
        spoil()
        tracegen(*re.search("`tracegen (.*)`", tracegen("split", "root=c", status=2).err)[1].split())
        tracegen("split", "root=c")
    Path("c/splits/tag.json").write_text("{")
    with pytest.raises(InputError, match="restore it or remove it"):
        read_tags("c")


@pytest.mark.parametrize("recordings_only", [True, False])
def test_the_second_sweep_to_store_a_workload_does_not_count_it(tmp_path, recordings_only):
    workload = next(iter(ops.workloads()))
    writers = [TraceWriter(tmp_path, Estimate, recordings_only, None, None, Tally()) for _ in range(2)]
    assert [writer.missing([workload], "all") for writer in writers] == [[workload]] * 2
    for end, writer in enumerate(writers, 1):
        writer.write(Outcome(workload, recording([(0, end)], group=workload.group)))
    assert [(writer.tally.captured, writer.tally.present) for writer in writers] == [(1, 0), (0, 1)]
    assert read_recording(writers[0].place(workload).recording).end_ns.tolist() == [1]


@pytest.mark.parametrize("with_trace", [True, False])
def test_counters_replace_a_timeline_once(tmp_path, with_trace):
    place, timeline = Location(tmp_path, "m", "v"), recording([(0, 9)]).with_provenance(backend="launch")
    counters = timeline.with_provenance(backend="nsight")
    stored = [
        store_captured(place, own, with_trace=with_trace, over_timeline=own is counters)
        for own in (timeline, counters, counters, timeline)
    ]
    assert stored == [True, True, False, False]
