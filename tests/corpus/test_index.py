import shutil

import numpy as np
import pytest
from builders import planted_corpus, recording

from tracegen.corpus import index
from tracegen.corpus.layout import Location
from tracegen.corpus.store import store
from tracegen.system.errors import InputError
from tracegen.traces import channels


@pytest.fixture
def opened(tmp_path, monkeypatch):
    """Opens the corpus, checks the result against reading every trace, and returns the traces that were read."""
    read_entry, read = index.read_entry, []
    monkeypatch.setenv("TRACEGEN_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(index, "read_entry", lambda at, limit: read.append(at.variant) or read_entry(at, limit))

    def open_():
        read.clear()
        entries = index.read_index(tmp_path / "c")
        assert entries == [read_entry(at) for at in index.find_traces(tmp_path / "c")]
        assert all(entry.label.name for entry in entries)
        return list(read)

    for variant in "ab":
        store(Location(tmp_path / "c", "m", variant), recording([(0, 9)], ["aten::mm"]))
    return open_


def test_only_new_and_changed_traces_are_read_again(opened, tmp_path):
    a, b, c = (Location(tmp_path / "c", "m", variant) for variant in "abc")
    assert (opened(), opened()) == (["a", "b"], [])
    store(c, recording([(0, 9)], ["aten::relu"]))
    shutil.copyfile(c.labels, a.labels)
    assert opened() == ["a", "c"]
    b.recording.unlink()
    shutil.rmtree(c.folder)
    assert (opened(), opened()) == (["b"], [])


def test_a_damaged_or_unwritable_cache_only_costs_time(opened, tmp_path):
    opened()
    (file,) = (tmp_path / "cache/index").iterdir()
    file.write_bytes(file.read_bytes()[:-9])
    assert (opened(), opened()) == (["a", "b"], [])
    shutil.rmtree(tmp_path / "cache")
    (tmp_path / "cache").touch()
    assert opened() == opened() == ["a", "b"]


def test_later_damage_and_a_lower_limit_are_still_refused(tmp_path):
    path = planted_corpus(tmp_path, groups=1)[0]
    index.read_index(tmp_path)
    with pytest.raises(InputError, match="max_array_bytes"):
        index.read_index(tmp_path, 100)
    np.savez(tmp_path / path, data=np.full((24, 64), np.nan))
    with pytest.raises(InputError, match="NaN"):
        index.read_index(tmp_path)


def test_a_new_set_of_channels_is_found_in_stored_recordings(tmp_path, monkeypatch):
    store(Location(tmp_path, "m", "v"), recording([(0, 9)], metrics={"mine": np.array([0.25])}))
    assert not index.read_index(tmp_path)[0].offers("mine", "bins")
    monkeypatch.setitem(channels.REGISTRY, "mine", channels.Channels(("mine: a",), lambda r: r.metrics["mine"][None]))
    monkeypatch.setattr(channels, "HARDWARE_SETS", (*channels.HARDWARE_SETS, "mine"))
    (steps,) = index.load_steps(index.read_index(tmp_path), "mine", "launches")
    assert steps.values.tolist() == [[0.25]]
