# An fp8 GEMM for Hopper.
module: tracegen.workloads.cuda.motifs
motif: cutlass_fp8_gemm
baseline: {shape: [4096, 4096, 4096]}
sweep:
  shape:  # M, N, K
    - [1024, 1024, 1024]
    - [1024, 1024, 4096]
    - [1024, 8192, 4096]
    - [2048, 2048, 2048]
    - [2048, 2048, 8192]
    - [4096, 4096, 2048]
    - [4096, 4096, 8192]
    - [8192, 1024, 4096]
    - [8192, 8192, 8192]
