# The sum of an fp32 vector.
module: tracegen.workloads.cuda.motifs
motif: reduction
baseline: {size: 16M, threads: 256, items: 8}
sweep:
  size: [256K, 512K, 1M, 2M, 4M, 8M, 16M, 32M, 64M, 128M]
  threads: [256]
  items: [4, 16]  # per thread
