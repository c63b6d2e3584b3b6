import re

import pytest
from builders import planted_corpus, recording

from tracegen.corpus.failures import Failure, record_failure
from tracegen.corpus.layout import Location
from tracegen.corpus.store import store
from tracegen.traces.recording_file import write_recording


def test_a_corpus_is_summarised(tracegen, tmp_path):
    planted_corpus(tmp_path / "c")
    record_failure(Location(tmp_path / "c", "m", "v"), Failure("m/v", "failed", "[red]out of memory", "nsight"))
    tracegen("split", "root=c")
    printed = tracegen("show", "c").out
    assert "20 measured traces in 20 groups" in printed
    assert all(
        re.search(row, printed) for row in (r"matmul_gemm +5 +5", r"unknown +20", r"test +4", r"\[red\]out.*m/v")
    )


@pytest.mark.parametrize("inside", ["", "recording.npz", "labels/labels.npz"])
def test_a_trace_is_drawn(tracegen, tmp_path, inside):
    place = Location(tmp_path, "m", "v")
    store(place, recording([(0, 1000), (3000, 4000)], ["aten::relu"] * 2))
    assert "activation_relu, busy for 50%" in tracegen("show", place.folder / inside, "out=t.png").out
    assert (tmp_path / "t.png").read_bytes().startswith(b"\x89PNG")


def test_anything_else_is_refused(tracegen, tmp_path):
    (tmp_path / "p.json").write_text("[]")
    assert "tracegen predict" in tracegen("show", "p.json", status=2).err
    assert "one path" in tracegen("show", status=2).err
    write_recording(Location(tmp_path / "starter", "m", "v").recording, recording([(0, 9)]))
    suggested = tracegen("show", "starter", status=2).err.split()[-1]
    assert "Picture: " in tracegen("show", suggested).out


def test_a_corpus_of_recordings_alone_shows_its_failures(tracegen, tmp_path):
    write_recording(Location(tmp_path, "m", "v").recording, recording([(0, 9)]))
    record_failure(Location(tmp_path, "m", "bad"), Failure("m/bad", "failed", "no join", "nsight"))
    assert "no join" in tracegen("show", tmp_path).out
