"""Scoring a trained model on a part of a corpus."""

from pathlib import Path

from tracegen.corpus.assign import PARTS
from tracegen.corpus.index import read_index
from tracegen.corpus.splits import current_split
from tracegen.evaluation.scoring import Evaluation, evaluate
from tracegen.networks.model import Model
from tracegen.system.errors import InputError
from tracegen.traces.npz import MAX_ARRAY_BYTES


def evaluate_part(model: Model, root: Path | None, part: str, max_bytes: int = MAX_ARRAY_BYTES) -> Evaluation:
    """Score the model on `train`, `val`, `test` or `all` of the corpus in `root`, by default the one it trained on."""
    if part not in (*PARTS, "all"):
        raise InputError(f"part={part} is unknown; choose from {', '.join(PARTS)}, all")
    if not root and not Path(model.meta.corpus).is_absolute():
        raise InputError(
            f"{model.path or 'the model'}: was trained on a whole corpus; score it on another with root=DIR part=all"
        )
    root = root or Path(model.meta.corpus)
    if not root.is_dir():
        raise InputError(f"{root}: no such corpus; name the one to score on with root=DIR")
    entries = read_index(root, max_bytes)
    return evaluate(model, entries if part == "all" else current_split(root, entries).parts[part], part)
