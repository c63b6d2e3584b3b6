import base64
import gzip
import json
import re
import shutil

import pytest
from builders import REPOSITORY, recording
from programs import training

import tracegen as api
from tracegen.corpus.layout import Location
from tracegen.corpus.store import store

HOST = b"dgx07"


@pytest.fixture
def home(tmp_path):
    """Holds `before/trace.json` and `after/trace.json`, two ranks of one job."""
    home = tmp_path / "home/alice"
    for rank, name in enumerate(("before", "after")):
        (home / name).mkdir(parents=True)
        job = {"distributedInfo": {"rank": rank, "world_size": 2}, "host_name": HOST.decode()}
        training(backward=20 + 10 * rank, **job).write(home / name / "trace.json")
    return home


def naming_somebody(out):
    """The files that hold a folder of `home` or the host, in their names or content, or packed into a page."""
    files = {path.relative_to(out).as_posix(): path.read_bytes() for path in out.rglob("*") if path.is_file()}
    assert files
    for name, content in files.items():
        packed = re.findall(rb'"figures": "([^"]+)"', content)
        assert bool(packed) == name.endswith("report.html")
        files[name] = b" ".join([name.encode(), content, *(gzip.decompress(base64.b64decode(p)) for p in packed)])
    return [name for name, content in files.items() if re.search(rb"alice|pytest-|(before|after)[-/]|" + HOST, content)]


def test_predict_names_no_folder_and_tells_namesakes_apart(tracegen, home):
    (home / "bad.json").write_text("?")
    (home / "leaky.csv").write_text(f"==ERROR== {home}/app was not found\n")
    (home / "rules.yaml").write_text("kernels: {absent: matmul}")
    model = shutil.copy(REPOSITORY / "models/launch.ckpt", home)
    files = [home / name for name in ("before/trace.json", "after/trace.json", "bad.json", "leaky.csv", "absent")]
    out = home / "out"
    said = tracegen("predict", *files, f"rules={home}/rules.yaml", f"ckpt={model}", f"out={out}", status=2)
    assert all(f"{file}: " in said.out + said.err for file in files)
    assert (out / "ranks.csv").exists() and not naming_somebody(out)
    compared = json.loads((out / "comparison.json").read_text())
    assert [file["name"] for file in compared["files"]] == ["trace-1", "trace-2"]
    assert any("bad.json: this is not a known kind of profile" in warning for warning in compared["warnings"])
    summary = json.loads((out / "trace-2/summary.json").read_text())
    assert (summary["file"], summary["job"]["rank"]) == ("trace.json", 1)


def test_results_written_from_python_name_no_folder(home):
    files = [home / "before/trace.json", home / "after/trace.json"]
    api.predict(files[0]).write(home / "out/one")
    api.predict(files).write(home / "out/both")
    assert not naming_somebody(home / "out")
    result = api.predict(shutil.copy(files[0], home / "summary.json"))
    with pytest.raises(api.InputError, match="would be overwritten"):
        result.write(home)


def test_stored_traces_are_named_as_in_their_corpus_and_pictures_name_nothing(tracegen, home):
    store(place := Location(home / "corpus", "m", "n64"), recording([(0, 9)]))
    loose = shutil.copy(place.recording, home)
    tracegen("predict", place.folder, loose, f"out={home}/out")
    tracegen("show", place.folder, f"out={home}/out")
    assert {"n64", "recording", "trace.png"} < {path.name for path in (home / "out").iterdir()}
    assert not naming_somebody(home / "out")
