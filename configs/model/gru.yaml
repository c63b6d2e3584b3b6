# A bidirectional GRU over windows of rows.
_target_: tracegen.networks.architectures.gru.GRU
width: 64
layers: 1
reach: 7  # a window has 2 * reach + 1 rows
