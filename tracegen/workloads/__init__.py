"""What can be run: each source yields `Workload` objects."""
