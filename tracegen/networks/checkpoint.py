"""A checkpoint: weights, and one JSON string that says what they are."""

import pickle
import warnings
from pathlib import Path
from typing import Any

import msgspec
import torch

from tracegen.errors import InputError
from tracegen.files import atomic_write
from tracegen.labels.taxonomy import L1, L2
from tracegen.networks.architectures.protocol import Design
from tracegen.networks.architectures.registry import stored_design
from tracegen.networks.calibration import UNCALIBRATED, Calibration
from tracegen.networks.network import Network, Scaling, upgrade_weight_names
from tracegen.networks.run_files import BEST as BEST
from tracegen.networks.run_files import LAST as LAST
from tracegen.networks.run_files import set_aside_checkpoints as set_aside_checkpoints
from tracegen.traces.channels import REGISTRY, SHAPE_SET, channel_names
from tracegen.traces.npz import is_intact
from tracegen.traces.steps import StepKind
from tracegen.traces.versions import CHECKPOINT


class ModelMeta(msgspec.Struct, frozen=True, kw_only=True):
    """What a checkpoint says about its weights: what they read, what they were trained on, and how well they did."""

    format_version: int
    architecture: Design
    steps: StepKind
    channel_set: str
    """One set, or several joined by `+`."""
    channels: tuple[str, ...]
    classes: dict[str, tuple[str, ...]]
    scaling: Scaling
    source: str
    """`measured` or `simulated`."""
    corpus: str
    training_groups: tuple[str, ...]
    training_traces: tuple[str, ...]
    step_counts: dict[str, tuple[int, ...]]
    """Training steps per class, for `l1` and `l2`."""
    trace_counts: dict[str, tuple[int, ...]]
    """Training traces per dominant class."""
    seed: int
    epoch: int = 0
    validation: dict[str, float] = {}
    calibration: Calibration = msgspec.field(default_factory=UNCALIBRATED.copy)
    name_labels: int = 0
    """How many of the training steps have a label that comes from a name."""
    left_out: tuple[str, ...] = ()
    """The public profiles that its corpus lacked."""

    def __repr__(self) -> str:
        return (
            f"<ModelMeta: {self.architecture}, `{self.channel_set}` channels in {self.steps}, epoch {self.epoch} on "
            f"{len(self.training_traces):,} {self.source} traces>"
        )

    @property
    def by_kernel(self) -> bool:
        """Whether the channels tell which launches run the same kernel, so that their predictions can be averaged."""
        return (self.steps, self.channel_set) == ("launches", SHAPE_SET)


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
        fields = msgspec.json.decode(content["meta"], type=dict)
        meta = msgspec.convert(CHECKPOINT.upgraded(path, fields), ModelMeta, dec_hook=lambda _, own: stored_design(own))
        weights = {name.removeprefix("network."): tensor for name, tensor in content["state_dict"].items()}
        upgrade_weight_names(weights)
    except pickle.UnpicklingError:
        raise InputError(f"{path}: holds pickled objects, which are never loaded; {remedy}") from None
    except InputError:
        raise
    except (RuntimeError, EOFError, LookupError, TypeError, ValueError, AttributeError, msgspec.MsgspecError) as error:
        raise InputError(f"{path}: is not a tracegen checkpoint ({error!r}); {remedy}") from None
    if not REGISTRY.keys() >= set(meta.channel_set.split("+")):
        raise InputError(f"{path}: reads `{meta.channel_set}` channels, which this tracegen lacks; upgrade tracegen")
    _require_same(path, "channels", meta.channels, channel_names(meta.channel_set))
    _require_same(path, "L1 classes", meta.classes.get("l1", ()), L1)
    _require_same(path, "L2 classes", meta.classes.get("l2", ()), L2)
    _require_same(path, "confidence curves", tuple(meta.calibration), tuple(UNCALIBRATED))
    return meta, weights


def _require_same(path: Path, what: str, stored: tuple[str, ...], ours: tuple[str, ...]) -> None:
    if stored != ours:
        difference = ", ".join(sorted(set(stored) ^ set(ours))) or "their order"
        raise InputError(f"{path}: its {what} differ from the data's in {difference}; train a model on this data")
