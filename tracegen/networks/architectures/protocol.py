"""What an architecture has to provide, and a check that it does."""

from typing import Protocol

import torch
from torch import Tensor, nn

from tracegen.networks.architectures.design import Design as Design
from tracegen.networks.architectures.windowed import Windowed
from tracegen.system.errors import InputError


class Encoder(Protocol):
    """An `nn.Module` that turns each row of features into a vector. tracegen adds the features and the classifier.

    It is built as `Class(inputs, **settings)`, where `inputs` is the number of features per row.
    """

    width: int
    """The length of each row's vector."""
    reach: int
    """How many rows before and after a row it reads. Training crops are at least `2 * reach + 1` rows long."""

    def __call__(self, rows: Tensor, trace: Tensor) -> Tensor:
        """Map `rows` [rows, inputs] to [rows, width], or to [members, rows, width] if it has an attribute `members`.

        The rows of several traces lie end to end. `trace` [rows] has each row's trace id, in rising order.
        """


def require_positive(**settings: object) -> None:
    """Refuse an architecture's setting that is not a whole number of 1 or more."""
    for name, value in settings.items():
        if type(value) is not int or value < 1:
            raise InputError(f"model.{name}={value} is not a positive whole number; give 1 or more")


def require_sizes(encoder: nn.Module) -> None:
    """Refuse an encoder that does not state its `width` and `reach`."""
    for name, least in (("width", 1), ("reach", 0)):
        if type(value := getattr(encoder, name, None)) is not int or value < least:
            raise InputError(
                f"{type(encoder).__name__} must set self.{name} to a whole number from {least}; do so in __init__"
            )


@torch.no_grad()
def check_encoder(encoder: nn.Module, inputs: int) -> None:
    """Refuse an encoder whose output has the wrong shape, depends on other traces, or reads beyond its reach.

    The last two would train without an error and give wrong scores.
    """
    require_sizes(encoder)
    name, was_training = type(encoder).__name__, encoder.training
    width, reach = (int(getattr(encoder, size)) for size in ("width", "reach"))
    length = 2 * reach + 4
    rows, noise = torch.randn(2, 3 * length, inputs, generator=torch.Generator().manual_seed(0))
    trace = torch.arange(3).repeat_interleave(length)
    before = encoder.eval()(rows, trace)
    shape = [*([encoder.members] if hasattr(encoder, "members") else []), len(rows), width]
    if not isinstance(before, Tensor) or list(before.shape) != shape:
        got = list(before.shape) if isinstance(before, Tensor) else f"a {type(before).__name__}"
        raise InputError(f"{name} returns {got} for {len(rows)} rows, where {shape} is expected; mend its forward")
    if not before.isfinite().all():
        raise InputError(f"{name} returns NaN or infinity before any training; its inputs may be zero or negative")

    def moves(changed: Tensor, watched: Tensor) -> bool:
        after = encoder(torch.where(changed[:, None], 3 * noise, rows), trace)
        return not torch.allclose(before[..., watched, :], after[..., watched, :], 1e-5, 1e-6)

    if moves(trace != 1, trace == 1):
        remedy = (
            "the first axis of x is the batch, so look for a layer that lacks batch_first=True"
            if isinstance(encoder, Windowed)
            else "keep rows with different trace ids apart, or subclass Windowed, which does that"
        )
        raise InputError(f"{name} lets one trace change the output of another; {remedy}")
    for end in (length, 2 * length - 1):
        distance = (torch.arange(len(rows)) - end).abs()
        if moves(distance == 0, distance > 2 * reach):
            raise InputError(
                f"{name} reads rows further apart than any training crop, so those weights would stay untrained; "
                f"raise its reach above {reach}, or subclass Windowed"
            )
    encoder.train(was_training)
