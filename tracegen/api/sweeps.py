"""Reading a sweep's folder: which jobs it had, how each ended, and what it was validated on."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import msgspec
from torch import nn

from tracegen.api.places import SWEEP
from tracegen.api.runs import as_text, corpus_of, run_config, setting_in, stop_of
from tracegen.api.settings import Invocation
from tracegen.corpus.index import read_index
from tracegen.evaluation import scoring
from tracegen.evaluation.items import Items
from tracegen.evaluation.seen import seen_of, trace_digests
from tracegen.evaluation.sweeps import VALIDATION, Run, Sweep, Validation
from tracegen.evaluation.validation import to_validation, validation_levels
from tracegen.labels.taxonomy import LEVELS
from tracegen.networks.architectures.registry import ARCHITECTURES
from tracegen.networks.checkpoint import BEST, CONFIG, LAST, read_checkpoint
from tracegen.networks.meta import ModelMeta, Seen
from tracegen.networks.model import Model
from tracegen.system.errors import InputError

HYDRA_LOG = "multirun.yaml"
FAILURE = "failed.txt"
"""The file in a job's folder that says why it failed."""
_SET_BY_INIT = ("init", "model.", "steps", "channels", "without", "fit.fine_tuning_rate")


class Job(msgspec.Struct):
    """What a sweep asked of one job. Its folder has its number."""

    overrides: dict[str, str]
    settings: dict[str, str]
    """Its whole config, by dotted keys."""


class Record(msgspec.Struct):
    """The file that a sweep writes before its first job."""

    jobs: list[Job]


def recorded_jobs(folder: Path) -> list[Job]:
    """The jobs of the sweep in a folder. None are known of a sweep of an earlier release."""
    if not (path := folder / SWEEP).is_file():
        return []
    try:
        return msgspec.json.decode(path.read_bytes(), type=Record).jobs
    except (msgspec.MsgspecError, UnicodeError) as error:
        raise InputError(f"{path}: is damaged ({error}); remove it to take all the runs in its folder") from None


def differing(tables: Iterable[Mapping[str, str]]) -> list[str]:
    """The keys that do not have the same value in all tables."""
    tables = list(tables)
    keys = dict.fromkeys(key for table in tables for key in table)
    return [key for key in keys if len({table.get(key, "null") for table in tables}) > 1]


def is_as_asked(key: str) -> bool:
    """Whether a run saves this setting as it was given. It saves the folders and the split that it used."""
    return key.partition(".")[0] not in ("out", "resume", "root", "split")


def is_sweep(folder: Path) -> bool:
    """Whether a path stands for several runs. A folder that has held both a run and a sweep stands for the later."""
    record, model = folder / SWEEP, folder / BEST
    if model.exists():
        return record.exists() and record.stat().st_mtime_ns > model.stat().st_mtime_ns
    return record.exists() or (folder / HYDRA_LOG).exists() or bool(_runs_in(folder))


def checkpoint_at(path: Path, architecture: str | type[nn.Module] | None = None) -> Path:
    """The checkpoint that a file or a run's folder stands for. A sweep's folder is refused, naming its best run."""
    if is_sweep(path):
        sweep = read_sweep(path, architecture)
        example = f"such as the best, {sweep.best}" if sweep.best else f"such as {sweep.runs[0].folder}"
        raise InputError(f"{path}: holds a sweep; name one of its runs, {example}")
    return path / BEST if path.is_dir() else path


def require_single_run(call: Invocation) -> None:
    """Refuse to resume a sweep's folder as one run, which would start from the beginning."""
    out = call.path("out")
    if call.job is None and call.settings["resume"] and out and (out / SWEEP).exists() and not (out / LAST).exists():
        raise InputError(
            f"{out}: holds a sweep; repeat its --multirun command with resume=true, or name one of its runs"
        )


def read_sweep(folder: Path, architecture: str | type[nn.Module] | None = None) -> Sweep:
    """The runs of the sweep in a folder with their validation scores, or without a record, all the runs in it."""
    jobs = recorded_jobs(folder)
    if not (folders := [folder / str(number) for number in range(len(jobs))] or _runs_in(folder)):
        raise InputError(
            f"{folder}: holds only the logs of a sweep, whose runs an earlier tracegen put into its out= or else "
            f"beside the logs; name the folder that holds the runs, as in ckpt={folder.parent}"
        )
    settings = _settings(jobs, [as_text(run_config(run / BEST)) for run in folders])
    return Sweep(folder, [_run(*pair, architecture) for pair in zip(folders, settings, strict=True)], bool(jobs))


def model_of(run: Run, architecture: str | type[nn.Module] | None) -> Model:
    """A run's best epoch. `architecture` is for those runs that do not have a built-in one."""
    return Model.load(run.folder, architecture if run.own_architecture else None)


def _runs_in(folder: Path) -> list[Path]:
    runs = {path.parent for name in (BEST, CONFIG) for path in folder.glob(f"[!.]*/{name}")}
    runs = {run for run in runs if (run / BEST).exists() or run_config(run / BEST)}
    return sorted(runs, key=lambda run: (int(run.name) if run.name.isdecimal() else -1, run.name))


def _settings(jobs: Sequence[Job], saved: Sequence[Mapping[str, str]]) -> list[dict[str, str]]:
    """What differs among the runs: as it was swept, and as their `saved` configs have it where they say otherwise."""
    keys = [key for key in differing(filter(None, saved)) if key not in ("out", "resume")]
    if not jobs:
        return [{key: config.get(key, "") for key in keys} for config in saved]
    swept = differing(job.overrides for job in jobs)
    changed = [_changes(job, config, keys) for job, config in zip(jobs, saved, strict=True)]
    further = [key for key in keys if is_as_asked(key) and any(key in changes for changes in changed)]
    return [
        {key: changes.get(key, job.overrides.get(key, job.settings.get(key, ""))) for key in (*swept, *further)}
        for job, changes in zip(jobs, changed, strict=True)
    ]


def _changes(job: Job, saved: Mapping[str, str], keys: Sequence[str]) -> dict[str, str]:
    """The settings in which a job's run departs from the sweep, as after a resume by hand."""
    is_tuned = "null" not in (job.settings.get("init", "null"), saved.get("init", "null"))
    keys = [key for key in keys if saved and not (is_tuned and key.startswith(_SET_BY_INIT))]
    return {key: saved.get(key, "") for key in keys if saved.get(key) != job.settings.get(key)}


def _run(folder: Path, settings: Mapping[str, str], architecture: str | type[nn.Module] | None) -> Run:
    failure = (folder / FAILURE).read_text("utf-8", "replace").strip() if (folder / FAILURE).is_file() else ""
    if not (folder / BEST).exists():
        return Run(folder, settings, "failed" if failure else "no model", failure)
    try:
        meta = read_checkpoint(folder / BEST)[0]
    except InputError as error:
        return Run(folder, settings, "failed", failure or str(error))
    config, name, stop = run_config(folder / BEST), meta.architecture.name, stop_of(folder / BEST, meta)
    run = Run(
        folder,
        settings,
        "finished" if not stop else "failed" if failure else "max_steps" if stop.by_max_steps else "unfinished",
        failure,
        source=meta.source,
        seed=meta.seed,
        epoch=meta.epoch,
        target=setting_in(config, "fit.target") or "",
        own_architecture="" if name in ARCHITECTURES else name,
        leaks=meta.validation_leaks,
    )
    if meta.validated_on is None:
        try:
            meta, leaks = _validated_again(model_of(run, architecture))
        except InputError as error:
            return replace(run, note=failure or f"its validation scores are unknown: {error}")
        run = replace(run, leaks=leaks)
    if not (levels := validation_levels(meta)):
        return run
    folds = setting_in(config, "folds") if meta.validated_on == Seen() else None
    traces = (meta.validated_on if meta.validated_on and meta.validated_on.traces else meta.trained_on).traces
    support = sorted((key, count) for key, count in meta.validation.items() if "_support_" in key)
    corpus = (meta.source, str(setting_in(config, "root")))
    return replace(
        run,
        validation=Validation(meta.steps, folds, corpus, (frozenset(trace_digests(traces)), *support)),
        scores={VALIDATION[level]: scores.get("macro_f1") for level, scores in levels.items()},
    )


def _validated_again(model: Model) -> tuple[ModelMeta, bool]:
    """The meta with scores on its corpus's val part, and whether they leak. Earlier releases did not store that."""
    result = scoring.evaluate(model, read_index(corpus_of(model.path, model.meta)), "val")
    groups = [entry.group for entry in result.entries]
    validation: dict[str, float] = {}
    for level in LEVELS:
        validation |= to_validation(Items.of(f"step.{level}", result.traces, result.predictions, groups), {})
    meta = msgspec.structs.replace(model.meta, validation=validation, validated_on=seen_of(result.entries))
    return meta, result.metrics["data"]["leaks"]
