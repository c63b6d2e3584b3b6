"""The archives that carry the starter."""

import tarfile
from pathlib import Path

from builders import recording

from tracegen.corpus.failures import Failure, record_failure
from tracegen.corpus.layout import Location
from tracegen.corpus.starter import Archives
from tracegen.traces.recording_file import write_recording


def pack_all(root, places, first, prefix, max_bytes):
    archives = Archives(Path(root), places, Path(first), prefix, max_bytes)
    archives.pack()
    return archives.counts, archives.left_out


def test_the_archive_keeps_to_its_size_and_has_room_for_failures(tmp_path):
    root = tmp_path / "r"
    places = [Location(root, "m", f"v{i}") for i in range(60)]
    for place in places:
        write_recording(place.recording, recording([(0, 9)]))
    (tmp_path / "raw.csv").write_text("raw")
    record_failure(Location(root, "m", "bad"), Failure("m/bad", "failed", "no join", "nsight"), [tmp_path / "raw.csv"])
    counts, left_out = pack_all(root, places[::-1], tmp_path / "a.tar.gz", "data/starter", 30_000)
    assert (tmp_path / "a.tar.gz").stat().st_size < 30_000
    assert 0 < counts[tmp_path / "a.tar.gz"] < 60 == sum(counts.values()) and not left_out
    with tarfile.open(tmp_path / "a.tar.gz") as tar:
        names = tar.getnames()
    assert {"data/starter/kernels/m/_out/v59/recording.npz", "data/starter/failures/m/bad/raw.csv"} <= set(names)


def test_what_does_not_fit_goes_into_further_archives(tmp_path):
    places = [Location(tmp_path / "r", "m", f"v{i}") for i in range(30)]
    for place in places:
        write_recording(place.recording, recording([(0, 9)]))
    archives, left_out = pack_all(tmp_path / "r", places, tmp_path / "a.tar.gz", "s", 20_000)
    assert [path.name for path in archives][:2] == ["a.tar.gz", "a.2.tar.gz"] and not left_out
    names = []
    for path, count in archives.items():
        with tarfile.open(path) as tar:
            assert len(tar.getnames()) == count and path.stat().st_size < 20_000
            names += tar.getnames()
    assert names == [f"s/kernels/m/_out/v{i}/recording.npz" for i in range(30)]
    pack_all(tmp_path / "r", places, tmp_path / "a.tar.gz", "s", 10**6)
    assert [path.name for path in tmp_path.glob("*.gz")] == ["a.tar.gz"]


def test_a_recording_that_is_larger_than_an_archive_is_still_packed(tmp_path, tracegen):
    places = [Location(tmp_path / "r", "m", f"v{i}") for i in range(2)]
    for place in places:
        write_recording(place.recording, recording([(0, 9)]))
    archives, left_out = pack_all(tmp_path / "r", places, tmp_path / "a.tar.gz", "s", 100)
    assert (sum(archives.values()), left_out) == (2, 0)
    assert "in bytes" in tracegen("starter", "backend=estimate", "max_archive_bytes=16", status=2).err
    assert "choose from all, none" in tracegen("starter", "backend=estimate", "cache_control=foo", status=2).err
