# An fp16 GEMM, for sm_80 and later.
module: tracegen.workloads.cuda.motifs
motif: cutlass_gemm
baseline: {shape: [4096, 4096, 4096], raster: H, swizzle: 1, beta: 0}
sweep:
  shape:  # M, N, K
    - [1024, 1024, 8192]
    - [1024, 8192, 4096]
    - [2048, 2048, 8192]
    - [2048, 4096, 8192]
    - [4096, 2048, 2048]
    - [4096, 4096, 4096]
    - [4096, 4096, 8192]
    - [8192, 1024, 4096]
    - [8192, 8192, 1024]
    - [8192, 8192, 8192]
  raster: [H, M, N]  # heuristic, along M, along N
  swizzle: [1, 2, 4, 8]
  beta: [0, 1]
short_names:
  m4096_rN: {raster: N}
