"""What an architecture has to provide, a base class that provides it, and a check of it.

An encoder is an `nn.Module`, built as `Class(inputs, **settings)`. It maps `rows` [rows, inputs] and their rising
`trace` ids to [rows, width], or with an attribute `members` to [members, rows, width]. Its `reach` is how many rows it
reads on each side. tracegen adds the features and the classifier.
"""

import torch
from torch import Tensor, nn

from tracegen.system.errors import InputError


class Windowed(nn.Module):
    """Cuts each trace into windows of at most `2 * reach + 1` rows, and hands them to `encode` as one padded batch.

    The network therefore never meets a longer sequence than it was trained on, and no trace sees another.
    """

    def __init__(self, width: int, reach: int) -> None:
        super().__init__()
        self.width, self.reach = width, reach

    @property
    def window(self) -> int:
        """The number of rows in each window that `encode` gets, padding included."""
        return 2 * self.reach + 1

    def encode(self, x: Tensor, mask: Tensor) -> Tensor:
        """Map `x` [windows, rows, inputs] to [windows, rows, width].

        `mask` [windows, rows] is True for real rows. The padding follows them and holds zeros.
        """
        raise NotImplementedError(f"{type(self).__name__} must define encode(self, x, mask)")

    def forward(self, rows: Tensor, trace: Tensor) -> Tensor:
        """Map [rows, inputs] to [rows, width]. The windows of one trace differ in length by one row at most."""
        _, trace_of, lengths = trace.unique_consecutive(return_inverse=True, return_counts=True)
        index = torch.arange(len(rows), device=rows.device)
        counts = (lengths + self.window - 1) // self.window
        within = (index - (lengths.cumsum(0) - lengths)[trace_of]) * counts[trace_of] // lengths[trace_of]
        window = (counts.cumsum(0) - counts)[trace_of] + within
        place = index - torch.searchsorted(window, window)
        x = rows.new_zeros(int(counts.sum()), self.window, rows.shape[1])
        mask = torch.zeros(x.shape[:2], dtype=torch.bool, device=rows.device)
        x[window, place], mask[window, place] = rows, True
        vectors = self.encode(x, mask)
        if not isinstance(vectors, Tensor) or vectors.shape != (*mask.shape, self.width):
            got = list(vectors.shape) if isinstance(vectors, Tensor) else f"a {type(vectors).__name__}"
            raise InputError(
                f"{type(self).__name__}.encode returns {got} for x of {list(x.shape)}; "
                f"return one tensor of {[*mask.shape, self.width]}"
            )
        return vectors[window, place]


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
