# One PyTorch operation per workload: all 73 classes, ten shapes each.
module: tracegen.workloads.ops
dtypes: [fp32, fp16, bf16]
