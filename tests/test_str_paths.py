"""The documented functions that read files take a path as a `str` too."""

from pathlib import Path

import pytest
from builders import kineto_events, recording, write_profile

from tracegen.labels.user_rules import read_rules
from tracegen.readers.profile import read_profile
from tracegen.system.errors import InputError
from tracegen.traces.recording_file import read_recording, write_recording


def test_a_profile_and_a_recording(tmp_path):
    assert read_profile(str(write_profile(tmp_path / "p.json", kineto_events([("k", 0, 3, None)])))).names == ("k",)
    write_recording(tmp_path / "r.npz", made := recording([(0, 5000)], ["aten::mm"]))
    assert read_recording(str(tmp_path / "r.npz")).names == made.names


@pytest.mark.parametrize("read", [read_profile, read_recording, lambda name: read_rules(Path(name))])
def test_a_missing_file_is_refused_by_name(read):
    with pytest.raises(InputError, match=r"^absent: "):
        read("absent")
