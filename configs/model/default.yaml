width: 64
dilations: [1, 4, 16]
dropout: 0.1
