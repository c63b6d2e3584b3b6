import hashlib
import json
import shutil
import socket
import subprocess
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from builders import REPOSITORY, kineto_events, listed, planted_corpus, recording, write_profile
from exports import contents, found_in, small_corpus
from huggingface_hub import DatasetCard
from markdown_it import MarkdownIt

from tracegen.corpus import export
from tracegen.corpus.assign import PARTS
from tracegen.corpus.export import TAGS, export_corpus
from tracegen.corpus.failures import MANIFEST_BACKEND, Failure, left_out_files, record_failure
from tracegen.corpus.index import read_index
from tracegen.corpus.layout import IMPORTED, Location
from tracegen.corpus.privacy import placeholder
from tracegen.corpus.splits import read_tags
from tracegen.corpus.store import store
from tracegen.labels.call import Call
from tracegen.labels.taxonomy import L1, L2, PARENT
from tracegen.system.errors import InputError
from tracegen.traces.arrays import Thread
from tracegen.traces.recording import Context
from tracegen.traces.recording_file import read_recording

UUID = "5f0c1a2b-aaaa-bbbb-cccc-0123456789ab"
SECRETS = ("alice", "node17", "thishost", "dgx9", "codename", UUID[:8])
QUICK = ("fit.min_crops=64", "fit.batch_size=64", "model.width=16", "trainer.max_epochs=1")


@pytest.fixture
def private(tracegen, tmp_path, monkeypatch):
    """The corpus `c`, with something private wherever a corpus stores text."""
    monkeypatch.setattr(socket, "gethostname", lambda: "thishost")
    for i in range(8):
        kernel = f"void k<lambda at /home/alice/k.cu:{i}>(int)"
        events = kineto_events([(kernel, 100, 10 + i, ("aten::mm", "aten::relu")[i // 2 % 2])])
        around = {"ph": "X", "pid": 1, "tid": "0.7", "ts": 0, "dur": 9, "cat": "user_annotation"}
        events += [around | {"name": name} for name in ("ProfilerStep#3", "codename", "/home/alice/a.py(3): f")]
        file = write_profile(tmp_path / f"node17_{i + 1}.1700000000.pt.trace.json", events)
        tracegen("import", file, "root=c", f"group={('/home/alice/{}', 'job{}_node17')[i // 4].format(i // 2)}")
    for i in range(6):
        call = Call(("aten::mm", "aten::relu")[i % 2], values=(r"C:\Users\alice\w.pt",))
        made = replace(
            recording([(0, 100 + i)]),
            contexts=(Context((call,), ("alice/net.py(9): Net",), ("on some-node17",)),),
            threads=(Thread("codename 12", "7"),),
            thread_id=np.zeros(1, np.int64),
        ).with_provenance(
            group=f"own:{i}",
            device={"name": "H100", "uuid": f"GPU-{UUID}"},
            details={"hostname": "dgx9", "shape": [2, 3], "in": {"data": ["~/alice", "from dgx9", UUID]}},
        )
        store(Location(tmp_path / "c", "own", f"thishost/{i}" if i == 5 else f"v{i}"), made)
    record_failure(Location(tmp_path / "c", "own", "bad"), Failure("own/bad", "failed", "x", "nsight", "/home/alice"))
    absent = Failure("h100_qwen", "skipped", "/home/alice/x is damaged", MANIFEST_BACKEND)
    record_failure(Location(tmp_path / "c", IMPORTED, "h100_qwen"), absent)
    (tmp_path / "c/notes.txt").write_text("alice")


def test_nothing_private_is_left_and_all_else_is(tracegen, tmp_path, private):
    assert found_in("c", SECRETS) == set(SECRETS)
    assert "4 groups were renamed" in tracegen("export", "root=c", "out=x").out
    assert found_in("x", [*SECRETS, str(tmp_path)]) == set()
    assert left_out_files("x").keys() == {"h100_qwen"}

    def by_identity(root):
        own = {(read_recording(e.location.recording).provenance.identity or e.group): e for e in read_index(Path(root))}
        return [own[key] for key in sorted(own)]

    pairs = list(zip(by_identity("c"), by_identity("x"), strict=True))
    assert len({(a.group, b.group) for a, b in pairs}) == len({b.group for _, b in pairs}) == 10
    for part in PARTS:
        assert {b.path for a, b in pairs if a.path in listed(Path("c"), part)} == set(listed(Path("x"), part))
    for a, b in pairs:
        assert read_recording(b.location.recording).provenance.group == b.group
        for kind in ("bins", "launches"):
            np.testing.assert_equal(vars(a.load("launch", kind)), vars(b.load("launch", kind)))
    assert found_in("x", ["ProfilerStep#3", "void k<lambda at ", '"shape":[2,3]', "H100"]) == {
        "ProfilerStep#3", "void k<lambda at ", '"shape":[2,3]', "H100",
    }  # fmt: skip

    tracegen("export", "root=x", "out=again")
    assert contents("again") == contents("x")


def test_an_export_trains_as_it_is_and_leaks_are_still_seen(tracegen, private, blank_figures):
    tracegen("export", "root=c", "out=x")
    before = contents("x")
    tracegen("train", "root=x", "out=run", "experiment=launch_classifier", *QUICK)
    assert contents("x") == before
    tracegen("evaluate", "ckpt=run", "root=c", "part=all")
    data = json.loads(Path("run/metrics.json").read_text())["data"]
    trained = [path for path in listed(Path("x"), "train") if "hidden-" not in path]
    assert any(IMPORTED in path for path in trained)
    assert data["n_trained_on"] >= len(trained)
    assert data["n_sharing_a_training_group"] == len(listed(Path("x"), "train"))


def test_checksums_cover_every_file(tmp_path):
    small_corpus(tmp_path / "c")
    store(Location(tmp_path / "c", "m", "a b\\c\né"), recording([(0, 9)]))
    result = export_corpus(str(tmp_path / "c"), str(tmp_path / "x"))
    assert len(repr(result)) < 400 and result.split.parts["test"][0].location.tensor.exists()
    files = contents(tmp_path / "x")
    lines = files.pop("SHA256SUMS").decode().splitlines()
    assert sorted(lines) == sorted(f"{hashlib.sha256(own).hexdigest()}  {name}" for name, own in files.items())
    assert {"README.md", *(f"splits/{name}.json" for name in (*PARTS, *TAGS))} < files.keys()
    if shutil.which("sha256sum"):
        subprocess.run(["sha256sum", "-c", "--quiet", "SHA256SUMS"], cwd=tmp_path / "x", check=True)


@pytest.mark.parametrize(("source", "licence"), [("simulated", None), ("measured", "cc-by-4.0")])
def test_the_card_states_the_facts_and_shows_names_as_text(tracegen, tmp_path, source, licence):
    group = "<img src=x> | ![a](b) `c` **d** _e_ {{{{ 7*7 }}}}\n---\n# {}"
    small_corpus(tmp_path / "c", group, source)
    tracegen("export", "root=c", "out=x", *([f"licence={licence}"] if licence else []))
    card = DatasetCard.load(tmp_path / "x/README.md")
    assert (card.data.license, source in card.data.tags) == (licence, True)
    assert ("These traces are simulated" in card.text) == (source == "simulated")
    assert "model-labelled" in card.text and "| matmul_gemm | 3 | 1 | 1 | 1 |" in card.text
    shown = group.format(0).replace("\n", " ").replace("<", "&lt;").replace(">", "&gt;")
    assert f"<td>{shown}</td>" in MarkdownIt().enable("table").render(card.text)


def test_further_words_are_hidden_on_request(tracegen, tmp_path):
    small_corpus(tmp_path / "c", "codename_{}")
    tracegen("export", "root=c", "out=x", "hide=[other,codename]")
    assert not found_in("x", ["codename"]) and len({entry.group for entry in read_index(Path("x"))}) == 6


def test_a_public_profile_gets_its_credit_from_the_manifest(tracegen, tmp_path, shared):
    small_corpus(tmp_path / "c")
    tracegen(
        "import", shared / "profiles/kineto/h100_bert_small.json.gz", shared / "profiles/ncu/raw_page.csv", "root=c"
    )
    tracegen("export", "root=c", "out=x")
    assert "github.com/AMD-AGI/TraceLens/blob/171dd747" in Path("x/README.md").read_text()
    assert sum("/h100_bert_small-" in entry.path for entry in read_index(Path("x"))) == 1
    assert not found_in("x", [str(shared), ".py(", "h100_bert_small.json"])


def test_kernelsights_own_split_and_tags_stay_and_its_pickles_go(tracegen, tmp_path):
    paths = planted_corpus(tmp_path / "c")
    (tmp_path / "c/splits").mkdir()
    lists = {"train": paths[2:], "val": paths[:1], "test": paths[1:2], "param_ood": paths[5:6], "mine": paths[:1]}
    for name, own in lists.items():
        (tmp_path / f"c/splits/{name}.json").write_text(json.dumps({"traces": [{"path": path} for path in own]}))
    assert "exported as it is" in tracegen("export", "root=c", "out=x").err
    assert all(set(listed(Path("x"), name)) == set(own) for name, own in lists.items())
    assert read_tags("x").keys() == {*TAGS, "mine"}
    assert all(len(dict(np.load(path, allow_pickle=False))) for path in Path("x").rglob("*.npz"))
    assert "20 traces were not written by tracegen" in Path("x/README.md").read_text()


@pytest.mark.parametrize("version", ["v1", "v2"])
def test_a_stored_corpus_gives_the_same_steps_and_split(tmp_path, version, groups_as_stored):
    root = shutil.copytree(REPOSITORY / "tests/stored" / version / "corpus", tmp_path / "c")
    result = export_corpus(root, tmp_path / "x", keep_groups=True)
    assert [len(part) for part in result.split.parts.values()] == [len(listed(root, part)) for part in PARTS]
    both = (sorted(read_index(at), key=lambda e: placeholder(e.group)) for at in (root, result.out))
    for a, b in zip(*both, strict=True):
        assert (placeholder(a.group), a.sets) == (placeholder(b.group), b.sets)
        np.testing.assert_equal(vars(a.load("counters", "bins")), vars(b.load("counters", "bins")))


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ("root=c", "out=DIR"),
        ("root=c out=c", "is inside the corpus"),
        ("root=c out=link/x", "is inside the corpus"),
        ("root=c out=.", "already holds c"),
        ("root=c out=file", "is not a folder"),
        ("root=nowhere out=x", "holds no traces, since there is no such folder"),
        ("root=c/kernels out=x", "holds no traces; fill it"),
        ("root=mixed out=x", "mixes measured"),
    ],
)
def test_a_mistake_is_refused_and_changes_nothing(tracegen, tmp_path, settings, cause):
    small_corpus(tmp_path / "c")
    shutil.copytree("c", "mixed")
    store(Location(tmp_path / "mixed", "n", "v"), recording([(0, 9)], source="simulated"))
    Path("link").symlink_to("c")
    Path("file").write_text("mine")
    before = contents(tmp_path)
    assert cause in tracegen("export", *settings.split(), status=2).err
    assert contents(tmp_path) == before and not Path("x").exists()


def test_a_failed_or_killed_export_leaves_no_corpus_and_a_rerun_finishes(tmp_path, monkeypatch):
    root, out = tmp_path / "c", tmp_path / "x"
    small_corpus(root)

    def full_disk(_):
        with pytest.raises(InputError, match="another `export`"):
            export_corpus(root, out)
        shutil.copytree(out, tmp_path / "killed")
        raise OSError(28, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(export, "_write_checksums", full_disk)
        with pytest.raises(OSError, match="No space"):
            export_corpus(root, out)
    assert not out.exists()
    with pytest.raises(InputError, match="holds no traces"):
        read_index(tmp_path / "killed")
    assert contents(export_corpus(root, tmp_path / "killed").out) == contents(export_corpus(root, out).out)


def test_hosts_in_profiles_and_in_nested_details_and_home_folders_are_hidden(tracegen, tmp_path):
    small_corpus(tmp_path / "c")
    events = kineto_events([("k", 100, 10, "aten::mm")])
    Path("p.json").write_text(json.dumps({"traceEvents": events, "host_name": "node17"}))
    tracegen("import", "p.json", "root=c", "group=node17-job")
    details = {"runs": [{"hostname": "dgx9"}], "note": "ran on dgx9", "data": "~alice/codename"}
    made = recording([(0, 9)]).with_provenance(details=details)
    store(Location(tmp_path / "c", "m", "home/alice/codename/n64_1"), made)
    store(Location(tmp_path / "c", "m", "an/ordinary/variant"), made)
    tracegen("export", "root=c", "out=x")
    assert found_in("x", [*SECRETS, "an/ordinary/variant"]) == {"an/ordinary/variant"}
    assert "0 new" in tracegen("import", "x", "root=c").out


@pytest.mark.parametrize(("word", "hide"), [("Alice", "[alice]"), ("987654", "[bob,987654]"), ("987654", "987654")])
def test_a_word_to_hide_may_have_any_case_or_be_a_number(tracegen, tmp_path, word, hide):
    small_corpus(tmp_path / "c", word + "_{}")
    tracegen("export", "root=c", "out=x", f"hide={hide}")
    assert not found_in("x", [word])


def test_the_default_corpus_is_named_and_the_card_explains_the_arrays(tracegen, tmp_path):
    planted_corpus(tmp_path / "data/estimated")
    assert "traces from data/estimated to x" in tracegen("export", "out=x").out
    card = Path("x/README.md").read_text()
    assert f"| 1 | {L1[1]} |" in card and f"| 72 | {L2[72]} | {L1[PARENT[72]]} |" in card
    assert "| 13 | " in card and "sass_compute_fma" in card
    assert len(listed(Path("x"), "iid")) == len(listed(Path("x"), "val") + listed(Path("x"), "test"))
