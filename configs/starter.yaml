defaults:
  - _self_
  - backend: nsight  # or launch; estimate rehearses into data/starter-simulated

out: null  # the archive's folder; where you stand
budget_s: 510
timeout_s: 45  # a workload's pass that takes longer has hung
max_archive_bytes: 16777216

# Local paths of further sources. Nothing is downloaded.
kernelbench: null
backendbench: null
bench_cases: null
