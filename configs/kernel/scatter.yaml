# Atomic adds into random bins.
module: tracegen.workloads.cuda.motifs
motif: scatter
baseline: {size: 1M, threads: 256, bins: 256}
sweep:
  size: [16K, 32K, 64K, 128K, 256K, 512K, 1M, 2M, 4M, 8M]
  bins: [16, 1024]
  threads: [128, 512]
short_names:
  N256K_B64: {size: 256K, bins: 64}
