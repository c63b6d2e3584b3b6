"""`train --multirun`: checking every job before the first one trains, and keeping all of them in one folder."""

import io
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, redirect_stderr
from pathlib import Path

import msgspec
from lightning.pytorch.utilities import rank_zero_only
from omegaconf import DictConfig

from tracegen.api.composing import Configs, Runner, job_overrides, multirun, quoted, values_of
from tracegen.api.parent import SHIPPED
from tracegen.api.places import SWEEP, last_written, run_folder
from tracegen.api.runs import as_text, run_config, text_of
from tracegen.api.settings import Invocation
from tracegen.api.sweeps import (
    FAILURE,
    HYDRA_LOG,
    Job,
    Record,
    checkpoint_at,
    differing,
    is_as_asked,
    read_sweep,
    recorded_jobs,
)
from tracegen.api.training_data import init_of, training_settings
from tracegen.corpus.index import read_index
from tracegen.evaluation.sweeps import Sweep
from tracegen.networks.checkpoint import BEST, LAST, read_checkpoint
from tracegen.report.sweep import sweep_tables
from tracegen.system.console import complain
from tracegen.system.errors import InputError
from tracegen.system.files import user_path, write_json, write_text
from tracegen.system.outputs import set_aside_result, sole_writer
from tracegen.training.settings import is_one_process


def train_sweep(configs: Configs, overrides: Sequence[str], run: Runner, show: Callable[[Sweep], None]) -> None:
    """Call `run` for each job, which trains into the subfolder with its number, and then `show` with the runs.

    A job that fails does not stop the others. Its error is raised at the end.
    """
    calls, jobs = [], []
    for words in job_overrides(configs, overrides):
        calls.append(configs.invocation(config := configs.compose(words), words))
        given = {key: text_of(value) for key, value in values_of(words).items()}
        jobs.append(Job(given, as_text(config)))
    _check(calls)
    out, resume = calls[0].path("out"), bool(calls[0].get("resume", bool))
    if resume and not out and not ((out := last_written(LAST)) and out.is_dir()):
        raise InputError("the newest run under runs/ is not one of a sweep; name the sweep to resume with out=DIR")
    rank: int = getattr(rank_zero_only, "rank", 0)
    if out and rank and not is_one_process(calls[0].settings["trainer"]):
        multirun(configs, [*overrides, quoted(f"out={out}")], run)  # of Slurm's tasks, the first keeps the record
        return
    with run_folder(out) as folder, sole_writer(folder, "train"):
        if resume:
            _require_same_jobs(folder, jobs)
            set_aside_result(folder, "table of runs", sweep_tables)
        else:
            set_aside_result(folder, "sweep", _sweep_files)
        write_json(folder / SWEEP, msgspec.to_builtins(Record(jobs)))
        whole_path = folder.absolute()

        def run_job(config: DictConfig, number: int, swept: list[str]) -> int:
            with _failure_kept(whole_path / str(number)):
                return run(config, number, swept)

        logs = None if "${" in str(whole_path) else folder  # Hydra would resolve that in the path of its logs
        try:
            multirun(configs, [*overrides, quoted(f"out={folder}")], run_job, logs)
        except Exception as error:
            if not (failed := sum((folder / str(number) / FAILURE).exists() for number in range(len(jobs)))):
                raise
            show(read_sweep(folder))
            if isinstance(error, InputError):
                raise InputError(f"{failed} of {len(jobs)} jobs failed, the first with: {error}") from None
            raise
    show(read_sweep(folder))


@contextmanager
def _failure_kept(folder: Path) -> Iterator[None]:
    (folder / FAILURE).unlink(missing_ok=True)
    try:
        yield
    except Exception as error:
        complain(reason := str(error) if isinstance(error, InputError) else repr(error))
        write_text(folder / FAILURE, reason + "\n")
        raise


def _check(calls: Sequence[Invocation]) -> None:
    """Refuse what a later job would refuse, as far as that shows without training."""
    with redirect_stderr(io.StringIO()):  # each job gives its notices when it starts
        for call in calls:
            training_settings(call)
    for key in ("out", "resume"):
        if len({str(call.settings[key]) for call in calls}) > 1:
            raise InputError(f"the jobs differ in {key}, and a sweep has one folder; give all the same {key}=")
    for init in dict.fromkeys(filter(None, map(init_of, calls))):
        if init != SHIPPED:
            _check_parent(user_path(init), calls[0].path("out"))
    splits: dict[tuple[Path | None, str], object] = {}
    for call in calls:
        root, data, split = call.path("root"), call.settings["data"]["name"], call.settings["split"]
        if (root or data != "kernelsight") and splits.setdefault((root, "" if root else data), split) != split:
            raise InputError(
                "the jobs differ in split=, and a corpus has only one split; "
                "copy the corpus, and train on each copy with its own root= and split="
            )
    for root in filter(None, dict.fromkeys(root for root, _ in splits)):
        read_index(root, calls[0].get("max_array_bytes", int))


def _check_parent(path: Path, out: Path | None) -> None:
    read_checkpoint(path := checkpoint_at(path))
    if out and out.is_dir() and any(path.resolve().is_relative_to(old.resolve()) for old in _sweep_files(out)):
        raise InputError(f"{out}: holds the model of init=, which the sweep has to leave there; give another out=")


def _require_same_jobs(folder: Path, jobs: Sequence[Job]) -> None:
    """A job goes on from the checkpoint with its number, which must not be that of other settings."""
    before = recorded_jobs(folder)
    remedy = "repeat its swept settings in their order, or leave out resume=true"
    if len(before) > len(jobs):
        raise InputError(f"{folder}: its sweep has {len(before)} jobs, not {len(jobs)}; {remedy}")
    keys = ["seed", *differing(job.settings for job in jobs), *differing(job.settings for job in before)]
    for number, job in enumerate(jobs):
        saved = as_text(run_config(folder / str(number) / LAST))
        then = before[number].settings if number < len(before) else saved
        for key in filter(is_as_asked, keys if saved else ()):
            if (old := then.get(key, "null")) != (new := job.settings.get(key, "null")):
                raise InputError(f"{folder}: its job {number} has {key}={old}, not {new}; {remedy}")


def _sweep_files(folder: Path) -> list[Path]:
    """What an earlier sweep left in the folder. Numbered folders that hold no run are the user's."""
    marks = (BEST, LAST, FAILURE, ".hydra")
    numbered = [path for path in sorted(folder.iterdir()) if path.name.isdecimal()]
    jobs = [path for path in numbered if any((path / mark).exists() for mark in marks)]
    return [*sweep_tables(folder), *jobs, folder / HYDRA_LOG, folder / SWEEP]
