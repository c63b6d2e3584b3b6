import json
import shutil
from pathlib import Path

import pytest
from builders import kineto_events, recording, write_nsys
from exports import found_in, small_corpus
from real_ncu import sample, with_machines

from tracegen.corpus.export import export_corpus
from tracegen.corpus.index import read_index
from tracegen.corpus.layout import Location
from tracegen.corpus.privacy import Redactor, placeholder
from tracegen.corpus.splits import read_tags
from tracegen.corpus.store import store
from tracegen.readers.profile import read_profile
from tracegen.traces.recording_file import read_recording

ROWS = "CREATE TABLE {0} (name, value); INSERT INTO {0} VALUES ('{1}', '{2}'), (NULL, 7);"
NSYS = {
    "system": ("TARGET_INFO_SYSTEM_ENV", "Hostname", "dgx07.cluster"),
    "environment": ("TARGET_INFO_SYSTEM_ENV", "DeviceEnvironment", "HOME=/x;HOSTNAME=dgx07;A=b"),
    "device": ("META_DATA_CAPTURE", "DEVICE_DISPLAY_NAME", "dgx07"),
    "variable": ("META_DATA_CAPTURE", "PROCESS_0:ENVIRONMENT_VARIABLE", 'SLURMD_NODENAME="dgx07"'),
    "exporter": ("META_DATA_EXPORT", "EXPORT_HOST", "dgx07"),
}
LAUNCH = kineto_events([("k", 100, 10, "aten::mm")])
TIME = "gpu__time_duration.sum"
TEXTS = {
    "csv": f"ID,Host Name,Kernel Name,{TIME}\n,,,ns\n0,dgx07,k,1500\n",
    "console": f"[7] python@dgx07\n  k (8, 1, 1)x(128, 1, 1), Context 1, Stream 7\n    {TIME} ns 1500\n",
    "gui": f"ID,0\nFunction Name,k\nProcess,[7] python@dgx07\n{TIME} [ns],1500\n",
    "host_name": json.dumps({"traceEvents": LAUNCH, "host_name": "dgx07"}),
    "traceName": json.dumps({"traceEvents": LAUNCH, "traceName": "/logs/dgx07_41.1700000000.pt.trace.json"}),
    "process_name": json.dumps({"traceEvents": [{"ph": "M", "args": {"name": "python@dgx07"}}, *LAUNCH]}),
    "process_labels": json.dumps({"traceEvents": [{"ph": "M", "args": {"labels": "CPU, host: dgx07"}}, *LAUNCH]}),
    "dgx07_41.async_llm.1700000000.pt.trace.json": json.dumps({"traceEvents": LAUNCH}),
}


def groups(root):
    return {entry.group for entry in read_index(Path(root))}


@pytest.mark.parametrize("kind", [*NSYS, *TEXTS])
def test_a_host_that_any_profile_states_is_hidden_in_kept_groups_tags_and_kernels(tracegen, tmp_path, kind):
    if kind in NSYS:
        write_nsys(tmp_path / kind, script=ROWS.format(*NSYS[kind]))
    else:
        Path(kind).write_text(TEXTS[kind])
    small_corpus(tmp_path / "c")
    store(Location(tmp_path / "c", "m", "on_dgx07"), recording([(0, 9)], ["lib::on_dgx07"]))
    tracegen("import", kind, "root=c", "group=DGX07run1")
    Path("c/splits").mkdir()
    Path("c/splits/Dgx07only.json").write_text('{"traces": []}')
    tracegen("export", "root=c", "out=x", "keep_groups=true")
    assert not found_in("x", ["dgx07", "DGX07", "Dgx07"])
    assert placeholder("DGX07run1") in groups("x") and placeholder("Dgx07only") in read_tags("x")


@pytest.mark.slow
def test_a_report_names_the_machines_of_its_session(tmp_path):
    original = sample("transposeCoalesced")
    (tmp_path / "r.ncu-rep").write_bytes(with_machines(original, "laptop3", "dgx07"))
    read = read_profile(tmp_path / "r.ncu-rep").provenance
    assert read.details["host_name"] == ["127.0.0.1", "dgx07", "laptop3"]
    assert read.identity == read_profile(original).provenance.identity


def test_an_address_for_a_host_hides_no_number():
    assert Redactor(["127.0.0.1"]).text("void k<127>(int)") == "void k<127>(int)"


@pytest.mark.parametrize("stores_hosts", [True, False])
def test_groups_that_are_named_after_the_host_are_hidden(tracegen, shared, stores_hosts):
    for i in range(6):
        twins = shared.glob(f"faults/corpora/exported_twice/report{i}-*.csv")
        tracegen("import", *twins, "root=c", "labels=names", f"group=dgx07-run{i}")
    for entry in () if stores_hosts else read_index(Path("c")):  # as earlier releases stored them
        stored = read_recording(entry.location.recording)
        store(entry.location, stored.with_provenance(details={"file": "report.csv"}), overwrite=True)
    tracegen("export", "root=c", "out=x")
    assert found_in("c", ["dgx07"]) and not found_in("x", ["dgx07"])
    assert groups("x") == {placeholder(f"dgx07-run{i}") for i in range(6)}
    said = tracegen("export", "root=c", "out=kept", "keep_groups=true").err
    assert not found_in("kept", ["dgx07"]) and ("import them again" not in said) == stores_hosts


def test_only_the_names_that_a_user_gave_to_profiles_are_hidden_unless_kept(tracegen, tmp_path):
    small_corpus(tmp_path / "c")
    for i, group in enumerate(["", "resnet", "alices-job", "runs/bob", "g0"]):
        Path("p.json").write_text(json.dumps({"traceEvents": kineto_events([(f"k{i}", 100, 10, "aten::mm")])}))
        tracegen("import", "p.json", "root=c", f"group={group}")
    tracegen("split", "root=c")
    shutil.copy("c/splits/test.json", "c/splits/alices-job.json")
    others = groups("c") - {"alices-job", "runs/bob"}
    assert any(name.startswith("profile:") for name in others)
    tracegen("export", "root=c", "out=x")
    assert groups("x") == others | {placeholder("alices-job"), placeholder("runs/bob")}
    assert not found_in("x", ["alice", "bob"])
    export_corpus("c", "kept", keep_groups=True)
    assert groups("kept") == others | {"alices-job", placeholder("runs/bob")}
