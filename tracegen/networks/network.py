"""The network: rows of channels in, one 73-way output per row out."""

from collections.abc import MutableMapping
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.parameter import is_lazy

from tracegen.labels.taxonomy import L2
from tracegen.networks.architectures.dilated import Dilated, Linear
from tracegen.networks.architectures.protocol import check_encoder, require_sizes
from tracegen.networks.architectures.registry import Architecture
from tracegen.networks.features import Scaling, columns_read, features_of, network_inputs
from tracegen.traces.channels import channel_names


class Network(nn.Module):
    """Scaled features, the architecture's encoder, and a linear classifier, over traces that lie end to end."""

    mean: Tensor
    std: Tensor

    def __init__(self, architecture: Architecture, scaling: Scaling, channel_set: str) -> None:
        super().__init__()
        self.channel_set, self.patterns = channel_set, scaling.patterns
        self.register_buffer("mean", torch.tensor(scaling.mean), persistent=False)
        self.register_buffer("std", torch.tensor(scaling.std), persistent=False)
        inputs = len(scaling.mean) + len(columns_read(channel_set))
        encoder: Any = architecture.build(inputs)
        require_sizes(encoder)
        if any(map(is_lazy, encoder.state_dict(keep_vars=True).values())):  # these get weights in their first call
            encoder.eval()(torch.zeros(1, inputs), torch.zeros(1, dtype=torch.long))
            encoder.train()
        self.encoder = encoder
        self.head = Linear(getattr(encoder, "members", 1), encoder.width, len(L2))
        self.register_load_state_dict_pre_hook(
            lambda _, weights, prefix, *unused: upgrade_weight_names(weights, prefix)
        )

    def encode(self, values: Tensor, trace: Tensor) -> Tensor:
        """Vectors [members, rows, width] from values [rows, channels], NaN where missing, and each row's trace id."""
        inputs = network_inputs(values, self.channel_set, trace if self.patterns else None, self.mean, self.std)
        if type(self.encoder) is not Dilated:  # others may call `view`
            inputs = inputs.contiguous()
        vectors = self.encoder(inputs.to(self.mean.dtype), trace)
        return vectors if vectors.dim() == 3 else vectors[None]

    def forward(self, values: Tensor, trace: Tensor) -> Tensor:
        """Logits [members, rows, 73] from the arguments of `encode`."""
        return self.head(self.encode(values, trace))


def checked_reach(architecture: Architecture, channel_set: str) -> int:
    """Build the architecture once for these channels, check that it keeps the protocol, and return its reach."""
    row = torch.zeros(1, len(channel_names(channel_set)))
    inputs = features_of(row, channel_set, torch.zeros(1, dtype=torch.long)).shape[1] + len(columns_read(channel_set))
    encoder: Any = architecture.build(inputs)
    check_encoder(encoder, inputs)
    return encoder.reach


def upgrade_weight_names(weights: MutableMapping[str, Any], prefix: str = "") -> None:
    """Rename, in place, the weights of a version 1 checkpoint. Its layers were not yet inside `encoder`."""
    for name in [name for name in weights if name.startswith((f"{prefix}stem.", f"{prefix}blocks."))]:
        weights[f"{prefix}encoder.{name.removeprefix(prefix)}"] = weights.pop(name)
