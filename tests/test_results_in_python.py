"""What Python users give to `predict`, and what they do with its results."""

import json
import pickle

import numpy as np
import pytest
from programs import training

import tracegen as api


@pytest.fixture
def profiles(tmp_path):
    """Two runs of one loop. The second has a slower backward pass, and a kernel that only the model can label."""
    slower = training(backward=40)
    slower.kernel("mystery", 1700, op=None)
    return [training().write(tmp_path / "before.json"), slower.write(tmp_path / "after.json")]


def test_a_recording_gives_the_labels_of_its_file_and_stays_as_it_was(profiles):
    recording = api.read_profile(profiles[1])
    before = pickle.dumps(recording)
    for options in ({}, {"step": 7}, {"labels": "model"}, {"rules": {"operators": {"aten::mm": "conv"}}}):
        result, expected = api.predict(recording, **options), api.predict(profiles[1], **options)
        assert list(result.launches.rows()) == list(expected.launches.rows())
        assert result.summary == expected.summary | {"file": "<recording>"}
    assert pickle.dumps(recording) == before


def test_recordings_stand_among_files_in_the_order_given(profiles):
    recording = api.read_profile(profiles[1])
    for results in (api.predict([recording, profiles[0], recording]), api.predict(recording, profiles[0], recording)):
        assert list(results) == ["<recording 1>", str(profiles[0]), "<recording 3>"]
        assert list(results) == [result.summary["file"] for result in results.values()]


def test_nothing_to_label_is_refused(profiles):
    with pytest.raises(api.InputError, match="<recording>: has no launches"):
        api.predict(api.read_profile(profiles[0]).take(np.zeros(0, int)))
    with pytest.raises(api.InputError, match="no file given"):
        api.predict([])


def test_rules_in_a_dict_label_as_those_in_a_file(profiles, tmp_path):
    rules = {"kernels": {"myst*": "attention"}}
    (tmp_path / "rules.json").write_text(json.dumps(rules))
    summary = api.predict(profiles[1], rules=rules).summary
    assert summary["time_ns"]["attention"] == 5000
    assert summary == api.predict(profiles[1], rules=tmp_path / "rules.json").summary


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"rules": {"kernels": {"a": "gemm"}}}, "not a class"),
        ({"rules": {"a": "matmul"}}, "sections"),
        ({"rules": ["a"]}, "sections"),
        ({"rules": {"kernels": {1: "matmul"}}}, "does not map"),
        ({"labels": "names"}, "choose from auto, model"),
        ({"architecture": "my.Net"}, "model=PATH"),
    ],
)
def test_bad_options_are_refused_before_any_file_is_read(options, cause):
    with pytest.raises(api.InputError, match=cause):
        api.predict("absent.json", **options)
