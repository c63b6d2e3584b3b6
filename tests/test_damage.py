"""A sound file is read. Whatever is done to it, its reader gives a result or a refusal of one line."""

import contextlib
import io
import json
import sqlite3

import numpy as np
import pytest
from builders import kineto_events, planted_corpus, recording, write_nsys, write_profile
from hypothesis import given
from hypothesis import strategies as st

from tracegen.api.predict import predict
from tracegen.benchmark.outside import read_predictions
from tracegen.corpus.index import read_index
from tracegen.corpus.splits import read_listing
from tracegen.labels.user_rules import read_rules
from tracegen.networks.model import Model
from tracegen.readers.profile import read_profile
from tracegen.report.prediction import write_prediction
from tracegen.system.errors import InputError
from tracegen.system.resources import bundled
from tracegen.traces.recording_file import write_recording
from tracegen.traces.trace_file import make_trace
from tracegen.training.examples import load_examples
from tracegen.training.settings import TrainSettings
from tracegen.workloads.base import Source

JUNK = st.binary(max_size=6) | st.sampled_from([b"-", b"9" * 25, b'"', b"[" * 3000, b"\n", b",", b"nan", b"\0", b"*"])
EDITS = st.lists(st.tuples(st.floats(0, 1), st.integers(0, 8), JUNK), min_size=1, max_size=3)
LOG = b"Operator: aten.add.Tensor\ncnt: 2, ((T([8, 4], f16, stride=(1, 8)), 1.5), {'alpha': 2})\n"


@contextlib.contextmanager
def result_or_refusal():
    try:
        yield
    except InputError as error:
        assert "; " in str(error)  # a cause, then a remedy


def report(path):
    result = predict(path)
    assert all(sum(d["time_ns"].values()) == pytest.approx(d["span_ns"], abs=2) for d in result.summary["devices"])
    write_prediction(path.parent / "out", result.launches, result.summary)
    return result


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("damage")


@pytest.fixture(scope="module")
def readers(folder):
    """A function from a name to a good file's content, and what reads it."""
    paths = planted_corpus(folder / "c", (1, 19), 1, 4)
    test = load_examples(read_index(folder / "c"), TrainSettings())
    ranges, samples = [("aten::mm, op_id = 1, sizes = [[2]]", 1)], {0: {"SM Active": [(0, 5), (150, 9)]}}
    export = write_nsys(folder / "n", ranges=ranges, samples=samples)
    write_recording(folder / "r.npz", read_profile(export))
    launches = kineto_events([("gemm", 100, 5, "aten::mm"), ("k", 103, 5, None)])
    return {
        "kineto": (write_profile(folder / "k", launches).read_bytes(), report),
        "ncu": (b'"ID","Kernel Name","gpu__time_duration.sum"\n"","","us"\n"0","k","1.5"\n"1","k","20"\n', report),
        "nsys": (export.read_bytes(), report),
        "recording": ((folder / "r.npz").read_bytes(), report),
        "rules": (b"kernels:\n  'a*[bc]': matmul\noperators:\n  my::op: conv\n", read_rules),
        "split": (json.dumps({"format_version": 1, "traces": [{"path": paths[0]}]}).encode(), read_listing),
        "predictions": (
            "path,step,l2\n{},,loss_mse\n{},1,loss_mse\n".format(*paths).encode(),
            lambda path: read_predictions(path, test),
        ),
        "operator log": (LOG, lambda path: Source("tracegen.workloads.backendbench", {"source": path}).workloads()),
        "checkpoint": ((bundled("models") / "launch.ckpt").read_bytes(), Model.load),
    }.get


SOUND = {
    "kineto": lambda result: result.launches.recording.duration_ns.tolist() == [5000, 5000],
    "ncu": lambda result: result.launches.recording.duration_ns.tolist() == [1500, 20000],
    "nsys": lambda result: result.launches.recording.duration_ns.tolist() == [100, 100],
    "recording": lambda result: result.launches.recording.duration_ns.tolist() == [100, 100],
    "rules": lambda rules: rules.for_kernel("axb") == "matmul",
    "split": lambda listing: len(listing[0]) == 1,
    "predictions": lambda guesses: len(guesses) == 2,
    "operator log": lambda workloads: len(workloads) == 1,
    "checkpoint": lambda model: model.meta.steps == "launches",
}


@pytest.mark.parametrize("name", SOUND)
def test_the_sound_file_is_read(folder, readers, name):
    content, read = readers(name)
    (folder / "sound").write_bytes(content)
    assert SOUND[name](read(folder / "sound"))


@pytest.mark.parametrize("name", SOUND)
@given(edits=EDITS, keep_length=st.booleans())
def test_damaged_bytes(folder, readers, name, edits, keep_length):
    content, read = readers(name)
    for where, length, junk in edits:
        at = int(where * len(content))
        content = content[:at] + junk + content[at + (len(junk) if keep_length else length) :]
    (folder / "damaged").write_bytes(content)
    with result_or_refusal():
        read(folder / "damaged")


@given(st.data(), st.sampled_from([None, -1, 0, 2**63 - 1, -(2**63), 1.5, "text", b"\xff"]))
def test_odd_values_in_an_export(folder, readers, data, value):
    (folder / "odd").write_bytes(readers("nsys")[0])
    with contextlib.closing(sqlite3.connect(folder / "odd")) as database, database:
        listed = "SELECT m.name, c.name FROM sqlite_master m, pragma_table_info(m.name) c"
        table, column = data.draw(st.sampled_from(database.execute(listed).fetchall()))
        database.execute(f"UPDATE {table} SET [{column}] = ? WHERE rowid = 1", [value])
    with result_or_refusal():
        report(folder / "odd")


def sound_arrays(readers, is_recording):
    return dict(np.load(io.BytesIO(readers("recording")[0])) if is_recording else make_trace(recording([(0, 5)]))[0])


@pytest.mark.parametrize(("is_recording", "kernel_ns"), [(True, 200), (False, 5)])
def test_the_sound_arrays_are_read(folder, readers, is_recording, kernel_ns):
    np.savez(folder / "sound.npz", **sound_arrays(readers, is_recording))
    assert report(folder / "sound.npz").launches.recording.duration_ns.sum() == kernel_ns


@given(st.data(), st.booleans())
def test_odd_arrays_in_a_trace(folder, readers, data, is_recording):
    arrays = sound_arrays(readers, is_recording)
    key = data.draw(st.sampled_from(sorted(arrays)))
    a = arrays[key]
    odd = [
        a.ravel(),
        a.ravel()[:0],
        a.T,
        a.astype(str),
        a[None],
        np.array(3),
        np.full(a.shape, -7),
        np.full(a.shape, np.inf),
    ]
    arrays[key] = odd[data.draw(st.integers(0, len(odd) - 1))]
    np.savez(folder / "odd.npz", **arrays)
    with result_or_refusal():
        report(folder / "odd.npz")
