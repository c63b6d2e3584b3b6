# Cases from operator benchmark files.
module: tracegen.workloads.bench_cases
source: null
op: null
preset: null
tune: false
max_formula_bytes: 1048576
max_formula_depth: 50
