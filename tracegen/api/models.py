"""`tracegen.load_model`, and `tracegen.evaluate`, which the command of that name calls."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Literal, TypedDict, Unpack, overload

from torch import nn

from tracegen.api.corpora import Corpus, folder_of
from tracegen.api.places import last_written
from tracegen.api.runs import corpus_of, stop_of
from tracegen.api.settings import typed
from tracegen.api.sweeps import checkpoint_at, is_sweep, model_of, read_sweep
from tracegen.corpus.assign import PARTS
from tracegen.corpus.index import Entry, read_index
from tracegen.evaluation import scoring
from tracegen.evaluation.explaining import training_entries
from tracegen.evaluation.importance import importance_of
from tracegen.evaluation.scoring import Evaluation
from tracegen.evaluation.seen import trace_digests
from tracegen.evaluation.sweeps import Run, Sweep
from tracegen.networks.checkpoint import BEST
from tracegen.networks.meta import Seen
from tracegen.networks.model import Model
from tracegen.report.sweep import write_sweep
from tracegen.system.console import notice
from tracegen.system.errors import InputError
from tracegen.system.files import user_path
from tracegen.traces.npz import MAX_ARRAY_BYTES

Part = Literal["test", "val", "train", "all"]
Figures = Literal["png", "pdf", "svg"]
_Index = Callable[[Path], Sequence[Entry]]


def load_model(path: str | Path, architecture: str | type[nn.Module] | None = None) -> Model:
    """Load a checkpoint, or the best one in a run's folder.

    Nothing that the file names is imported. If it was trained with your own architecture, give that again, as the
    class or as `module.Class`.
    """
    return Model.load(checkpoint_at(user_path(path), architecture), architecture)


def newest_model() -> Path:
    """The best checkpoint of the run under `runs/` that wrote one last, or the folder of its sweep."""
    if not (checkpoint := last_written(BEST)):
        raise InputError(f"there is no runs/*/{BEST}; run `tracegen train`, or name a model with ckpt=FILE")
    return checkpoint


class _Options(TypedDict, total=False):
    part: Part
    out: str | Path | None
    figures: Figures
    importance: bool
    architecture: str | type[nn.Module] | None
    max_array_bytes: int


@overload
def evaluate(model: Model, root: str | Path | Corpus | None = None, **options: Unpack[_Options]) -> Evaluation: ...
@overload
def evaluate(
    model: str | Path, root: str | Path | Corpus | None = None, **options: Unpack[_Options]
) -> Evaluation | Sweep: ...
def evaluate(
    model: str | Path | Model,
    root: str | Path | Corpus | None = None,
    *,
    part: Part = "test",
    out: str | Path | None = None,
    figures: Figures = "png",
    importance: bool = False,
    architecture: str | type[nn.Module] | None = None,
    max_array_bytes: int = MAX_ARRAY_BYTES,
) -> Evaluation | Sweep:
    """Score a model, a checkpoint or a run's folder on a part of a corpus, by default the one that it was trained on.

    Test traces whose group the model saw in training or validation are left out, and counted. With `out`, the files of
    `tracegen evaluate` are written into that folder, with `figures` in that format. With `importance`, the result's
    `importance` says how far the scores fall without each channel. `architecture` is as in `load_model`.

    The folder of a sweep gives a `Sweep` with the scores of all its runs. Only the best gets a report and `importance`.
    """
    if isinstance(model, Model) and architecture:
        raise InputError("the model is loaded already, with its architecture; leave out architecture=")
    if part not in (*PARTS, "all"):
        raise InputError(f"part={part} is unknown; choose from {', '.join(PARTS)}, all")
    figures, importance = typed(figures, Figures, "figures"), typed(importance, bool, "importance")
    if figures != "png" and not out:
        raise InputError(f"figures={figures} needs a folder to write them into; name one with out=DIR")
    root, out = folder_of(root), folder_of(out)
    index = cache(lambda folder: read_index(folder, max_array_bytes))

    if isinstance(model, Model) or not is_sweep(user_path(model)):
        model = model if isinstance(model, Model) else load_model(model, architecture)
        return _reported(model, _scored(model, root, part, index), index, out, figures, importance)

    sweep = read_sweep(user_path(model), architecture)
    if not sweep.best and (importance or figures != "png"):
        raise InputError(f"{sweep.choice.reason} So name the run to give importance= and figures= for, with ckpt=DIR")
    sweep = _with_scores(sweep, architecture, root, part, index)
    if out:
        write_sweep(out, sweep)
    if (best := sweep.choice.run) and sweep.evaluation:
        loaded, folder = model_of(best, architecture), out and out / best.folder.name
        sweep = replace(sweep, evaluation=_reported(loaded, sweep.evaluation, index, folder, figures, importance))
    return sweep


def _scored(model: Model, root: Path | None, part: str, index: _Index) -> Evaluation:
    if not root and model.meta.validated_on == Seen():
        raise InputError(
            f"{model.path or 'the model'}: was trained on a whole corpus; score it on another with root=DIR part=all"
        )
    folder = root or corpus_of(model.path, model.meta)
    if not folder.is_dir():
        raise InputError(f"{folder}: no such corpus; name the one to score on with root=DIR")
    entries = index(folder)
    if not root and trace_digests(e.path for e in entries).isdisjoint(trace_digests(model.meta.trained_on.traces)):
        raise InputError(f"{folder}: holds none of the model's training traces; name the corpus with root=DIR")
    result = scoring.evaluate(model, entries, part)
    if stop := stop_of(model.path, model.meta):
        result.metrics["warnings"].append(stop.sentence)
    return result


def _reported(
    model: Model, result: Evaluation, index: _Index, out: Path | None, figures: Figures, importance: bool
) -> Evaluation:
    """The evaluation with its importance if that is asked for. With `out`, its files are written."""
    if importance:
        result = replace(result, importance=importance_of(model, result))
    if out:
        from tracegen.report.evaluation import write_evaluation  # only now, since it imports Matplotlib

        training = _training_entries(model, result.entries[0].location.root, index)
        write_evaluation(out, model, result, figures=figures, training=training)
    return result


def _training_entries(model: Model, scored: Path, index: _Index) -> list[Entry]:
    """A model's training traces, from its own corpus. Only if that is not at hand, from the `scored` one."""
    with suppress(InputError, OSError):
        if entries := training_entries(model.meta, index(corpus_of(model.path, model.meta))):
            return entries
    return training_entries(model.meta, index(scored))


def _with_scores(
    sweep: Sweep, architecture: str | type[nn.Module] | None, root: Path | None, part: str, index: _Index
) -> Sweep:
    """The sweep with every model's scores on the `part`, and the best run's evaluation."""
    runs: list[Run] = []
    errors, of_best = [], None
    for number, run in enumerate(sweep.runs, 1):
        if run.validation and run.validation.folds and not root:
            run = replace(
                run, note="trained on a whole corpus; for further scores, give another with root=DIR part=all"
            )
        elif run.source:
            notice(f"Scoring {run.folder}, {number} of {len(sweep.runs)}.")
            try:
                result = _scored(model_of(run, architecture), root, part, index)
            except InputError as error:
                errors.append(error)
                run = replace(run, note=run.note or str(error))
            else:
                of_best = result if run is sweep.choice.run else of_best
                run = run.with_scores(result)
        runs.append(run)
    if not any(run.source for run in runs):
        raise InputError(f"{sweep.folder}: none of its runs has a model; mend what stopped them, and train again")
    is_scored = any(run.data for run in runs)
    if errors and not is_scored:
        raise errors[0]
    return replace(sweep, runs=runs, part=part if is_scored else "", evaluation=of_best)
