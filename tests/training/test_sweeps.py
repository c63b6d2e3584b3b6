import csv
import shutil
import statistics
from dataclasses import replace
from pathlib import Path

import pytest
from builders import REPOSITORY, planted_corpus

from tracegen import InputError, Sweep, evaluate, load_model
from tracegen.api.composing import Configs, job_overrides, swept, values_of
from tracegen.cli.main import main
from tracegen.evaluation.sweeps import Run, Validation
from tracegen.networks.checkpoint import read_checkpoint
from tracegen.report.sweep import write_sweep
from tracegen.training import fitting

QUICK = ("root=c", "fit.min_crops=256", "fit.batch_size=64", "model.width=16", "trainer.max_epochs=1")
SWEEP = ("train", "--multirun", *QUICK)
GRID = ("without=null,[sass_*,pipe*]", "seed=0,1")
SAME = Validation("bins", None, ("measured", "/c"), ("a", "b"))

pytestmark = pytest.mark.usefixtures("blank_figures")


def rows(path):
    with Path(path).open(newline="") as stream:
        return list(csv.DictReader(stream))


def column(path, name):
    return [row[name] for row in rows(path)]


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sweep")
    planted_corpus(folder / "c")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        assert main([*SWEEP, *GRID]) == 0
    return folder


@pytest.fixture
def grid(trained, tmp_path):
    """The folder of a sweep of two settings and two seeds, which is the only one under `runs/`."""
    shutil.copytree(trained, tmp_path, dirs_exist_ok=True)
    (folder,) = (tmp_path / "runs").iterdir()
    return folder


def run(name, setting, seed, l2, l1=0.9, **fields):
    scores = {"val_l1_macro_f1": l1, "val_l2_macro_f1": l2, "trace_l2_macro_f1": 1 - (l2 or 0)}
    made = Run(Path(name), {"x": setting, "seed": str(seed)}, "finished", "", "measured", seed, 1, "l2")
    return replace(made, **{"validation": SAME, "scores": scores} | fields)


def sweep(*runs):
    return Sweep(Path("sweep"), runs, True)


def test_the_best_setting_has_the_best_mean_validation_score():
    found = sweep(run("0", "a", 0, 0.9), run("1", "a", 1, 0.1), run("2", "b", 0, 0.6), run("3", "b", 1, 0.7))
    assert found.best == Path("3")
    first, second = found.per_setting()
    assert (first["best"], second["best"], second["runs"]) == (False, True, "2 3")
    assert first["trace_l2_macro_f1_mean"] > second["trace_l2_macro_f1_mean"]
    assert second["val_l2_macro_f1_std"] == round(statistics.stdev([0.6, 0.7]), 4)


def test_one_seed_has_no_spread_however_often_it_ran():
    (row,) = sweep(run("0", "a", 0, 0.5), run("1", "a", 0, 0.5)).per_setting()
    assert (row["n_seeds"], row["val_l2_macro_f1_mean"], row["val_l2_macro_f1_std"]) == (1, 0.5, None)


@pytest.mark.parametrize(
    ("fields", "reason"),
    [
        ({"validation": SAME._replace(steps="launches")}, "bins and others launches"),
        ({"validation": SAME._replace(folds=3)}, "folds="),
        ({"validation": SAME._replace(corpus=("simulated", "/c"))}, "different corpora"),
        ({"validation": SAME._replace(traces=("a",))}, "different traces"),
        ({"validation": None}, "not every run"),
        ({"leaks": True}, "share groups"),
        ({"scores": {}}, "no level"),
    ],
)
def test_runs_that_cannot_be_ranked_have_no_best(fields, reason):
    found = sweep(run("0", "a", 0, 0.5), run("1", "b", 0, 0.9, **fields))
    assert found.best is None
    assert reason in found.choice.reason
    assert not any(row["best"] for row in found.per_run() + found.per_setting())


@pytest.mark.parametrize("other", [{"l2": 0.1, "target": "l1"}, {"l2": None}])
def test_runs_are_compared_on_a_score_that_all_share(other):
    found = sweep(run("0", "a", 0, 0.9, l1=0.8), run("1", "b", 0, **other))
    assert found.best == Path("1")
    assert "at L1" in found.choice.reason


def test_an_unfinished_run_is_in_no_mean_and_is_never_the_best():
    found = sweep(run("0", "a", 0, 0.5), run("1", "a", 1, 0.9, status="unfinished"))
    assert found.best == Path("0")
    assert found.per_setting()[0]["val_l2_macro_f1_mean"] == 0.5


def test_settings_stay_text(tmp_path):
    write_sweep(tmp_path, sweep(run("0", "=1+1", 0, 0.5), run("1", '[a,"b"]', 0, 0.5)))
    for name in ("runs.csv", "runs_by_setting.csv"):
        assert column(tmp_path / name, "x") == ["'=1+1", '[a,"b"]']


@pytest.mark.parametrize(
    ("text", "values"),
    [("a*,b: c [%]", ["a*", "b: c [%]"]), ("null,[a [%],b]", [None, "[a [%],b]"]), ("[a,b", ["[a,b"])],
)
def test_without_is_swept_at_commas_outside_brackets(text, values):
    jobs = job_overrides(Configs("train"), [swept(f"without={text}")])
    assert [values_of(job)["without"] for job in jobs] == values


def test_a_bare_evaluate_scores_the_whole_sweep_and_reports_on_the_best(tracegen, grid):
    printed = tracegen("evaluate").out
    table = rows(grid / "runs.csv")
    assert [(row["without"], row["seed"]) for row in table] == [
        (without, seed) for without in ("null", "[sass_*,pipe*]") for seed in "01"
    ]
    for row in table:
        alone = evaluate(grid / row["run"]).metrics
        stored = read_checkpoint(grid / row["run"] / "model.ckpt")[0].validation
        assert float(row["bin_l2_macro_f1"]) == round(alone["bin"]["l2"]["macro_f1"], 4)
        assert float(row["val_l2_macro_f1"]) == round(stored["l2_macro_f1"], 4)
    assert [path.parent.name for path in grid.glob("*/report.html")] == [r["run"] for r in table if r["best"] == "True"]
    assert column(grid / "runs_by_setting.csv", "n_seeds") == ["2", "2"]
    assert "[sass_*,pipe*]" in printed
    assert "±" in printed

    tracegen("evaluate", "part=train")
    assert rows(grid / "earlier/1/runs.csv") == table
    assert set(column(grid / "runs.csv", "leaks")) == {"True"}


def test_python_gives_the_sweep_and_writes_only_into_out(grid, tmp_path):
    before = set(grid.rglob("*"))
    found = evaluate(grid, part="val", importance=True)
    assert all(row["bin_l2_macro_f1"] == row["val_l2_macro_f1"] for row in found.per_run())
    assert len(found.evaluation.importance.channels) == 24
    evaluate(grid, out=tmp_path / "paper")
    assert (tmp_path / "paper" / found.best.name / "report.html").exists()
    assert len(rows(tmp_path / "paper/runs.csv")) == 4
    assert set(grid.rglob("*")) == before
    with pytest.raises(InputError, match=f"the best, {found.best}"):
        load_model(grid)


@pytest.mark.parametrize(
    "words",
    [
        ("predict", str(REPOSITORY / "tests/stored/v2/corpus"), "ckpt={}"),
        ("train", "root=c", "init={}"),
        ("train", "--multirun", "root=c", "seed=0,1", "init={}"),
    ],
)
def test_a_command_that_needs_one_model_names_the_best_run(tracegen, grid, words):
    error = tracegen(*(word.replace("{}", str(grid)) for word in words), status=2).err
    assert "holds a sweep; name one of its runs, such as the best" in " ".join(error.split())


def test_a_shorter_sweep_takes_the_place_of_a_longer_one(tracegen, grid):
    (grid / "7").mkdir()
    (grid / "7/mine.txt").write_text("mine")
    printed = tracegen(*SWEEP, "fit.splice=0,1", f"out={grid}").out
    assert f"To score the best:  tracegen evaluate ckpt={evaluate(grid).best}" in printed
    assert "its spread is unknown" in printed
    assert [row["fit.splice"] for row in evaluate(grid).per_run()] == ["0", "1"]
    assert len(evaluate(grid / "earlier/1").runs) == 4
    assert (grid / "7/mine.txt").exists()


def test_a_sweep_is_resumed_only_with_its_own_jobs(tracegen, grid):
    assert "--multirun" in tracegen("train", *QUICK, "resume=true", status=2).err
    assert "--multirun" in tracegen("train", *QUICK, "resume=true", f"out={grid}", status=2).err
    assert "job 1 has" in tracegen(*SWEEP, *reversed(GRID), "resume=true", status=2).err
    assert "has 4 jobs" in tracegen(*SWEEP, "seed=0,1", "resume=true", status=2).err
    tracegen(*SWEEP, *GRID, "resume=true", "trainer.max_epochs=2")
    lasts = [read_checkpoint(grid / f"{job}/last.ckpt")[0] for job in range(4)]
    assert [(meta.epoch, meta.seed) for meta in lasts] == [(2, 0), (2, 1)] * 2


def test_a_job_that_was_trained_further_by_hand_is_another_setting(tracegen, grid):
    tracegen("train", *QUICK, f"out={grid}/0", "resume=true", "trainer.max_epochs=2")
    found = evaluate(grid)
    assert [row["trainer.max_epochs"] for row in found.per_run()] == ["2", "1", "1", "1"]
    assert [row["runs"] for row in found.per_setting()] == ["0", "1", "2 3"]


def test_fine_tuning_is_swept_beside_training_from_scratch(tracegen, grid):
    words = (*SWEEP, f"init=null,{grid}/0", "seed=0,1")
    assert "holds the model of init=" in tracegen(*words, f"out={grid}", status=2).err
    tracegen(*words, "out=s")
    found = evaluate("s")
    assert [setting.settings for setting in found.settings] == [{"init": "null"}, {"init": f"{grid}/0"}]
    assert found.best
    assert "fine-tuned" in tracegen("evaluate", "ckpt=s/2").out


def test_evaluate_names_what_a_model_leaves_out_and_its_top_channels(tracegen, grid):
    printed = tracegen("evaluate", f"ckpt={grid}/2", "importance=true").out
    meta, importance = load_model(grid / "2").meta, evaluate(grid / "2", importance=True).importance
    assert f"leaves out {len(meta.without)} of its 24 channels" in printed
    assert all(row["name"] in printed for row in importance.channels[:5] + importance.families if row["rank"])
    assert column(grid / "2/importance.csv", "name") == [row["name"] for row in importance.rows()]
    assert "choose from png, pdf, svg" in tracegen("evaluate", "figures=jpg", status=2).err
    with pytest.raises(InputError, match="out=DIR"):
        evaluate(grid / "2", figures="pdf")


def test_a_failed_job_is_listed_and_does_not_stop_the_others(tracegen, tmp_path):
    planted_corpus(tmp_path / "c")
    printed = tracegen(*SWEEP, "out=s", "channels=launch,counters", status=2)
    assert "1 of 2 jobs failed" in printed.err
    assert "ckpt=s/1" in printed.out
    tracegen("evaluate", "ckpt=s")
    assert column("s/runs.csv", "status") == ["failed", "finished"]
    assert "`launch`" in column("s/runs.csv", "note")[0]


def test_a_killed_sweep_lists_the_jobs_that_it_did_not_finish(tracegen, tmp_path, monkeypatch):
    planted_corpus(tmp_path / "c")
    begin = fitting.Learner.on_train_epoch_start

    def interrupted(learner):
        if learner.current_epoch == 1 and Path("s/1/last.ckpt").exists():
            raise SystemExit(1)
        begin(learner)

    monkeypatch.setattr(fitting.Learner, "on_train_epoch_start", interrupted)
    with pytest.raises(SystemExit):
        tracegen(*SWEEP, "out=s", "trainer.max_epochs=2", "seed=0,1,2")
    tracegen("evaluate", "ckpt=s")
    assert column("s/runs.csv", "status") == ["finished", "unfinished", "no model"]
    assert column("s/runs_by_setting.csv", "runs") == ["0"]
    assert "with 1 of 2 epochs complete" in tracegen("evaluate", "ckpt=s/1").out
    assert "stopped" not in tracegen("evaluate", "ckpt=s/0").out


def test_a_run_that_used_up_its_steps_is_ranked_and_one_out_of_patience_is_finished(tracegen, tmp_path):
    planted_corpus(tmp_path / "c")
    still = ("trainer.max_epochs=4", "fit.patience=1", "fit.learning_rate=1e-30")
    tracegen(*SWEEP, *still, "out=s", "+trainer.max_steps=2,100")
    found = evaluate("s")
    assert read_checkpoint(Path("s/1/last.ckpt"))[0].epoch == 2
    assert [run.status for run in found.runs] == ["max_steps", "finished"]
    assert len(found.settings) == 2
    assert "stopped" in repr(evaluate(shutil.copy("s/0/model.ckpt", "alone.ckpt"), "c"))


@pytest.mark.parametrize(
    ("setting", "reason"),
    [("split=grouped,stratified", "only one split"), ("fit.splice=0,7", "out of range"), ("root=absent", "absent")],
)
def test_a_sweep_is_refused_before_its_first_job(tracegen, tmp_path, setting, reason):
    planted_corpus(tmp_path / "c")
    assert reason in tracegen(*SWEEP, setting, status=2).err
    assert not (tmp_path / "runs").exists()


def test_a_sweep_with_folds_gives_its_cross_validated_scores(tracegen, tmp_path):
    planted_corpus(tmp_path / "c")
    tracegen(*SWEEP, "folds=3", "seed=0,1")
    assert "best run by cross-validation" in tracegen("evaluate", "out=o").out
    assert all(column("o/runs.csv", "val_l2_macro_f1"))
    assert column("o/runs.csv", "part") == ["", ""]


def test_a_sweep_on_a_split_that_leaks_has_no_best(tracegen, tmp_path):
    planted_corpus(tmp_path / "c")
    for trace in list((tmp_path / "c").glob("kernels/*/_out/*/dt-fp16_s42")):
        for seed in (43, 44):
            shutil.copytree(trace, trace.with_name(f"dt-fp16_s{seed}"))
    printed = tracegen(*SWEEP, "split=stratified", "seed=0,1").out
    assert "(leaks)" in printed
    assert "There is no best run" in printed
    assert "ckpt=DIR" in tracegen("evaluate", "importance=true", status=2).err


@pytest.mark.usefixtures("groups_as_stored")
def test_a_sweep_of_version_2_is_scored(tracegen, tmp_path):
    stored = REPOSITORY / "tests/stored/v2"
    shutil.copytree(stored / "corpus", tmp_path / "c")
    for job in "01":
        shutil.copytree(stored / "run", f"runs/old/{job}")
    printed = tracegen("evaluate", "root=c", "part=all").out
    assert "has no record of a sweep" in printed
    assert "There is no best run" in printed  # the corpus that they name is absent
    assert all(column("runs/old/runs.csv", "bin_l1_accuracy"))
