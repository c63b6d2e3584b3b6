"""JSON files are plain ASCII, whatever text they hold."""

import json

import pytest

from tracegen.system.files import write_json


@pytest.mark.parametrize("text", ["gemm", "µ中\x9b\u202e\U0001f600", "a\udcffb", "a\ud800"])
def test_json_is_written_as_the_standard_library_indents_it(tmp_path, text):
    value = {text: [text, 1e-7, 2**70, None, [], {}], "nested": {1: (0.1, True)}}
    write_json(tmp_path / "x.json", value)
    assert (tmp_path / "x.json").read_text("ascii") == json.dumps(value, indent=2) + "\n"


def test_nan_is_refused(tmp_path):
    with pytest.raises(ValueError, match="not JSON compliant"):
        write_json(tmp_path / "x.json", ["\ud800", float("nan")])
    assert not (tmp_path / "x.json").exists()
