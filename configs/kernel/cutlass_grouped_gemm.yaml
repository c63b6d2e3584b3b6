# `count` fp16 GEMMs in one launch, for Hopper.
module: tracegen.workloads.cuda.motifs
motif: cutlass_grouped_gemm
baseline: {shape: [1024, 1024, 1024], count: 8}
sweep:
  shape:  # M, N, K
    - [256, 256, 256]
    - [256, 256, 2048]
    - [256, 1024, 512]
    - [512, 512, 512]
    - [512, 512, 2048]
    - [512, 1024, 1024]
    - [1024, 512, 1024]
    - [1024, 2048, 2048]
    - [2048, 2048, 2048]
