"""What a checkpoint says about its weights. Reading it needs no PyTorch."""

from collections.abc import Sequence
from pathlib import Path

import msgspec

from tracegen.labels.taxonomy import L1, L2
from tracegen.networks.architectures.registry import Architecture, described
from tracegen.networks.calibration import UNCALIBRATED, Calibration
from tracegen.networks.familiarity import Familiarity
from tracegen.networks.features import Scaling
from tracegen.system.errors import InputError
from tracegen.traces.channels import REGISTRY, SHAPE_SET, channel_names
from tracegen.traces.steps import StepKind, Steps
from tracegen.traces.versions import CHECKPOINT


class Seen(msgspec.Struct, frozen=True):
    """Some traces, as digests that name no file and no host. A checkpoint before version 3 has paths and names."""

    traces: tuple[str, ...] = ()
    groups: tuple[str, ...] = ()
    profiles: tuple[bytes, ...] = ()
    """The kernels of each imported profile, by which other profiles of its program are known in any corpus."""


class Ancestor(msgspec.Struct, frozen=True):
    """A model that another was fine-tuned from, directly or not."""

    weights: str
    """A digest of its weights."""
    trained_on: Seen
    validated_on: Seen | None
    """None if it is from before version 3, and its split was gone."""
    vendor_scores: dict[str, float] = {}
    """Its `ModelMeta.vendor_scores` for the vendors that its child was not validated on."""


class ModelMeta(msgspec.Struct, frozen=True, kw_only=True):
    """What a checkpoint says about its weights: what they read, what they were trained on, and how well they did."""

    format_version: int
    architecture: Architecture
    steps: StepKind
    channel_set: str
    """One set, or several joined by `+`."""
    channels: tuple[str, ...]
    without: tuple[str, ...] = ()
    """Those of the `channels` that were left out in training. The model never reads them."""
    classes: dict[str, tuple[str, ...]]
    scaling: Scaling
    slack: tuple[float, ...] = ()
    """For each channel, the share by which the bins of one row may differ. If empty, only equal steps merge."""
    source: str
    """`measured` or `simulated`."""
    trained_on: Seen
    validated_on: Seen | None
    """Empty for a model that was trained on a whole corpus. None if the run began before version 3, and did not say."""
    ancestors: tuple[Ancestor, ...] = ()
    """The model of `init=`, then that one's ancestors. What they saw counts as seen."""
    step_counts: dict[str, tuple[int, ...]]
    """Training steps per class, for `l1` and `l2`. Like the other counts, it includes those of the ancestors."""
    trace_counts: dict[str, tuple[int, ...]]
    """Training traces per dominant class."""
    seed: int
    epoch: int = 0
    """Counted from 1. It is 0 if fine-tuning kept the weights that it started from."""
    validation: dict[str, float] = {}
    calibration: Calibration = msgspec.field(default_factory=UNCALIBRATED.copy)
    familiarity: Familiarity | None = None
    """None in a checkpoint of an earlier release."""
    name_labels: int = 0
    """How many of the training steps have a label that comes from a name."""
    left_out: tuple[str, ...] = ()
    """The public profiles that its corpus lacked."""
    corpus: str = ""
    """Only a checkpoint before version 3 says where its corpus is."""

    def __repr__(self) -> str:
        return (
            f"<ModelMeta: {described(self.architecture)}, `{self.channel_set}` channels in {self.steps}, "
            f"epoch {self.epoch} on {len(self.trained_on.traces):,} {self.source} traces>"
        )

    @property
    def is_cut(self) -> bool:
        """Whether its run was stopped before a whole epoch was validated. Only such an epoch gets a score."""
        return self.validated_on not in (None, Seen()) and "score" not in self.validation

    @property
    def validation_leaks(self) -> bool:
        """Whether its validation traces share a group with its training traces."""
        return bool(self.validated_on and set(self.validated_on.groups) & set(self.trained_on.groups))

    @property
    def vendor_scores(self) -> dict[str, float]:
        """The `validation` scores by GPU vendor. For a vendor that it was not validated on, those of its parent."""
        own = {key: score for key, score in self.validation.items() if "_vendor_" in key}
        return (self.ancestors[0].vendor_scores if self.ancestors else {}) | own

    @property
    def by_kernel(self) -> bool:
        """Whether the channels tell which launches run the same kernel, so that their predictions can be averaged."""
        return (self.steps, self.channel_set) == ("launches", SHAPE_SET)

    def as_read(self, traces: Sequence[Steps]) -> Sequence[Steps]:
        """The traces without the channels that were left out."""
        left_out = list(map(self.channels.index, self.without))
        return [trace.without(left_out) for trace in traces] if left_out else traces

    @property
    def training_data(self) -> Familiarity:
        """What the model is familiar with. A checkpoint of an earlier release knows only its channels."""
        return self.familiarity or Familiarity.from_scaling(self.scaling, self.channel_set)


def encode_meta(meta: ModelMeta) -> str:
    """The JSON that a checkpoint holds."""
    return msgspec.json.encode(msgspec.structs.replace(meta, architecture=meta.architecture.stored())).decode()


def decode_meta(path: Path, text: str) -> ModelMeta:
    """The meta of the checkpoint at `path`, if it fits this tracegen."""
    fields = CHECKPOINT.upgraded(path, msgspec.json.decode(text, type=dict))
    meta = msgspec.convert(fields | {"architecture": Architecture.from_stored(fields["architecture"])}, ModelMeta)
    if not REGISTRY.keys() >= set(meta.channel_set.split("+")):
        raise InputError(f"{path}: reads `{meta.channel_set}` channels, which this tracegen lacks; upgrade tracegen")
    _require_same(path, "channels", meta.channels, channel_names(meta.channel_set))
    _require_same(path, "L1 classes", meta.classes.get("l1", ()), L1)
    _require_same(path, "L2 classes", meta.classes.get("l2", ()), L2)
    _require_same(path, "confidence curves", tuple(meta.calibration), tuple(UNCALIBRATED))
    if meta.familiarity and not meta.familiarity.fits(meta.channel_set):
        raise InputError(f"{path}: its summary of the training data does not fit its channels; train it again")
    if len(meta.slack) not in (0, len(meta.channels)) or not set(meta.without) <= set(meta.channels):
        raise InputError(f"{path}: its settings do not fit its channels; train it again")
    return meta


def _require_same(path: Path, what: str, stored: tuple[str, ...], ours: tuple[str, ...]) -> None:
    if stored != ours:
        difference = ", ".join(sorted(set(stored) ^ set(ours))) or "their order"
        raise InputError(f"{path}: its {what} differ from the data's in {difference}; train a model on this data")
