"""Our model beside the baselines, on the same splits. See docs/training.md."""
