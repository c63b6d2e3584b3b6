# Fused fp16 attention for Hopper.
module: tracegen.workloads.cuda.motifs
motif: cutlass_fmha
baseline: {batch_heads: [4, 16], length: 1024, depth: 128, causal: false}
sweep:
  batch_heads: [[2, 16], [4, 8], [8, 8]]
  length: [512, 1024, 2048]
  depth: [64, 128]
  causal: [false, true]
short_names:
  q2048: {length: 2048}
  q4096: {length: 4096}
  fa_sq2048_d64_causal: {length: 2048, depth: 64, causal: true}
