"""Downloads and local copies, with a small manifest of made-up files and a local server."""

import csv
import hashlib
import json
import shutil
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import unquote

import msgspec
import pytest
from builders import kineto_events, write_profile

from tracegen.corpus.failures import left_out_files
from tracegen.corpus.index import read_index
from tracegen.labels.taxonomy import L1
from tracegen.public import corpus, manifest
from tracegen.public.corpus import build_corpus
from tracegen.system.errors import InputError
from tracegen.traces.labelling import NAME, OPERATOR
from tracegen.traces.recording_file import read_recording

TRAIN = ("train", "data=public", "out=run", "trainer.max_epochs=1", "fit.min_crops=160", "model.width=8")
ROOT = Path("data/public")
FILES = 8


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        name = unquote(self.path).removeprefix("/o/r/abc/a&b c/")
        self.server.requests.append(name)
        fault, body = self.server.faults.get(name), self.server.files[name]
        body = b"<html>" if fault == "other content" else body
        self.send_response(fault if isinstance(fault, int) else 200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body[: len(body) // 2] if fault == "cut" else body)

    def log_message(self, *arguments):
        pass


@pytest.fixture
def server(tracegen, tmp_path, monkeypatch):
    """Serves `p0.json` and so on, whose copies lie in `copies/k`. The last is listed as an `nsys-rep`."""
    rows, files = [], {}
    for i in range(FILES):
        launches = [(f"k{i}", 0, 50 + i, ("aten::mm", "aten::relu")[i % 2]), ("softmax_kernel", 90, 5, None)]
        content = files[f"p{i}.json"] = write_profile(
            tmp_path / f"copies/k/p{i}.gz", kineto_events(launches)
        ).read_bytes()
        rows.append({
            "file": f"k/p{i}.gz", "form": "nsys-rep" if i == FILES - 1 else "kineto", "group": f"g{i % 6}",
            "label": "loss" * (i == 0), "launches": 2, "total_ns": 1000 * (55 + i), "repo": "o/r", "commit": "abc",
            "path": f"a&b c/p{i}.json", "sha256": hashlib.sha256(content).hexdigest(), "licence": "MIT",
        })  # fmt: skip
    with (tmp_path / "manifest.csv").open("w", newline="") as stream:
        writer = csv.DictWriter(stream, list(rows[0]))
        writer.writeheader()
        writer.writerows(rows)
    monkeypatch.setattr(manifest, "MANIFEST", tmp_path / "manifest.csv")
    monkeypatch.setattr(corpus, "find_program", Path)
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as running:
        running.files, running.faults, running.requests = files, {}, []
        threading.Thread(target=running.serve_forever, args=(0.02,), daemon=True).start()
        monkeypatch.setenv("NO_PROXY", "127.0.0.1")
        monkeypatch.setenv("TRACEGEN_PUBLIC_URL", f"http://127.0.0.1:{running.server_port}")
        monkeypatch.setenv("TRACEGEN_CACHE", str(tmp_path / "cache"))
        yield running
        running.shutdown()


def test_a_broken_download_resumes_and_each_file_comes_once(server, tmp_path):
    server.faults = {"p3.json": "cut"}
    with pytest.raises(InputError, match=r"5 public profiles could not be downloaded.*again to resume"):
        build_corpus("public", ROOT)
    server.faults = {}
    for root in (ROOT, ROOT, Path("elsewhere")):
        build_corpus("public", root)
    assert sorted(server.requests) == sorted([*server.files, "p3.json"])
    (tmp_path / "cache/public/p5.json").write_text("damaged")
    build_corpus("public", Path("third"))
    assert server.requests[FILES + 1 :] == ["p5.json"] and len(read_index(Path("third"))) == FILES


def test_launches_take_their_operator_else_the_manifests_label_else_their_name(server):
    build_corpus("public", ROOT, Path("copies"))
    first, second, *_ = entries = read_index(ROOT)
    for entry, classes in ((first, ["matmul", "loss"]), (second, ["activation", "softmax"])):
        steps = entry.load("launch", "launches")
        assert ([L1[i] for i in steps.l1], steps.origins.tolist()) == (classes, [OPERATOR, NAME])
    assert [entry.group for entry in entries] == [f"g{i % 6}" for i in range(FILES)]
    credit = read_recording(first.location.recording).provenance.credit
    assert (credit.address, credit.licence) == ("https://github.com/o/r/blob/abc/a%26b%20c/p0.json", "MIT")
    assert server.requests == []


def test_files_that_cannot_be_had_are_named_in_every_result_and_tried_again(
    tracegen, server, monkeypatch, blank_figures
):
    server.faults = {"p6.json": 404}
    monkeypatch.setattr(corpus, "find_program", lambda name: None)
    printed = tracegen(*TRAIN)
    assert "Leaving out p6: it is gone" in printed.err and "Leaving out p7: reading it needs `nsys`" in printed.err
    server.faults = {"p6.json": 503}  # a file that was left out before does not stop a run without a network
    others = tracegen("evaluate", "ckpt=run"), tracegen("benchmark", "data=public", "models=[majority]", "out=b")
    for text in (printed.out, *(one.out for one in others), Path("run/report.html").read_text()):
        assert "public profiles were left out: p6, p7" in text
    for result in ("run/metrics.json", "b/benchmark.json"):
        assert list(json.loads(Path(result).read_text())["data"]["left_out"]) == ["p6", "p7"]
    assert "p7.json" not in server.requests
    server.faults = {}
    monkeypatch.setattr(corpus, "find_program", Path)
    build_corpus("public", ROOT)
    assert (len(read_index(ROOT)), left_out_files(ROOT)) == (FILES, {})
    assert "p6, p7" in tracegen("evaluate", "ckpt=run").out  # the model was still trained without them


def test_content_with_another_checksum_is_never_used(server, tmp_path):
    server.faults = dict.fromkeys(server.files, "other content")
    with pytest.raises(InputError, match=r"none of the 8 profiles.*checksum"):
        build_corpus("public", ROOT)
    assert not ROOT.exists() and not list((tmp_path / "cache/public").iterdir())


def test_offline_it_says_what_to_put_where_and_then_uses_that(tracegen, server, tmp_path):
    if not shutil.which("curl"):
        pytest.skip("curl is not installed")
    server.faults = dict.fromkeys(server.files, 503)
    message, cache = tracegen(*TRAIN, status=2).err.splitlines()[-1], tmp_path / "cache/public"
    assert all(words in message for words in ("/o/r/abc/", "`curl --fail --config missing.txt`", f"into {cache}"))
    server.faults = {}
    subprocess.run(["curl", "--fail", "--config", "missing.txt"], cwd=cache, check=True, capture_output=True)
    server.requests.clear()
    build_corpus("public", ROOT)
    assert (len(read_index(ROOT)), server.requests) == (FILES, [])


def test_local_copies_are_checked_by_their_launches(tracegen, server):
    write_profile(Path("copies/k/p2.gz"), kineto_events([("k", 0, 5, None)]))
    assert "p2.gz: has 1 launches" in tracegen(*TRAIN, "data.source=copies", status=2).err
    Path("copies/k/p2.gz").unlink()
    build_corpus("public", ROOT, Path("copies"))
    assert list(left_out_files(ROOT)) == ["p2"]
    assert "is not a folder" in tracegen(*TRAIN, "data.source=nowhere", status=2).err


def test_the_download_command(tracegen, server):
    assert "p7" in tracegen("download").out and not server.requests
    tracegen("download", "p[01]", "k/p1*")
    assert sorted(path.name for path in Path("profiles").iterdir()) == server.requests == ["p0.json", "p1.json"]
    Path("profiles/p0.json").write_text("mine")
    assert "is another file" in tracegen("download", "p0", status=2).err
    assert Path("profiles/p0.json").read_text() == "mine"
    assert "matches no public profile" in tracegen("download", "q*", status=2).err


def test_the_corpus_of_counters_never_reads_launch_shapes(tracegen, server):
    assert "data=public" in tracegen("train", "data=public_counters", "channels=launch", status=2).err


def test_one_failing_file_does_not_hold_up_the_others(server):
    server.faults = {"p1.json": 403, "p2.json": 500}
    with pytest.raises(InputError, match="2 public profiles could not be downloaded"):
        build_corpus("public", ROOT)
    assert len(server.requests) == FILES
    del server.faults["p2.json"]
    build_corpus("public", ROOT)
    assert left_out_files(ROOT) == {"p1": "it could not be downloaded (HTTP 403)"}


def test_a_copy_of_another_profile_never_relabels_that_one(tracegen, server, monkeypatch):
    files = [msgspec.structs.replace(file, total_ns=None) for file in manifest.public_files()]
    monkeypatch.setattr(corpus, "public_files", lambda: files)
    shutil.copy("copies/k/p1.gz", "copies/k/p2.gz")
    with pytest.raises(InputError, match="same profile as p1"):
        build_corpus("public", ROOT, Path("copies"))
    assert [entry.group for entry in read_index(ROOT)] == ["g0", "g1"]
    assert "the manifest lists" in tracegen("download", "p2", "source=copies", status=2).err
    tracegen("download", "p1", "source=copies", "out=a")
    tracegen("download", "p1", "source=a", "out=b")
