defaults:
  - _self_
  - backend: nsight  # or launch; estimate is a dry run without a GPU, into data/starter-simulated

out: null  # the folder for the archive; null is the current folder
budget_s: 510  # seconds for the whole run, including start-up and packing
timeline_share: 0.25  # the share of the budget spent on timelines before any counters
timeout_s: 45  # seconds after which one pass of a workload counts as hung; ncu gets extra time per launch
cache_control: all  # all flushes the GPU's caches before each of ncu's replay passes; none keeps them warm
max_archive_bytes: 16777216  # what does not fit goes into further archives

# Local paths of further suites of workloads. Nothing is downloaded, so a suite without a path is left out.
kernelbench: null
backendbench: null
bench_cases: null
