# A square fp16 GEMM in hand-written wgmma, for Hopper.
module: tracegen.workloads.cuda.motifs
motif: wgmma
baseline: {size: 4K, threads: 256}
sweep:
  size: [256, 512, 768, 1K, 1536, 2K, 3K, 4K, 6K, 8K]  # the side of the matrices
  threads: [128, 512]
