import os
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from builders import planted_corpus, recording
from hypothesis import given
from hypothesis import strategies as st

from tracegen.corpus.importing import ImportSettings, import_profile
from tracegen.corpus.index import common_source, load_steps, read_entry, read_index
from tracegen.corpus.layout import Location, find_traces, group_from_path
from tracegen.corpus.store import store
from tracegen.system.errors import InputError
from tracegen.traces.npz import read_arrays
from tracegen.traces.steps import make_steps

GEMM = recording([(0, 1000), (1500, 2100)], ["aten::mm", "aten::relu"])


class Trap:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return os.mkdir, (str(self.path),)


def test_stored_files_have_no_pickle_and_give_the_recordings_steps(tmp_path):
    store(Location(tmp_path, "m", ""), GEMM)
    for path in tmp_path.rglob("*.npz"):
        assert all(array.dtype != object for array in np.load(path, allow_pickle=False).values())
    (entry,) = read_index(tmp_path)
    assert (entry.path, entry.label.name) == ("kernels/m/_out/input/tensor_input.npz", "matmul_gemm")
    np.testing.assert_allclose(entry.load("launch", "bins").values, make_steps(GEMM, "launch", "bins").values, 1e-5)


def test_pickled_strings_are_read_and_pickles_never_run(tmp_path):
    np.savez(tmp_path / "a.npz", names=np.array(["é", "b"], object), trap=np.array([Trap(tmp_path / "ran")], object))
    arrays = read_arrays(tmp_path / "a.npz", ["names", "trap"])
    assert arrays["names"].tolist() == ["é", "b"]
    assert not (tmp_path / "ran").exists()


def test_an_array_over_the_limit_is_refused(tmp_path):
    np.savez_compressed(tmp_path / "a.npz", data=np.zeros(1000))
    with pytest.raises(InputError, match="max_array_bytes"):
        read_arrays(tmp_path / "a.npz", ["data"], max_bytes=7999)


@pytest.mark.parametrize(
    ("data", "cause"),
    [(np.full((24, 64), np.nan), "NaN"), (np.full((24, 64), np.inf), "infinity"), (np.zeros((23, 64)), "23 channels")],
)
def test_a_bad_tensor_is_refused_by_name(tmp_path, data, cause):
    path = planted_corpus(tmp_path, groups=1)[2]
    np.savez(tmp_path / path, data=data)
    with pytest.raises(InputError, match=f"L1_P2.*{cause}"):
        read_index(tmp_path)


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    location = Location(tmp_path_factory.mktemp("corpus"), "m", "v")
    store(location, GEMM)
    return location, {path: path.read_bytes() for path in (location.tensor, location.labels, location.recording)}


@given(st.integers(0, 2), st.floats(0, 1, exclude_max=True), st.binary(max_size=4))
def test_damage_gives_a_trace_or_a_refusal(stored, which, where, junk):
    location, files = stored
    for i, (path, content) in enumerate(files.items()):
        at = int(where * len(content))
        path.write_bytes(content[:at] + (junk and junk + content[at + len(junk) :]) if i == which else content)
    try:
        assert len(read_entry(location).load("launch", "launches")) == 2
    except InputError as error:
        assert str(location.root) in str(error)


def test_a_full_disk_leaves_no_trace_and_a_rerun_finishes(tmp_path, monkeypatch):
    calls = iter([None, None])

    def fsync(_):
        if next(calls, "full"):
            raise OSError(28, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", fsync)
        with pytest.raises(OSError, match="No space"):
            store(Location(tmp_path, "m", "v"), GEMM)
    assert find_traces(tmp_path) == list(tmp_path.rglob("*.partial")) == []
    assert store(Location(tmp_path, "m", "v"), GEMM)


def test_two_writers_store_a_profile_once_and_inside_the_corpus(tmp_path):
    profile = GEMM.with_provenance(identity="0123456789abcdef")
    with ThreadPoolExecutor(2) as pool:
        results = list(
            pool.map(lambda name: import_profile(tmp_path / "c", profile, name, ImportSettings()), ["../../x", "y"])
        )
    assert sorted((len(result.windows), result.new) for result in results) == [(1, 0), (1, 1)]
    assert [path.name for path in tmp_path.iterdir()] == ["c"]


def test_mixed_sources_and_absent_channels_are_refused(tmp_path):
    store(Location(tmp_path, "m", "a"), GEMM)
    store(Location(tmp_path, "m", "b"), GEMM.with_provenance(source="simulated"))
    with pytest.raises(InputError, match=r"mixes measured .* simulated"):
        common_source(read_index(tmp_path))
    with pytest.raises(InputError, match="has only `launch` channels"):
        load_steps(read_index(tmp_path), "counters", "bins")


@pytest.mark.parametrize(
    ("a", "b", "same"),
    [
        ("kernelbench L1_P19/dt-bf16_s123", "kernelbench L1_P19", True),
        ("kernelbench L1_P19", "kernelbench L1_P1", False),
        ("cutlass_gemm m512_n512_k64_rH_s2_b0", "cutlass_ws_overlap m512_n512_k64_rN_s8_b1", True),
        ("cutlass_gemm m512_n512_k64_rH_s2_b0", "cutlass_gemm m512_n512_k128_rH_s2_b0", False),
        ("cutlass_fmha b2h16_q512_d64_causal", "cutlass_fmha b2h16_q512_d64_no", True),
        ("scatter N256K_B16_T128", "scatter N256K_B64", True),
        ("gather N4M_T128", "vector_add N4M_T128", False),
    ],
)
def test_groups_from_paths(a, b, same):
    assert (group_from_path(*a.split()) == group_from_path(*b.split())) == same
