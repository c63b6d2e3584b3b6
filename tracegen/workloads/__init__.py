"""The programs that can be captured. Each suite is a module whose function `workloads` yields `Workload` objects."""
