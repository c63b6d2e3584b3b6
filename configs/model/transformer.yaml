# Self-attention within windows of rows.
_target_: tracegen.networks.architectures.transformer.Transformer
width: 64
layers: 2
heads: 4
reach: 7  # a window has 2 * reach + 1 rows
