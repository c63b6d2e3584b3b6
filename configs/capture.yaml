defaults:
  - _self_
  - kernel: ops  # a file in configs/kernel, or all
  - backend: nsight  # or launch, estimate

only: null  # a glob over variant names
root: null  # data/captured; data/estimated for backend=estimate
budget_s: null  # stop after this many seconds
timeout_s: 120  # a workload's pass that takes longer has hung
shard: 0  # take every Nth workload, counting from this one
shards: 1
