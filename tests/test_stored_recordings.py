"""Recordings that a release stored come out right, or are refused for figures."""

import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from builders import recording

from tracegen import predict
from tracegen.corpus.importing import ImportSettings, import_profile
from tracegen.corpus.index import read_index
from tracegen.corpus.privacy import Redactor
from tracegen.corpus.public_copy import copy_trace
from tracegen.readers.profile import read_profile
from tracegen.system.errors import InputError
from tracegen.traces.recording import WINDOW
from tracegen.traces.recording_file import read_header, read_recording, write_recording
from tracegen.traces.steps import make_steps
from tracegen.traces.upgrading import corrected

STORED = Path(__file__).parent / "stored"


@pytest.mark.parametrize("version", [2, 3])
def test_rocm_grids_are_divided_exactly_once(tmp_path, version):
    path = STORED / f"v{version}/recordings/rocm.npz"
    assert read_header(path).format_version == version
    write_recording(tmp_path / "again.npz", read_recording(path))
    for r in map(read_recording, (path, tmp_path / "again.npz")):
        assert r.shape[:, :3].tolist() == [[256, 2, 1], [512, 1, 1]]
        assert (r.transfers.kind.tolist(), r.provenance.identity) == (["Memcpy HtoD"], "20725c282bc9ab36")


def test_without_calls_a_rocm_grid_that_may_count_threads_is_unknown():
    r = read_recording(STORED / "v3/recordings/rocm.npz")
    r = replace(r, shape=np.where(r.shape == 512, 511, r.shape))
    np.testing.assert_equal(corrected(replace(r, call_ns=None)).shape[:, 0], [np.nan, 511])


def test_version_3_has_graphs_strides_and_the_gpu_of_each_timeline():
    r = read_recording(STORED / "v3/recordings/rocm.npz")
    assert (r.graphs.kind.tolist(), r.graphs.end_ns.tolist()) == (["CUDA graph"], [3_000_000])
    assert list(map(tuple, r.contexts[0].operators[0].strides)) == [(4, 1), (0, 1)]
    windows = [(len(window.graphs), window.gpu_names) for window in r.windows()]
    assert windows == [(1, "AMD Instinct MI300X"), (0, "AMD Instinct MI250X")]


def test_a_stored_impossible_duration_is_left_out():
    data = predict(read_recording(STORED / "v2/recordings/impossible_duration.npz")).summary["data"]
    assert (data["n_launches"], data["left_out"]) == (53, {"launches": 1})


@pytest.mark.parametrize(("name", "cause"), [("merged_same_pid", "mixed ranks"), ("nsys_graphs", "its CUDA graphs")])
def test_what_cannot_be_corrected_opens_but_gives_no_figures(name, cause):
    r = read_recording(STORED / f"v2/recordings/{name}.npz")
    assert len(r) and not any(context.operators for context in r.contexts)
    with pytest.raises(InputError, match=f"stored by an earlier tracegen.*{cause}"):
        predict(r)


def test_importing_again_renews_an_old_window_in_its_place(tmp_path):
    r = read_profile(STORED.parent / "faults/profiles/impossible_duration.json")
    import_profile(tmp_path, r, "p", ImportSettings())
    (entry,) = read_index(tmp_path)
    shutil.copy(STORED / "v2/recordings/impossible_duration.npz", entry.location.recording)
    assert import_profile(tmp_path, r, "other", ImportSettings())[2:] == (0, 1)
    assert read_header(entry.location.recording).format_version == 3


def test_the_trace_of_a_misread_window_is_derived_again(tmp_path):
    old = STORED / "v2/recordings/impossible_duration.npz"
    right = read_recording(old)
    import_profile(tmp_path / "a", right.take(np.arange(9)), "p", ImportSettings())
    shutil.copy(old, read_index(tmp_path / "a")[0].location.recording)
    (entry,) = read_index(tmp_path / "a")
    target = replace(entry.location, root=tmp_path / "b")
    for found in (entry, copy_trace(entry, target, Redactor(), entry.group).entry):
        assert (found.n_kernels, found.label.name) == (53, "matmul_gemm")
        np.testing.assert_equal(found.load("launch", "bins").codes, make_steps(right, "launch", "bins").codes)


def test_a_window_that_is_no_longer_needed_is_removed(tmp_path):
    r = recording([(10 * i, 10 * i + 5) for i in range(WINDOW + 1)]).with_provenance(identity="0" * 16)
    for launches in (r, r.take(np.arange(1, WINDOW + 1))):
        import_profile(tmp_path, launches, "p", ImportSettings())
    assert [entry.n_kernels for entry in read_index(tmp_path)] == [WINDOW]
