"""`tracegen.load_model`, and `tracegen.evaluate`, which the command of that name calls."""

from pathlib import Path
from typing import Literal

from torch import nn

from tracegen.api.corpora import Corpus, folder_of
from tracegen.api.places import newest
from tracegen.corpus.assign import PARTS
from tracegen.corpus.index import read_index
from tracegen.corpus.splits import current_split
from tracegen.evaluation import scoring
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
    if isinstance(model, Model) and architecture:
        raise InputError("the model is loaded already, with its architecture; leave out architecture=")
    model = model if isinstance(model, Model) else load_model(model, architecture)
    if part not in (*PARTS, "all"):
        raise InputError(f"part={part} is unknown; choose from {', '.join(PARTS)}, all")
    if not (root := folder_of(root)) and not Path(model.meta.corpus).is_absolute():
        raise InputError(
            f"{model.path or 'the model'}: was trained on a whole corpus; score it on another with root=DIR part=all"
        )
    root = root or Path(model.meta.corpus)
    if not root.is_dir():
        raise InputError(f"{root}: no such corpus; name the one to score on with root=DIR")
    entries = read_index(root, max_array_bytes)
    result = scoring.evaluate(model, entries if part == "all" else current_split(root, entries).parts[part], part)
    if out:
        from tracegen.report.evaluation import write_evaluation  # only now, since it imports Matplotlib

        write_evaluation(user_path(out), model, result)
    return result
