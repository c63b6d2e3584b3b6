# Residual convolutions over neighbouring rows.
_target_: tracegen.networks.architectures.dilated.Dilated
width: 64
dilations: [1]  # a block for each, which reads the rows that far before and after
members: 1  # networks whose probabilities are averaged
context: 0  # above 0, a bidirectional GRU also reads windows of 2 * context + 1 rows
stride: 0  # the rows from one window to the next; 0 is context + 1, and more is faster
