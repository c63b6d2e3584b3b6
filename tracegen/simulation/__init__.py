"""The estimator: simulated recordings of workloads, made without a GPU. See docs/capture.md."""
