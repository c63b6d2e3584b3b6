"""Labels each launch of a profile, says where the GPU's time went, and compares profiles. See docs/predict.md."""
