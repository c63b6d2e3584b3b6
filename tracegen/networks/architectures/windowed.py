"""A base class for architectures that take ordinary padded batches."""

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
        _, own, lengths = trace.unique_consecutive(return_inverse=True, return_counts=True)
        index = torch.arange(len(rows), device=rows.device)
        counts = (lengths + self.window - 1) // self.window
        within = (index - (lengths.cumsum(0) - lengths)[own]) * counts[own] // lengths[own]
        window = (counts.cumsum(0) - counts)[own] + within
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
