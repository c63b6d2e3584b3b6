"""Our model beside the baselines, on the same splits. See docs/benchmark.md."""
