"""A profile is stored whole and with today's labels, whatever kills an import or runs beside it."""

import itertools
import multiprocessing
import os
import shutil
import signal
import sys
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from builders import REPOSITORY, kineto_events, run_python, write_profile
from forked import fork

from tracegen.corpus import deriving, importing
from tracegen.corpus.export import export_corpus
from tracegen.corpus.failures import left_out_files
from tracegen.corpus.importing import ImportSettings, import_profile
from tracegen.corpus.index import read_index
from tracegen.corpus.layout import find_recordings, find_traces
from tracegen.corpus.merging import merge_corpus
from tracegen.public import manifest
from tracegen.public.corpus import build_corpus
from tracegen.readers.profile import read_profile
from tracegen.system import files
from tracegen.traces import labelling
from tracegen.traces.recording_file import read_recording

ROOT = Path("c")
WINDOWS = 3
PATIENCE_S = 600
"""Only ends a process whose partner has crashed."""


@pytest.fixture(autouse=True)
def _start(tmp_path, monkeypatch):
    """The working folder has a profile with one launch on each of several GPUs, and so with as many windows."""
    write_profile(tmp_path / "start/p.json", *(kineto_events([("sgemm_nn", 0, 9, None)], i) for i in range(WINDOWS)))
    monkeypatch.chdir(tmp_path / "start")
    monkeypatch.setattr(manifest, "MANIFEST", Path("manifest.csv"))


def imported(label=None, group=None, root=ROOT, **settings):
    return import_profile(root, read_profile("p.json"), "p", ImportSettings(label, group=group, **settings))


def merged(label, group):
    if not (other := Path(group)).exists():
        imported(label, group, other)
    merge_corpus(ROOT, other)


def public(label, group, *others):
    rows = [f"{name}.json,kineto,{group},{label},{WINDOWS},o/r,abc,p.json,0,MIT\n" for name in ("p", *others)]
    manifest.MANIFEST.write_text("file,form,group,label,launches,repo,commit,path,sha256,licence\n" + "".join(rows))
    build_corpus("public", ROOT, Path())


def seen(root=ROOT):
    """The class and the group of each window. Its trace and its Recording have to agree on them."""
    assert find_traces(root) == find_recordings(root)
    entries = read_index(root) if find_traces(root) else []
    for entry in entries:
        assert entry.classes("launches") == entry.classes("bins")
        assert read_recording(entry.location.recording).provenance.group == entry.group
    return [(entry.label.name, entry.group) for entry in entries]


def inodes():
    return {path: path.stat().st_ino for path in ROOT.rglob("*.npz")}


def cut_short():
    """Leaves what a killed import of an earlier release left."""
    _, second, third = find_traces(ROOT)
    second.tensor.unlink()
    shutil.rmtree(third.folder)


def _kill_at_each_step(start, action, can_exchange):
    os.fsync, manifest.MANIFEST = lambda _: None, Path("manifest.csv")
    if not can_exchange:
        files._exchange = lambda *_: False
    os.chdir(shutil.copytree(start, start.with_name("unharmed")))
    action()  # spares each child the imports
    for step in itertools.count():
        os.chdir(shutil.copytree(start, start.with_name(f"killed{step:03d}")))
        child = multiprocessing.get_context("fork").Process(target=_run_until, args=(step, action))
        child.start()
        child.join()
        if child.exitcode != -signal.SIGKILL:
            sys.exit(child.exitcode)


def _run_until(step, action):
    steps = itertools.count()

    def kill(event, arguments):
        writes = event == "os.remove" or (event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR))
        moves = event in ("os.rename", "os.link", "shutil.rmtree")
        if (moves or (writes and str(arguments[0]).endswith(".npz"))) and next(steps) == step:
            os.kill(os.getpid(), signal.SIGKILL)

    sys.addaudithook(kill)
    action()


def killed_at_each_step(action, can_exchange=True):
    """Yields in a copy of the working folder for each change of a file, before which `action` was killed there."""
    start = Path.cwd()
    (process := fork(_kill_at_each_step, start, action, can_exchange)).join()
    assert process.exitcode == 0
    for folder in sorted(start.parent.glob("killed*")):
        os.chdir(folder)
        yield


@pytest.mark.parametrize(
    ("command", "again", "can_exchange"),
    [
        (imported, False, True),
        (imported, True, True),
        (imported, True, False),
        (merged, False, True),
        (public, False, True),
        (public, True, False),
    ],
)
def test_a_kill_leaves_all_old_windows_or_all_new_ones(command, again, can_exchange):
    imported("conv", "new", Path("new"))
    if again:
        command("loss", "old")
        (find_traces(ROOT)[0].folder / "notes.txt").write_text("mine")
    old, new, states = seen(), [("conv", "new")] * WINDOWS, []
    for _ in killed_at_each_step(partial(command, "conv", "new"), can_exchange):
        if not states or seen() != states[-1]:
            states.append(seen())
        assert len(list(ROOT.glob("kernels/*/_out/p-*/*/notes.txt"))) == again
        command("conv", "new")
        assert seen() == new
    assert states == [old, new]


def test_an_import_right_after_a_kill_keeps_the_settings_and_leaves_no_scratch():
    imported("loss", "old")
    for _ in killed_at_each_step(partial(imported, "conv"), can_exchange=False):
        assert imported().new == 0
        assert seen() in ([("loss", "old")] * WINDOWS, [("conv", "old")] * WINDOWS)
        assert not list(ROOT.rglob("*.partial"))


def test_a_merge_that_is_killed_as_it_mends_takes_no_window_away():
    imported("conv", "theirs", Path("theirs"))
    imported("loss", "ours")
    first, second, _ = find_traces(ROOT)
    first.recording.write_text("damaged")
    second.labels.write_text("damaged")
    for _ in killed_at_each_step(partial(merged, "conv", "theirs")):
        assert len(find_traces(ROOT)) == WINDOWS
    assert seen() == [("loss", "ours")] * WINDOWS


def _import_in_step(folder, settings, is_midway, other_is_done):
    """Stops after its first window, until the other import is done or is kept out by a lock."""
    os.chdir(folder)
    write = importing.write_files

    def stopping(*arguments):
        write(*arguments)
        is_midway.set()
        other_is_done.wait(PATIENCE_S)

    importing.write_files = stopping
    imported(**settings)


def _import_beside(folder, settings, is_midway, is_done):
    os.chdir(folder)
    is_midway.wait(PATIENCE_S)
    attempts = itertools.count()
    sys.addaudithook(lambda event, _: event == "fcntl.flock" and next(attempts) == 10 and is_done.set())
    try:
        imported(**settings)
    finally:
        is_done.set()


@pytest.mark.parametrize("again", [False, True])
def test_of_two_imports_at_once_the_second_builds_on_all_of_the_first(again):
    if again:
        imported("matmul", "old")
    events = [multiprocessing.get_context("forkserver").Event() for _ in range(2)]
    processes = [
        fork(_import_in_step, Path.cwd(), {"label": "loss", "group": "first"}, *events),
        fork(_import_beside, Path.cwd(), {"label": "conv"}, *events),
    ]
    for process in processes:
        process.join()
    assert [process.exitcode for process in processes] == [0, 0]
    assert seen() == [("conv", "first")] * WINDOWS


@pytest.mark.parametrize(
    ("command", "completion"),
    [(imported, imported), (imported, partial(merged, "conv", "theirs")), (public, partial(public, "loss", "ours"))],
)
def test_a_part_of_a_profile_is_completed_with_its_own_settings(command, completion):
    command("loss", "ours")
    cut_short()
    completion()
    assert seen() == [("loss", "ours")] * WINDOWS


def test_a_part_of_a_public_profile_that_cannot_be_completed_is_left_out():
    write_profile(Path("q.json"), kineto_events([("k", 10 * i, 5, None) for i in range(WINDOWS)]))
    public("loss", "g")
    cut_short()
    Path("p.json").unlink()
    public("loss", "g", "q")
    assert (list(left_out_files(ROOT)), len(seen()), len(find_traces(ROOT / "earlier/1"))) == (["p"], 1, 1)


def test_importing_again_follows_the_rules_and_says_so(tracegen, monkeypatch):
    command = ("import", "start/p.json", "root=c", "labels=names", "group=g")
    with monkeypatch.context() as patch:
        patch.setattr(labelling, "class_of_name", lambda _: "loss")
        tracegen(*command)
    assert f"{WINDOWS} updated" in tracegen(*command[:3]).out
    assert seen() == [("matmul", "g")] * WINDOWS
    before = inodes()
    assert "updated" not in tracegen(*command).out
    assert inodes() == before


@pytest.mark.parametrize("command", [imported, public])
def test_only_the_window_with_other_channels_is_rewritten(command):
    command("conv", "g")
    command("conv", "g")
    place = find_traces(ROOT)[1]
    arrays = dict(np.load(place.tensor))
    np.savez(place.tensor, **arrays | {"data": 2 * arrays["data"]})
    before = inodes()
    command("conv", "g")
    assert np.array_equal(np.load(place.tensor)["data"], arrays["data"])
    assert {path for path, _ in inodes().items() - before.items()} == {place.tensor, place.labels, place.recording}


def test_names_that_an_export_hid_cost_no_labels():
    imported(group="g", names=True, root=Path("theirs"))
    for i in range(5):
        other = write_profile(Path("q.json"), kineto_events([(f"k{i}", 0, 5, "aten::relu")]))
        import_profile(Path("theirs"), read_profile(other), "q", ImportSettings())
    export_corpus("theirs", ROOT, hide=["sgemm_nn"])
    imported()
    assert [label for label, _ in seen()].count("matmul") == WINDOWS


def test_a_public_corpus_follows_the_manifest_without_the_files(capsys, monkeypatch):
    public("loss", "old")
    Path("p.json").unlink()
    for label, group, expected in (("conv", "old", "conv"), ("conv", "new", "conv"), ("", "new", "matmul")):
        public(label, group)
        assert seen() == [(expected, group)] * WINDOWS
        assert f"Updated {WINDOWS} traces" in capsys.readouterr().err
    monkeypatch.setattr(deriving, "read_recording", None)
    before = inodes()
    public("", "new")
    assert (inodes(), capsys.readouterr().err) == (before, "")


def test_a_public_corpus_follows_an_edit_of_the_rules():
    public("", "g")
    Path("p.json").unlink()
    shutil.copytree(REPOSITORY / "tracegen", "tracegen")
    with Path("tracegen/labels/names.py").open("a") as rules:
        rules.write("\nclass_of_name = lambda name: 'loss'\n")
    program = (
        "from pathlib import Path; from tracegen.public import corpus, manifest; "
        "manifest.MANIFEST = Path('manifest.csv'); corpus.build_corpus('public', Path('c'), Path())"
    )
    assert f"Updated {WINDOWS} traces" in run_python("-c", program, cwd=Path.cwd()).stderr
    assert [entry.label.name for entry in read_index(ROOT)] == ["loss"] * WINDOWS
