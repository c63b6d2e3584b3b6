"""A checkpoint: weights, and one JSON string that says what they are."""

import pickle
import warnings
from pathlib import Path
from typing import Any

import msgspec
import torch

from tracegen.networks.meta import ModelMeta, decode_meta, encode_meta
from tracegen.networks.network import Network, upgrade_weight_names
from tracegen.system.errors import InputError
from tracegen.system.files import atomic_write
from tracegen.traces.npz import is_intact
from tracegen.traces.versions import CHECKPOINT

BEST, LAST, CURVES = "model.ckpt", "last.ckpt", "metrics.csv"
"""The files in a run's folder: its best epoch, its latest one, and its log."""
CONFIG, SPARE_CONFIG = "config.yaml", "tracegen_config.yaml"
"""A run's settings. They have the second name if a file of the user's has the first."""
CONFIG_MARK = "# The settings of a tracegen run.\n"
"""The first line of every config that a run saves."""


def write_model(path: Path, meta: ModelMeta, network: Network) -> None:
    """Write a checkpoint that holds the network's weights and `meta`, in today's format version."""
    meta = msgspec.structs.replace(meta, format_version=CHECKPOINT.version)
    weights = {name: tensor.cpu() for name, tensor in network.state_dict().items()}
    write_checkpoint(path, {"state_dict": weights, "meta": encode_meta(meta)})


def write_checkpoint(path: Path, content: dict[str, Any]) -> None:
    """Save `content` with `torch.save`. A kill at any moment leaves the old file or the new one."""
    with atomic_write(path) as stream:
        try:
            torch.save(content, stream)
        except RuntimeError as error:  # how torch reports a failed write, such as on a full disk
            raise OSError(f"could not write {path}") from error


def read_checkpoint(path: Path) -> tuple[ModelMeta, dict[str, Any]]:
    """A checkpoint's meta and weights. Nothing in the file is executed, and nothing that it names is imported."""
    remedy = "give the model.ckpt that `tracegen train` wrote"
    if not path.is_file():
        raise InputError(f"{path}: no such checkpoint; {remedy}")
    if path.name == LAST:
        remedy += ", or train again without resume=true"
    if not is_intact(path):  # torch.load does not check the checksums
        raise InputError(f"{path}: is not a checkpoint, or is cut short or damaged; {remedy}")
    try:
        with warnings.catch_warnings(action="ignore"):
            content = torch.load(path, map_location="cpu", weights_only=True)
        meta = decode_meta(path, content["meta"])
        weights = {name.removeprefix("network."): tensor for name, tensor in content["state_dict"].items()}
        upgrade_weight_names(weights)
    except pickle.UnpicklingError:
        raise InputError(f"{path}: holds pickled objects, which are never loaded; {remedy}") from None
    except InputError:
        raise
    except (RuntimeError, EOFError, LookupError, TypeError, ValueError, AttributeError, msgspec.MsgspecError) as error:
        raise InputError(f"{path}: is not a tracegen checkpoint ({error!r}); {remedy}") from None
    return meta, weights
