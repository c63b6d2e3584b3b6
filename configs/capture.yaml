defaults:
  - _self_
  - kernel: ops  # a file in configs/kernel, or all
  - backend: nsight  # or launch, estimate

only: null  # a glob over variant names
root: null  # data/captured; data/estimated for backend=estimate
budget_s: null  # stop after this many seconds
timeout_s: 120  # a workload's pass that takes longer has hung; the counter pass gets more for each launch
cache_control: all  # flush the caches before each of ncu's replay passes; or none
shard: 0  # take every Nth workload, counting from this one
shards: 1

# For the kernels that take them; see docs/workloads.md.
source: null  # kernelbench, backendbench, bench_cases: a file or folder
op: null  # backendbench: globs over operators; bench_cases: the operator
# model: null  # backendbench: globs over models; short for kernel.model
max_per_class: null  # backendbench
preset: null  # bench_cases
tune: null  # bench_cases
