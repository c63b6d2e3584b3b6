defaults:
  - _self_
  - kernel: all

only: null  # a glob over variant names
format: table  # or jsonl

# For the kernels that take them; see docs/workloads.md.
source: null  # kernelbench, backendbench, bench_cases: a file or folder
op: null  # backendbench: globs over operators; bench_cases: the operator
# model: null  # backendbench: globs over models; short for kernel.model
max_per_class: null  # backendbench
preset: null  # bench_cases
tune: null  # bench_cases
