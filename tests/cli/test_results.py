"""An output folder holds one whole result, and no result is lost."""

import contextlib
import fcntl
import itertools
import json
import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
from builders import kineto_events, planted_corpus, recording, run_python, write_profile

import tracegen as api
from tracegen.api import places
from tracegen.corpus.failures import Failure, clear_failure, record_failure
from tracegen.corpus.layout import Location
from tracegen.corpus.starter import Archives
from tracegen.corpus.store import store
from tracegen.networks.checkpoint import read_checkpoint
from tracegen.system.files import locked, remove_abandoned, write_text
from tracegen.system.outputs import new_result, sole_writer
from tracegen.traces.recording_file import write_recording

pytestmark = pytest.mark.usefixtures("blank_figures")
QUICK = ("fit.min_crops=320", "fit.batch_size=64", "model.width=16", "trainer.max_epochs=1")
OUT = Path("o")


def held(folder):
    """The content of every file, hidden or not, outside `earlier/`."""
    files = {path.relative_to(folder): path for path in Path(folder).rglob("*") if path.is_file()}
    return {name.as_posix(): path.read_bytes() for name, path in files.items() if name.parts[0] != "earlier"}


def hidden(folder):
    return [path.name for path in Path(folder).rglob(".*") if path.name != ".lock"]


@contextlib.contextmanager
def disk_full_after(writes):
    count = itertools.count()

    def fsync(_):
        if next(count) >= writes:
            raise OSError(28, "No space left on device")

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(os, "fsync", fsync)
        yield


@contextlib.contextmanager
def started(*words):
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen([sys.executable, *words], text=True, **pipes) as process:
        try:
            yield process
        finally:
            process.kill()


def together(script, *argument_lists):
    """Runs the script once per list. At `meet()`, each process waits for the others. Returns what each printed."""
    script = f"import sys\nfrom pathlib import Path\ndef meet(): print(flush=True); input()\n{script}"
    with contextlib.ExitStack() as stack:
        processes = [stack.enter_context(started("-c", script, *words)) for words in argument_lists]
        for process in processes:
            assert process.stdout.readline(), process.stderr.read()
        for process in processes:
            print(file=process.stdin, flush=True)
        results = [process.communicate() for process in processes]
        assert [process.returncode for process in processes] == [0] * len(processes), results
        return [out for out, _ in results]


@pytest.fixture(autouse=True)
def _profiles(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for duration, name in enumerate(("a", "b", "earlier"), 1):
        write_profile(tmp_path / f"{name}.json", kineto_events([("k", 100, duration, "aten::mm")]))
    (tmp_path / "bad.json").touch()


@pytest.fixture(scope="module")
def evaluated(tmp_path_factory):
    folder = tmp_path_factory.mktemp("evaluated")
    planted_corpus(folder / "c")
    model = api.train(folder / "c", folder / "run", overrides=QUICK)
    run = held(folder / "run")
    api.evaluate(model, out=folder / "run")
    return folder, run, {name: content for name, content in held(folder / "run").items() if name not in run}


def test_another_part_keeps_the_test_scores_whole(tracegen, evaluated):
    folder, run, report = evaluated
    shutil.copytree(folder / "run", OUT)
    assert "o/earlier/1" in tracegen("evaluate", "ckpt=o", "part=train").err
    assert held(OUT / "earlier/1") == report
    assert {name for name in held(OUT).keys() ^ (run | report).keys() if not name.endswith(".png")} == set()
    assert json.loads((OUT / "metrics.json").read_text())["data"]["part"] == "train"


def test_a_prediction_and_an_evaluation_never_share_a_folder(tracegen, evaluated):
    folder, run, report = evaluated
    shutil.copytree(folder / "run", OUT)
    tracegen("predict", "a.json", "out=o")
    tracegen("predict", "a.json", "out=alone")
    assert (held(OUT), held(OUT / "earlier/1")) == (run | held("alone"), report)
    api.evaluate("o", out="o")
    assert (held(OUT).keys(), held(OUT / "earlier/2")) == (run.keys() | report.keys(), held("alone"))


@pytest.mark.parametrize("resume", [True, False])
def test_further_training_moves_the_report_that_it_outdates(tracegen, evaluated, resume):
    folder, run, report = evaluated
    shutil.copytree(folder / "run", OUT)
    tracegen("train", f"root={folder / 'c'}", "out=o", *QUICK[:-1], "trainer.max_epochs=2", f"resume={resume}")
    assert held(OUT).keys() == run.keys()
    assert held(OUT / "earlier/2") == report if resume else held(OUT / "earlier/1") == run | report


RERUNS = ["a.json", "a.json b.json", "earlier.json b.json", "a.json bad.json", "b.json", "a.json b.json", "a.json"]


def test_a_rerun_leaves_no_stale_file_and_none_of_the_users_moves(tracegen):
    mine = {"notes.txt": b"1", "b/notes.txt": b"2", "metrics.json": b"3", "confusion_l1.csv": b"4"}
    tracegen("predict", "b.json", "out=o/apart")
    for name, content in mine.items():
        write_text(OUT / name, content.decode())
    mine, before = held(OUT), {}
    for number, files in enumerate(RERUNS):
        for out in (OUT, number):
            tracegen("predict", *files.split(), f"out={out}", status=2 * ("bad" in files))
        assert held(OUT) == mine | held(str(number))
        assert held(OUT / f"earlier/{number}") == before
        before = held(str(number))
    assert not (OUT / "a").exists()


def test_a_users_table_of_classes_is_no_comparison(tracegen):
    tracegen("predict", "b.json", "out=o/b")
    write_text(OUT / "comparison.csv", "class,b\n")
    mine = held(OUT)
    tracegen("predict", "a.json", "out=o")
    assert held(OUT).items() >= mine.items()


def test_a_users_file_in_the_way_is_kept(tracegen):
    write_text(OUT / "report.html", "mine")
    tracegen("predict", "a.json", "out=o")
    assert held(OUT / "earlier/1") == {"report.html": b"mine"}
    store(Location(Path("c"), "m", "v"), recording([(0, 9)]))
    write_text(Path("p/t.png"), "mine")
    tracegen("show", "c/kernels/m/_out/v", "out=p/t.png")
    assert held("p/earlier/1") == {"t.png": b"mine"}


@pytest.mark.parametrize("writes", [0, 2, 5])
def test_a_failed_write_leaves_the_old_report_whole(tracegen, evaluated, writes):
    shutil.copytree(evaluated[0] / "run", OUT)
    before = held(OUT)
    for command in ("predict a.json b.json out=o", "evaluate ckpt=o part=val", "predict a.json b.json out=new/o"):
        with disk_full_after(writes):
            assert "No space" in tracegen(*command.split(), status=2).err
    assert held(OUT) == before
    assert not (OUT / "earlier").exists() and not Path("new").exists()


def test_a_failed_write_leaves_the_old_split_and_the_old_trace(tracegen):
    planted_corpus(Path("c"))
    place = Location(Path("d"), "m", "v")
    store(place, recording([(0, 9)]))
    tracegen("split", "root=c")
    before = held("c"), held("d")
    with disk_full_after(2):
        tracegen("split", "root=c", "seed=1", status=2)
    with disk_full_after(2), pytest.raises(OSError, match="No space"):
        store(place, recording([(0, 5)]), overwrite=True)
    assert (held("c"), held("d")) == before


@pytest.mark.parametrize("step", range(4))
def test_an_interrupted_exchange_is_undone(monkeypatch, step):
    for name in "xy":
        write_text(OUT / name, "old")
    count, replace = itertools.count(), os.replace

    def interrupted(source, target):
        replace(source, target)
        if next(count) == step:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt), new_result(OUT, "result") as aside:
        for name in "xy":
            write_text(aside / name, "new")
        monkeypatch.setattr(os, "replace", interrupted)
    assert held(OUT) == {"x": b"old", "y": b"old"}
    assert len(list(OUT.iterdir())) == 2


@pytest.mark.parametrize(
    "command",
    ["predict bad.json", "train root=nowhere", "benchmark root=nowhere", "record", "train folds=3 root=x out=o"],
)
def test_a_refused_command_leaves_no_folder(tracegen, tmp_path, command):
    tracegen(*command.split(), status=2)
    assert not [path for path in tmp_path.iterdir() if path.is_dir()]


def test_refused_files_and_a_folder_in_the_way_leave_the_old_report(tracegen):
    tracegen("predict", "a.json", "out=o")
    before = held(OUT)
    tracegen("predict", "bad.json", "out=o", status=2)
    (OUT / "comparison.html").mkdir()
    assert "is a folder" in tracegen("predict", "a.json", "b.json", "out=o", status=2).err
    assert held(OUT) == before


def test_a_run_folder_is_reserved(monkeypatch):
    monkeypatch.setattr(time, "strftime", lambda _: "now")
    with places.run_folder() as first, places.run_folder() as second, places.run_folder() as third:
        assert [first.name, second.name, third.name] == ["now", "now_1", "now_2"]
    assert not Path("runs").exists()


@pytest.mark.parametrize("folds", ["null", "3"])
def test_a_second_training_into_one_folder_is_refused(tracegen, evaluated, folds):
    shutil.copytree(evaluated[0] / "run", OUT)
    before = held(OUT)
    with sole_writer(OUT, "train"):
        words = ("train", f"root={evaluated[0] / 'c'}", "out=o", f"folds={folds}", *QUICK)
        assert "another `train`" in tracegen(*words, status=2).err
    assert held(OUT) == before


def test_processes_that_write_one_folder_each_keep_a_whole_result():
    script = (
        "from tracegen.system.outputs import new_result; from tracegen.system.files import write_text\n"
        "meet()\n"
        "for n in range(10):\n"
        "    with new_result(Path('o'), 'result') as aside:\n"
        "        for name in 'xyz': write_text(aside / name, f'{sys.argv[1]}{n}')"
    )
    together(script, "a", "b", "c")
    results = [held(folder) for folder in (OUT, *OUT.glob("earlier/*"))]
    assert sorted(results, key=lambda files: files["x"]) == [
        dict.fromkeys("xyz", f"{writer}{n}".encode()) for writer in "abc" for n in range(10)
    ]


def test_a_lock_file_that_its_last_holder_removes_is_made_again(monkeypatch):
    path, flock = Path("x.lock"), fcntl.flock

    def just_removed(*arguments):
        monkeypatch.setattr(fcntl, "flock", flock)
        path.unlink()
        flock(*arguments)

    monkeypatch.setattr(fcntl, "flock", just_removed)
    with locked(path):
        assert fcntl.flock is flock
        assert path.exists()


def start_a_run():
    with places.run_folder():
        pass


@pytest.mark.parametrize("block", ["atomic_write(Path('runs/r/x'))", "new_result(Path('runs/r'), 'result')"])
@pytest.mark.parametrize(
    "clear", [lambda: write_text(Path("runs/r/y"), ""), lambda: remove_abandoned(Path()), start_a_run]
)
def test_partial_files_go_once_their_writer_is_dead(block, clear):
    write_text(Path("runs/r/.mine.partial"), "")
    script = (
        "from tracegen.system.files import atomic_write; from tracegen.system.outputs import new_result\n"
        f"from pathlib import Path\nwith {block}: print(flush=True); input()"
    )
    with started("-c", script) as writer:
        writer.stdout.readline()
        clear()
        assert len(list(Path("runs/r").glob("*.partial"))) == 2
    clear()
    assert hidden("runs") == [".mine.partial"]


def test_an_archive_is_replaced_only_if_the_corpus_holds_all_of_it():
    def pack(root, max_bytes):
        Archives(Path(root), [], OUT / "s.tar.gz", "s", max_bytes).pack()

    for root, end in (("r", 9), ("other", 5)):
        for variant in "ab":
            write_recording(Location(Path(root), "m", variant).recording, recording([(0, end)]))
    pack("r", 10**6)
    pack("r", 100)
    first = held(OUT)
    assert not (OUT / "earlier").exists()
    pack("other", 10**6)
    assert (list(held(OUT)), held(OUT / "earlier/1")) == (["s.tar.gz"], first)
    write_text(OUT / "s.2.tar.gz", "mine")
    pack("other", 10**6)
    assert (OUT / "earlier/2/s.2.tar.gz").read_text() == "mine"
    pack("r", 10**6)
    assert list(held(OUT / "earlier/3")) == ["s.tar.gz"]


def test_clearing_a_failure_removes_only_its_own_files():
    place = Location(Path("c"), "m", "v")
    record_failure(place, Failure("m/v", "failed", "why", "nsight"), [Path("a.json")])
    write_text(place.failure.with_name("notes.txt"), "mine")
    clear_failure(place)
    assert held("c") == {"failures/m/v/notes.txt": b"mine"}


@pytest.mark.slow
def test_two_trainings_in_one_second_each_keep_and_print_their_own_model():
    planted_corpus(Path("c"))
    script = (
        "from types import SimpleNamespace; from tracegen.cli import main; from tracegen.api import places\n"
        "import tracegen.training.fitting\n"
        "places.time = SimpleNamespace(strftime=lambda _: 'now')\n"
        "meet(); sys.exit(main.main(sys.argv[1:]))"
    )
    outputs = together(script, *(("train", "root=c", *QUICK, f"seed={seed}") for seed in (1, 2)))
    for seed, printed in enumerate(outputs, 1):
        meta = read_checkpoint(Path(printed.rpartition("Model: ")[2].strip()))[0]
        assert meta.seed == seed
        assert f"{meta.validation['l2_macro_f1']:.3f} (" in printed.partition("\nL2 ")[2].partition("\n")[0]


@pytest.mark.slow
def test_two_captures_at_once_count_each_trace_once():
    script = (
        "from tracegen.cli.main import main; from tracegen.capture.writer import TraceWriter\n"
        "missing = TraceWriter.missing\n"
        "TraceWriter.missing = lambda *arguments: (missing(*arguments), meet())[0]\n"
        "sys.exit(main('capture kernel=ops backend=estimate only=matmul_*fp16 root=c'.split()))"
    )
    counts = [[int(word) for word in out.split() if word.isdigit()] for out in together(script, (), ())]
    assert [new + present for new, present in counts] == [30, 30]
    assert sum(new for new, _ in counts) == len(api.open_corpus("c")) == 30


@pytest.mark.slow
@pytest.mark.parametrize(
    "command",
    ["predict a.json out=o", "import a.json root=o", "capture kernel=gather only=gather backend=estimate root=o"],
)
def test_the_rerun_of_a_killed_command_leaves_nothing_partial(tracegen, tmp_path, command):
    script = (
        "import os, sys; from tracegen.cli.main import main\n"
        "os.fsync = lambda file: '/o/' in os.readlink(f'/proc/self/fd/{file}') and os.kill(os.getpid(), 9)\n"
        "main(sys.argv[1:])"
    )
    assert run_python("-c", script, *command.split(), cwd=tmp_path).returncode == -signal.SIGKILL
    assert list(OUT.rglob("*.partial"))
    tracegen(*command.split())
    assert held(OUT) and not hidden(OUT)
