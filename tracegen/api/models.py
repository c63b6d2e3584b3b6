"""`tracegen.load_model`, and `tracegen.evaluate`, which the command of that name calls."""

from pathlib import Path
from typing import Literal

from torch import nn

from tracegen.api.corpora import Corpus, folder_of
from tracegen.api.evaluate import evaluate_part
from tracegen.api.places import newest
from tracegen.evaluation.scoring import Evaluation
from tracegen.networks.checkpoint import BEST
from tracegen.networks.model import Model
from tracegen.system.errors import InputError
from tracegen.system.files import user_path
from tracegen.traces.npz import MAX_ARRAY_BYTES


def load_model(path: str | Path, architecture: str | type[nn.Module] | None = None) -> Model:
    """Load a checkpoint, or the best one in a run's folder.

    Nothing that the file names is imported. If it was trained with your own architecture, give that again, as the
    class or as `module.Class`.
    """
    return Model.load(user_path(path), architecture)


def newest_model() -> Path:
    """The best checkpoint of the run under `runs/` that wrote one last."""
    if not (checkpoint := newest(BEST)):
        raise InputError(f"there is no runs/*/{BEST}; run `tracegen train`, or name a model with ckpt=FILE")
    return checkpoint


def evaluate(
    model: str | Path | Model,
    root: str | Path | Corpus | None = None,
    *,
    part: Literal["test", "val", "train", "all"] = "test",
    out: str | Path | None = None,
    architecture: str | type[nn.Module] | None = None,
    max_array_bytes: int = MAX_ARRAY_BYTES,
) -> Evaluation:
    """Score a model, a checkpoint or a run's folder on a part of a corpus, by default the one that it was trained on.

    With `out`, the files of `tracegen evaluate` are written into that folder. `architecture` is as in `load_model`.
    """
    model = as_model(model, architecture)
    result = evaluate_part(model, folder_of(root), part, max_array_bytes)
    if out:
        from tracegen.report.evaluation import write_evaluation  # only now, since it imports Matplotlib

        write_evaluation(user_path(out), model, result)
    return result


def as_model(model: str | Path | Model, architecture: str | type[nn.Module] | None) -> Model:
    """The model itself, or the one that `load_model` finds at that path."""
    if isinstance(model, Model) and architecture:
        raise InputError("the model is loaded already, with its architecture; leave out architecture=")
    return model if isinstance(model, Model) else load_model(model, architecture)
