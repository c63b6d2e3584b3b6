# An fp16 GEMM with Hopper's ping-pong schedule.
module: tracegen.workloads.cuda.motifs
motif: cutlass_ws_overlap
baseline: {shape: [4096, 4096, 4096], raster: H, swizzle: 1, beta: 0}
sweep:
  shape:  # M, N, K
    - [512, 512, 2048]
    - [512, 512, 4096]
    - [512, 512, 8192]
    - [512, 2048, 4096]
    - [1024, 1024, 512]
    - [1024, 1024, 1024]
    - [1024, 1024, 2048]
    - [1024, 1024, 4096]
    - [1024, 4096, 2048]
    - [2048, 512, 4096]
    - [2048, 2048, 1024]
    - [2048, 2048, 2048]
    - [2048, 2048, 4096]
    - [2048, 2048, 8192]
    - [4096, 1024, 2048]
    - [4096, 4096, 1024]
    - [4096, 4096, 2048]
    - [4096, 4096, 4096]
  raster: [H, M, N]  # heuristic, along M, along N
  swizzle: [1, 2, 4, 8]
  beta: [0, 1]
short_names:
  k2048: {shape: [4096, 4096, 2048]}
  m2048_sw8: {shape: [2048, 2048, 2048], swizzle: 8}
  rect_mk: {shape: [4096, 1024, 2048]}
