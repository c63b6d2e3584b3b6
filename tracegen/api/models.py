"""`tracegen.load_model`, and `tracegen.evaluate`, which the command of that name calls."""

from contextlib import suppress
from itertools import product
from pathlib import Path
from typing import Literal

from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException
from torch import nn
from yaml import YAMLError

from tracegen.api.corpora import Corpus, folder_of
from tracegen.api.places import newest
from tracegen.corpus.assign import PARTS
from tracegen.corpus.index import read_index
from tracegen.evaluation import scoring
from tracegen.evaluation.scoring import Evaluation
from tracegen.evaluation.seen import trace_digests
from tracegen.networks.checkpoint import BEST, CONFIG, CONFIG_MARK, SPARE_CONFIG
from tracegen.networks.meta import ModelMeta, Seen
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


def corpus_of(checkpoint: Path | None, meta: ModelMeta) -> Path:
    """The corpus that a model was trained on, as the config of its run names it."""
    if Path(meta.corpus).is_absolute():
        return Path(meta.corpus)
    folders = [checkpoint.resolve().parent] if checkpoint else []
    folders += [folder.parent for folder in folders if folder.name == "epochs"]
    for folder, name in product(folders, (SPARE_CONFIG, CONFIG)):
        with suppress(OSError, UnicodeError, YAMLError, OmegaConfBaseException):
            text = (folder / name).read_text("utf-8-sig")
            if text.startswith(CONFIG_MARK) and (root := OmegaConf.select(OmegaConf.create(text), "root")):
                return user_path(str(root))
    raise InputError(
        f"{checkpoint or 'the model'}: does not say where its corpus is, and its run's {CONFIG} is not beside it; "
        "name the corpus with root=DIR"
    )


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

    Test traces whose group the model saw in training or validation are left out, and counted.
    With `out`, the files of `tracegen evaluate` are written into that folder. `architecture` is as in `load_model`.
    """
    if isinstance(model, Model) and architecture:
        raise InputError("the model is loaded already, with its architecture; leave out architecture=")
    model = model if isinstance(model, Model) else load_model(model, architecture)
    if part not in (*PARTS, "all"):
        raise InputError(f"part={part} is unknown; choose from {', '.join(PARTS)}, all")
    if not (root := folder_of(root)) and model.meta.validated_on == Seen():
        raise InputError(
            f"{model.path or 'the model'}: was trained on a whole corpus; score it on another with root=DIR part=all"
        )
    folder = root or corpus_of(model.path, model.meta)
    if not folder.is_dir():
        raise InputError(f"{folder}: no such corpus; name the one to score on with root=DIR")
    entries = read_index(folder, max_array_bytes)
    if not root and trace_digests(e.path for e in entries).isdisjoint(trace_digests(model.meta.trained_on.traces)):
        raise InputError(f"{folder}: holds none of the model's training traces; name the corpus with root=DIR")
    result = scoring.evaluate(model, entries, part)
    if out:
        from tracegen.report.evaluation import write_evaluation  # only now, since it imports Matplotlib

        write_evaluation(user_path(out), model, result)
    return result
