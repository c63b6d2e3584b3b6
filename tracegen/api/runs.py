"""What a run's folder says about its model: its settings, its corpus, and whether it trained to its end."""

from collections.abc import Mapping
from contextlib import suppress
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

import torch
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException
from yaml import YAMLError

from tracegen.api.settings import leaves
from tracegen.networks.checkpoint import BEST, CONFIG, CONFIG_MARK, LAST, SPARE_CONFIG, read_checkpoint
from tracegen.networks.meta import ModelMeta
from tracegen.system.errors import InputError
from tracegen.system.files import user_path


def run_config(checkpoint: Path) -> DictConfig:
    """The config of the run that wrote a checkpoint. Empty if none is beside it."""
    folders = [checkpoint.resolve().parent]
    folders += [folder.parent for folder in folders if folder.name == "epochs"]
    for folder, name in product(folders, (SPARE_CONFIG, CONFIG)):
        with suppress(OSError, UnicodeError, YAMLError, OmegaConfBaseException):
            text = (folder / name).read_text("utf-8-sig")
            if text.startswith(CONFIG_MARK) and isinstance(config := OmegaConf.create(text), DictConfig):
                return config
    return DictConfig({})


def setting_in(config: DictConfig, key: str) -> Any:
    """The value of a dotted key, or None if the config has none."""
    return OmegaConf.select(config, key, throw_on_resolution_failure=False)


def as_text(config: DictConfig) -> dict[str, str]:
    """Every setting by its dotted key, with its value as on a command line. No `${...}` is resolved."""
    tree: Any = OmegaConf.to_container(config)
    return {key: text_of(value) for key, value in leaves(tree)}


def text_of(value: Any) -> str:
    """A setting's value as on a command line, without quotes."""
    if isinstance(value, list):
        return f"[{','.join(map(text_of, value))}]"
    return "null" if value is None else str(value).lower() if isinstance(value, bool) else str(value)


def corpus_of(checkpoint: Path | None, meta: ModelMeta) -> Path:
    """The corpus that a model was trained on, as the config of its run names it."""
    if Path(meta.corpus).is_absolute():
        return Path(meta.corpus)
    if checkpoint and (root := setting_in(run_config(checkpoint), "root")):
        return user_path(str(root))
    raise InputError(
        f"{checkpoint or 'the model'}: does not say where its corpus is, and its run's {CONFIG} is not beside it; "
        "name the corpus with root=DIR"
    )


class Stop(NamedTuple):
    """Why a run has not trained to its end."""

    by_max_steps: bool
    sentence: str


def stop_of(checkpoint: Path | None, meta: ModelMeta) -> Stop | None:
    """How far a model's run came, if neither its last epoch nor a lack of progress has ended it."""
    start = "The model is that of a run that was stopped"
    if not checkpoint or not (state := _last_state(checkpoint, meta)):
        return Stop(False, f"{start} before any whole epoch was validated.") if meta.is_cut else None
    config, (done, last) = run_config(checkpoint), state
    epochs, steps = (setting_in(config, f"trainer.{key}") for key in ("max_epochs", "max_steps"))
    if not epochs or done >= epochs or _lacks_progress(last["callbacks"], setting_in(config, "fit.patience")):
        return None
    how_far = f"with {done} of {epochs} epochs complete"
    if steps is not None and 0 <= steps <= last["global_step"]:
        return Stop(True, f"{start} by trainer.max_steps={steps}, {how_far}.")
    return Stop(False, f"{start} or still trains, {how_far}. `train` with resume=true finishes a stopped run.")


def _last_state(checkpoint: Path, meta: ModelMeta) -> tuple[int, dict[str, Any]] | None:
    """The whole epochs and the content of the `last.ckpt` of the model's run, if that is beside it."""
    path = checkpoint.with_name(LAST)
    with suppress(InputError):
        last = read_checkpoint(path)[0]
        if checkpoint.name in (BEST, LAST) and (last.seed, last.trained_on) == (meta.seed, meta.trained_on):
            content = torch.load(path, map_location="cpu", weights_only=True)
            return (last.epoch, content) if "callbacks" in content else None
    return None


def _lacks_progress(callbacks: Mapping[str, Any], patience: int | None) -> bool:
    """Whether these states of a run's callbacks show that `fit.patience` or an `EarlyStopping` ended it."""
    if patience and callbacks.get("KeepBestAndLast", {}).get("waited", 0) >= patience:
        return True
    stoppers = [state for state in callbacks.values() if "stopped_epoch" in state]
    return any(state["stopped_epoch"] or state.get("stopping_reason") for state in stoppers)
