"""A checkpoint: weights, and one JSON string that says what they are."""

import pickle
import warnings
from pathlib import Path
from typing import Any

import msgspec
import torch

from tracegen.networks.architectures.registry import stored_design
from tracegen.networks.meta import ModelMeta as ModelMeta
from tracegen.networks.meta import decode_meta
from tracegen.networks.network import Network, upgrade_weight_names
from tracegen.networks.run_files import BEST as BEST
from tracegen.networks.run_files import LAST as LAST
from tracegen.networks.run_files import set_aside_checkpoints as set_aside_checkpoints
from tracegen.system.errors import InputError
from tracegen.system.files import atomic_write
from tracegen.traces.npz import is_intact
from tracegen.traces.versions import CHECKPOINT


def checkpoint_at(path: str | Path) -> Path:
    """The best checkpoint of a run's folder. Any other path is returned as it is."""
    path = Path(path)
    return path / BEST if path.is_dir() else path


def write_model(path: str | Path, meta: ModelMeta, network: Network) -> None:
    """Write a checkpoint that holds the network's weights and `meta`, in today's format version."""
    meta = msgspec.structs.replace(meta, format_version=CHECKPOINT.version)
    weights = {name: tensor.cpu() for name, tensor in network.state_dict().items()}
    write_checkpoint(path, {"state_dict": weights, "meta": msgspec.json.encode(meta).decode()})


def write_checkpoint(path: str | Path, content: dict[str, Any]) -> None:
    """Save `content` with `torch.save`. A kill at any moment leaves the old file or the new one."""
    with atomic_write(Path(path)) as stream:
        try:
            torch.save(content, stream)
        except RuntimeError as error:  # how torch reports a failed write, such as on a full disk
            raise OSError(f"could not write {path}") from error


def read_checkpoint(path: str | Path) -> tuple[ModelMeta, dict[str, Any]]:
    """A checkpoint's meta and weights. Nothing in the file is executed, and nothing that it names is imported."""
    path = Path(path)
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
        meta = decode_meta(path, content["meta"], stored_design)
        weights = {name.removeprefix("network."): tensor for name, tensor in content["state_dict"].items()}
        upgrade_weight_names(weights)
    except pickle.UnpicklingError:
        raise InputError(f"{path}: holds pickled objects, which are never loaded; {remedy}") from None
    except InputError:
        raise
    except (RuntimeError, EOFError, LookupError, TypeError, ValueError, AttributeError, msgspec.MsgspecError) as error:
        raise InputError(f"{path}: is not a tracegen checkpoint ({error!r}); {remedy}") from None
    return meta, weights
