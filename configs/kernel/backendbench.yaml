# Recorded ATen calls, replayed with their shapes, dtypes and strides; see docs/backendbench.md.
module: tracegen.workloads.backendbench
source: null  # operator logs (a file or folder), CSV or Parquet; null downloads BackendBench's Parquet file
op: null  # comma-separated globs over operators
model: null  # comma-separated globs over models
max_per_class: null
max_argument_bytes: 1048576  # of one call
max_argument_depth: 50
