# Residual convolutions over neighbouring rows.
_target_: tracegen.networks.architectures.dilated.Dilated
width: 64
dilations: [1]  # a block for each, which reads the rows that far before and after
members: 1  # networks whose probabilities are averaged
