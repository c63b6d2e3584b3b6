"""`model=transformer`: self-attention within a window."""

import torch
from torch import Tensor, nn

from tracegen.networks.architectures.protocol import Windowed, require_positive
from tracegen.system.errors import InputError


class Transformer(Windowed):
    """Two layers per row, a learnt vector for each position in the window, and pre-norm encoder layers."""

    def __init__(self, inputs: int, width: int = 64, layers: int = 2, heads: int = 4, reach: int = 7) -> None:
        require_positive(width=width, layers=layers, heads=heads, reach=reach)
        if width % heads:
            raise InputError(f"model.width={width} cannot be divided among model.heads={heads}; give a multiple")
        super().__init__(width, reach)
        self.stem = nn.Sequential(nn.Linear(inputs, width), nn.ReLU(), nn.Linear(width, width))
        self.positions = nn.Parameter(0.02 * torch.randn(self.window, width))
        self.layers = nn.ModuleList(
            nn.TransformerEncoderLayer(width, heads, 2 * width, dropout=0, batch_first=True, norm_first=True)
            for _ in range(layers)
        )
        self.norm = nn.LayerNorm(width)

    def encode(self, x: Tensor, mask: Tensor) -> Tensor:
        """Map [windows, rows, inputs] to [windows, rows, width]. No row attends to the padding."""
        x = self.stem(x) + self.positions
        for layer in self.layers:
            x = layer(x, src_key_padding_mask=~mask)
        return self.norm(x)
