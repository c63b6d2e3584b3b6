"""`model=gru`: a bidirectional GRU."""

from torch import Tensor, nn
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

from tracegen.networks.architectures.protocol import Windowed, require_positive
from tracegen.system.errors import InputError


class GRU(Windowed):
    """Two layers per row, to which a bidirectional GRU over the window adds the context."""

    def __init__(self, inputs: int, width: int = 64, layers: int = 1, reach: int = 7) -> None:
        require_positive(width=width, layers=layers, reach=reach)
        if width % 2:
            raise InputError(f"model.width={width} is odd, and each direction takes half of it; give an even number")
        super().__init__(width, reach)
        self.stem = nn.Sequential(nn.Linear(inputs, width), nn.ReLU(), nn.Linear(width, width), nn.LayerNorm(width))
        self.gru = nn.GRU(width, width // 2, layers, batch_first=True, bidirectional=True)
        self.norm = nn.LayerNorm(width)

    def encode(self, x: Tensor, mask: Tensor) -> Tensor:
        """Map [windows, rows, inputs] to [windows, rows, width]. Neither direction reads the padding."""
        x = self.stem(x)
        packed = pack_padded_sequence(x, mask.sum(1).cpu(), batch_first=True, enforce_sorted=False)
        context, _ = pad_packed_sequence(self.gru(packed)[0], batch_first=True, total_length=self.window)
        return self.norm(x + context)
