# The sum of two fp32 vectors.
module: tracegen.workloads.cuda.motifs
motif: vector_add
baseline: {size: 16M, threads: 256}
sweep:
  size: [256K, 512K, 1M, 2M, 4M, 8M, 16M, 32M, 64M, 128M]
  threads: [128, 1024]
