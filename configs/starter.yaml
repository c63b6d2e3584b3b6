defaults:
  - _self_
  - backend: nsight  # or launch; estimate rehearses into data/starter-simulated

out: null  # the archive's folder; where you stand
budget_s: 510
timeline_share: 0.25  # of the budget, spent on timelines before any counters
timeout_s: 45  # a workload's pass that takes longer has hung; the counter pass gets more for each launch
cache_control: all  # flush the caches before each of ncu's replay passes; or none
max_archive_bytes: 16777216  # what does not fit goes into further archives

# Local paths of further sources. Nothing is downloaded.
kernelbench: null
backendbench: null
bench_cases: null
