# Reads fp32 values at random indices.
module: tracegen.workloads.cuda.motifs
motif: gather
baseline: {size: 16M, threads: 256}
sweep:
  size: [128K, 256K, 512K, 1M, 2M, 4M, 8M, 16M, 32M, 64M]
  threads: [128, 512]
