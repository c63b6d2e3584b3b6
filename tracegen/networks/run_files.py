"""The files in a run's folder, and telling tracegen's own from a user's files of the same names."""

from pathlib import Path

from tracegen.files import set_aside
from tracegen.progress import notice

BEST, LAST = "model.ckpt", "last.ckpt"
CONFIG, CURVES = "config.yaml", "metrics.csv"
CONFIG_MARK = "# The settings of a tracegen run.\n"
"""The first line of every config that a run saves."""

_SPARE_CONFIG = "tracegen_config.yaml"
_LOG_COLUMNS = {b"epoch", b"step", b"learning_rate", b"train_loss"}
_EVALUATION = ("metrics.json", "report.html", "per_class.csv", "predictions.csv", "confusion_l[12]*", "curves.png")
_LOGS = ("tensorboard", "epochs")


def is_foreign(path: Path) -> bool:
    """Whether there is a config or a CSV log at `path` that tracegen did not write."""
    if not path.is_file():
        return path.exists()
    with path.open("rb") as stream:
        first = stream.readline(1 << 16).strip()
    return not (first == CONFIG_MARK.strip().encode() or set(first.split(b",")) >= _LOG_COLUMNS)


def config_path(out: Path) -> Path:
    """Where the run in `out` keeps its config: `config.yaml`, unless a file of the user's has that name."""
    return out / (_SPARE_CONFIG if is_foreign(out / CONFIG) else CONFIG)


def set_aside_checkpoints(out: str | Path) -> None:
    """Move an earlier run in `out` to `out/earlier/N`. Its logs and scores go too, or they would pass for new."""
    out = Path(out)
    checkpoints = [out / name for name in (LAST, BEST) if (out / name).exists()]
    records = [path for path in (config_path(out), out / CURVES) if path.exists() and not is_foreign(path)]
    patterns = (_EVALUATION if checkpoints else ()) + (_LOGS if records else ())
    if earlier := checkpoints + records + [path for pattern in patterns for path in out.glob(pattern)]:
        notice(f"The earlier run is kept in {set_aside(earlier)}.")
